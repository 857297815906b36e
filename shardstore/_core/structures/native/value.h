/* A stored value in one machine word.
 *
 *   0            the key is absent
 *   low bit 1    an integer of 63 bits, which needs no allocation
 *   low bits 10  a DecimalCell
 *   otherwise    a Python object
 *
 * The functions here know only the common cases. They leave the others, and every error that a
 * user may see, to the Python code in `hooks`.
 */

typedef uintptr_t Value;

#define ABSENT ((Value)0)
#define SMALL_MAX (INT64_MAX >> 1)
#define KEY_BYTES_MAX 32768
#define VALUE_BYTES_MAX (10 << 20)
#define NUMBER_DIGITS_MAX 4000
#define BITS_SURELY_WITHIN 13000
#define PLACES_KEPT 34

enum { SET, SET_IF_NOT_EXISTS, ADD, MIN, MAX, APPEND, DELETE, DELETE_PREFIX, VERBS };
enum { INT64, BIGINT, FLOAT64, BIGDECIMAL, STRING, BYTES, RECORD };

/* A Decimal tells its exponent only slowly, and its size depends on that. */
typedef struct {
    PyObject *object;
    uint32_t refs;
    int16_t exponent;
    uint16_t size;
} DecimalCell;

static inline bool is_small(Value value) { return value & 1; }
static inline bool is_cell(Value value) { return (value & 3) == 2; }
static inline bool is_object(Value value) { return value && !(value & 3); }
static inline bool fits_small(int64_t number) { return -SMALL_MAX <= number && number <= SMALL_MAX; }
static inline int64_t small_of(Value value) { return (int64_t)value >> 1; }
static inline Value from_small(int64_t number) { return (Value)number << 1 | 1; }
static inline DecimalCell *cell_of(Value value) { return (DecimalCell *)(value - 2); }

static inline Value value_hold(Value value) {
    if (is_cell(value)) cell_of(value)->refs++;
    else if (is_object(value)) Py_INCREF((PyObject *)value);
    return value;
}

static inline void value_release(Value value) {
    if (is_object(value)) {
        Py_DECREF((PyObject *)value);
    } else if (is_cell(value) && --cell_of(value)->refs == 0) {
        Py_DECREF(cell_of(value)->object);
        PyMem_Free(cell_of(value));
    }
}

/* Values lie all over memory, so they are asked for in two steps: the first, and then what that points at. */
static inline void value_prefetch(Value value) {
    if (!is_small(value)) prefetch((void *)value);
}

static inline void value_prefetch_rest(Value value) {
    char *object = is_cell(value) ? (char *)cell_of(value)->object : is_object(value) ? (char *)value : NULL;
    if (!object) return;
    prefetch(object);
    prefetch(object + 63);
}

/* A new reference; None if absent. */
static inline PyObject *value_object(Value value) {
    if (is_small(value)) return PyLong_FromLongLong(small_of(value));
    return Py_NewRef(is_cell(value) ? cell_of(value)->object : value ? (PyObject *)value : Py_None);
}

static inline int64_t bits_of(PyObject *integer) { return (int64_t)_PyLong_NumBits(integer); }

/* Holds `object` as it is. That cannot fail, but a Decimal held so is slow to add to and to size. */
static inline Value value_of(PyObject *object) {
    if (object == Py_None) return ABSENT;
    if (PyLong_CheckExact(object)) {
        int overflow;
        int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
        if (!overflow && fits_small(number)) return from_small(number);
    }
    return (Value)Py_NewRef(object);
}

/* The bytes that it counts toward `max_bytes`, or -1 with an exception. */
static inline int64_t value_size(Value value) {
    if (is_small(value)) return 8;
    if (is_cell(value)) return cell_of(value)->size;
    PyObject *object = (PyObject *)value;
    if (PyLong_CheckExact(object)) return (bits_of(object) + 7) / 8; /* it has 63 bits or more */
    if (PyBytes_CheckExact(object)) return PyBytes_GET_SIZE(object);
    if (PyFloat_CheckExact(object)) return 8;
    if (PyUnicode_CheckExact(object) && PyUnicode_IS_COMPACT_ASCII(object))
        return PyUnicode_GET_LENGTH(object);
    PyObject *size = PyObject_CallOneArg(hooks.value_size, object);
    if (!size) return -1;
    int64_t bytes = PyLong_AsLongLong(size);
    Py_DECREF(size);
    return bytes;
}

/* Decimals. `adjusted` is the power of ten of the first digit, and `exponent` that of the last. */

typedef struct {
    int64_t exponent, adjusted;
    bool has_exponent;
} DecimalShape;

static bool decimal_is_within(DecimalShape shape) {
    return Py_MAX(shape.adjusted + 1, 0) + Py_MAX(-shape.exponent, 0) <= NUMBER_DIGITS_MAX;
}

/* Reads what str() gave. False for NaN and infinity. */
static bool decimal_shape(const char *text, Py_ssize_t length, DecimalShape *shape) {
    Py_ssize_t first = length && text[0] == '-', end = length;
    if (first == length || text[first] < '0' || text[first] > '9') return false;
    const char *mark = memchr(text, 'E', length);
    if (!mark) mark = memchr(text, 'e', length);
    if (mark) end = mark - text;
    const char *point = memchr(text, '.', end);
    if (length - end > 12) return false;
    shape->has_exponent = mark != NULL;
    shape->exponent = (mark ? strtoll(mark + 1, NULL, 10) : 0) - (point ? text + end - point - 1 : 0);
    while (first < end - 1 && (text[first] == '0' || text[first] == '.')) first++;
    shape->adjusted = shape->exponent + (end - first - (point && point >= text + first)) - 1;
    return true;
}

/* Takes over the reference to `object`. ABSENT with an exception if memory ran out. */
static inline Value decimal_cell(PyObject *object, DecimalShape shape) {
    int64_t digits = shape.adjusted - shape.exponent + 1, power = llabs(shape.adjusted), characters;
    if (shape.exponent > 0 || shape.adjusted < -6) /* str() writes these with an exponent */
        characters = digits + (digits > 1) + 3 + (power > 9) + (power > 99) + (power > 999);
    else characters = shape.adjusted < 0 ? 2 - shape.exponent : digits + (shape.exponent < 0);
    DecimalCell *cell = PyMem_Malloc(sizeof *cell);
    if (!cell) {
        Py_DECREF(object);
        PyErr_NoMemory();
        return ABSENT;
    }
    *cell =
        (DecimalCell){object, 1, (int16_t)shape.exponent, (uint16_t)Py_MAX(8, (characters * 5 + 11) / 12)};
    return (Value)cell + 2;
}

/* str(object) if it is a finite Decimal within the limits. Else NULL, with an exception or without. */
static PyObject *decimal_text(PyObject *object, DecimalShape *shape) {
    if (Py_TYPE(object) != (PyTypeObject *)hooks.Decimal) return NULL;
    PyObject *text = PyObject_Str(object);
    if (text && !(PyUnicode_IS_COMPACT_ASCII(text) &&
                  decimal_shape(PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text), shape) &&
                  decimal_is_within(*shape)))
        Py_CLEAR(text);
    return text;
}

/* The form for a value that goes into a map. ABSENT for None, and with an exception on failure. */
static Value value_to_keep(PyObject *object) {
    DecimalShape shape;
    PyObject *text = decimal_text(object, &shape);
    if (!text) return PyErr_Occurred() ? ABSENT : value_of(object);
    Py_DECREF(text);
    return decimal_cell(Py_NewRef(object), shape);
}

/* These give ABSENT where Python must decide, or with an exception. */

static inline Value decimal_sum(DecimalCell *old, DecimalCell *operand) {
    PyObject *sum = PyNumber_Add(old->object, operand->object); /* the caller entered the exact context */
    if (!sum) return ABSENT;
    PyObject *adjusted = PyObject_CallOneArg(hooks.adjusted, sum);
    DecimalShape shape = {Py_MIN(old->exponent, operand->exponent), adjusted ? PyLong_AsLong(adjusted) : 0,
                          false};
    Py_XDECREF(adjusted);
    if (adjusted && decimal_is_within(shape)) return decimal_cell(sum, shape);
    Py_DECREF(sum);
    return ABSENT;
}

static inline Value value_sum(int kind, Value old, Value operand) {
    if (is_small(old & operand) && fits_small(small_of(old) + small_of(operand)))
        return from_small(small_of(old) + small_of(operand));
    if (is_cell(old) && is_cell(operand)) return decimal_sum(cell_of(old), cell_of(operand));
    if (kind != BIGINT && kind != FLOAT64) return ABSENT;
    PyObject *left = value_object(old), *right = left ? value_object(operand) : NULL;
    PyObject *sum = right ? PyNumber_Add(left, right) : NULL;
    Value result = ABSENT;
    if (sum && (PyLong_CheckExact(sum) ? bits_of(sum) <= BITS_SURELY_WITHIN
                                       : PyFloat_CheckExact(sum) && isfinite(PyFloat_AS_DOUBLE(sum))))
        result = value_of(sum);
    Py_XDECREF(left);
    Py_XDECREF(right);
    Py_XDECREF(sum);
    return result;
}

static inline Value value_extreme(int verb, Value old, Value operand) {
    int wins;
    if (is_small(old & operand)) {
        wins = verb == MIN ? small_of(operand) < small_of(old) : small_of(operand) > small_of(old);
    } else {
        PyObject *left = value_object(operand), *right = left ? value_object(old) : NULL;
        wins = right ? PyObject_RichCompareBool(left, right, verb == MIN ? Py_LT : Py_GT) : -1;
        Py_XDECREF(left);
        Py_XDECREF(right);
    }
    return wins < 0 ? ABSENT : value_hold(wins ? operand : old);
}
