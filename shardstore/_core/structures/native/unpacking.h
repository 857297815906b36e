/* Reads back what `batch_packed` wrote in a worker of the same run, and no other msgpack.
 *
 * Every step is checked against the end of the bytes. The keys are not copied, and the batch keeps the
 * bytes for the log, so that the process which commits does little more for a write than to apply it.
 */

/* Once it has failed it gives only zeros, so that a check can wait until something is indexed. */
typedef struct {
    const uint8_t *at, *end;
    bool failed;
} Input;

static inline const char *take_raw(Input *input, uint64_t count) {
    if (input->failed || count > (uint64_t)(input->end - input->at)) return input->failed = true, NULL;
    input->at += count;
    return (const char *)input->at - count;
}

static inline uint64_t take_number(Input *input, int width) {
    const uint8_t *bytes = (const uint8_t *)take_raw(input, width);
    uint64_t number = 0;
    for (int at = 0; bytes && at < width; at++) number = number << 8 | bytes[at];
    return number;
}

/* The number after a first byte that is one of `kinds`, from `first` on, for widths that double. */
static inline uint64_t take_after(Input *input, uint8_t head, uint8_t first, int kinds, int width) {
    if (head < first || head >= first + kinds) return input->failed = true, 0;
    return take_number(input, width << (head - first));
}

static inline uint64_t take_unsigned(Input *input) {
    uint8_t head = take_number(input, 1);
    return head < 128 ? head : take_after(input, head, 0xcc, 4, 1);
}

static inline size_t take_array_head(Input *input) {
    uint8_t head = take_number(input, 1);
    return head >> 4 == 9 ? head & 15u : take_after(input, head, 0xdc, 2, 2);
}

static inline void expect(Input *input, bool condition) { input->failed |= !condition; }

static inline size_t take_bytes_head(Input *input) {
    return take_after(input, take_number(input, 1), 0xc4, 3, 1);
}

static inline Key take_text(Input *input, uint8_t head) {
    size_t length = head >> 5 == 5 ? head & 31u : take_after(input, head, 0xd9, 3, 1);
    const char *bytes = take_raw(input, length);
    return (Key){bytes, bytes ? length : 0, 0};
}

static Value decimal_of_text(const char *text, size_t length) {
    DecimalShape shape;
    PyObject *string = PyUnicode_DecodeASCII(text, length, NULL), *object = NULL;
    if (string && decimal_shape(PyUnicode_DATA(string), length, &shape) && decimal_is_within(shape))
        object = PyObject_CallOneArg(hooks.Decimal, string);
    Py_XDECREF(string);
    return object ? decimal_cell(object, shape) : ABSENT;
}

static PyObject *integer_of_bytes(const char *bytes, size_t length) {
#if PY_VERSION_HEX >= 0x030D0000
    return PyLong_FromNativeBytes(bytes, length, Py_ASNATIVEBYTES_BIG_ENDIAN);
#else
    return _PyLong_FromByteArray((const unsigned char *)bytes, length, 0, 1);
#endif
}

/* Takes over `object`, which may be NULL. */
static inline Value value_taking(PyObject *object) {
    Value value = object ? value_of(object) : ABSENT;
    Py_XDECREF(object);
    return value;
}

static Value take_integer(Input *input, uint8_t head) {
    if (head < 128 || head >= 0xe0) return from_small((int8_t)head);
    if (head < 0xd0) return value_taking(PyLong_FromUnsignedLongLong(take_after(input, head, 0xcc, 4, 1)));
    int spare = 64 - (8 << (head & 3));
    return value_taking(PyLong_FromLongLong((int64_t)(take_after(input, head, 0xd0, 4, 1) << spare) >> spare));
}

/* ABSENT, with an exception or without, unless it is an operand of this kind of store. */
static Value take_operand(Input *input, int kind) {
    uint8_t head = take_number(input, 1);
    bool is_fixed = 0xd4 <= head && head <= 0xd8;
    if (is_fixed || (0xc7 <= head && head <= 0xc9)) {
        size_t length = is_fixed ? 1u << (head - 0xd4) : take_after(input, head, 0xc7, 3, 1);
        uint8_t code = take_number(input, 1);
        const char *bytes = take_raw(input, length);
        if (bytes && kind == BIGDECIMAL && code == DECIMAL_EXTENSION) return decimal_of_text(bytes, length);
        bool is_integer = bytes && kind == BIGINT && code == BIG_INTEGER_EXTENSION;
        return is_integer ? value_taking(integer_of_bytes(bytes, length)) : ABSENT;
    }
    if (kind <= BIGINT) return take_integer(input, head);
    if (kind == FLOAT64) {
        uint64_t bits = take_after(input, head, 0xcb, 1, 8);
        double number;
        memcpy(&number, &bits, 8);
        return value_taking(PyFloat_FromDouble(number));
    }
    if (kind == STRING) {
        Key text = take_text(input, head);
        return text.bytes ? value_taking(PyUnicode_DecodeUTF8(text.bytes, text.length, NULL)) : ABSENT;
    }
    size_t length = take_after(input, head, 0xc4, 3, 1);
    const char *bytes = kind == BIGDECIMAL ? NULL : take_raw(input, length);
    return bytes ? value_taking(PyBytes_FromStringAndSize(bytes, length)) : ABSENT;
}

/* The ordinals and the counts. Returns how many writes they stand for. */
static size_t take_calls(Batch *self, Input *input) {
    size_t calls = take_array_head(input), writes = 0;
    expect(input, calls <= self->texts.length && RESERVE(self->calls, self->call_capacity, calls));
    for (; !input->failed && self->call_count < calls; self->call_count++)
        self->calls[self->call_count] = (Call){.ordinal = take_unsigned(input)};
    expect(input, take_array_head(input) == calls);
    for (size_t at = 0; !input->failed && at < calls; at++) {
        Call *call = self->calls + at;
        call->first = writes;
        writes += call->count = take_unsigned(input);
        expect(input, 0 < call->count && call->count <= writes && writes <= self->texts.length);
    }
    return writes;
}

static inline bool is_utf8(Key key) {
    uint64_t all = 0;
    size_t at = 0;
    for (; at + 8 <= key.length; at += 8) all |= word_at(key.bytes + at);
    for (; at < key.length; at++) all |= (uint8_t)key.bytes[at];
    if (!(all & 0x8080808080808080ULL)) return true;
    PyObject *text = PyUnicode_DecodeUTF8(key.bytes, key.length, NULL);
    Py_XDECREF(text);
    return text != NULL;
}

static void take_keys(Batch *self, Input *input, size_t writes) {
    expect(input, take_array_head(input) == writes);
    expect(input, input->failed || RESERVE(self->writes, self->write_capacity, writes));
    for (size_t at = 0; !input->failed && at < writes; at++) {
        Key key = take_text(input, take_number(input, 1));
        expect(input, key.length <= KEY_BYTES_MAX && is_utf8(key));
        if (!input->failed)
            self->writes[at] = (Write){key.bytes - self->texts.bytes, (uint32_t)key.length,
                                       hash_of(key.bytes, key.length), route_of(key, self->seed)};
    }
}

static void take_operands(Batch *self, Input *input, const char *verbs, size_t writes) {
    expect(input, take_array_head(input) == writes);
    for (size_t at = 0; !input->failed && at < self->call_count; at++) {
        Call *call = self->calls + at;
        call->verb = verbs[call->first];
        call->packed_at = (const char *)input->at - self->texts.bytes;
        if (call->verb == DELETE || call->verb == DELETE_PREFIX) take_raw(input, 1);
        else expect(input, (call->operand = take_operand(input, kind_of(self->flags))));
        call->packed_to = (const char *)input->at - self->texts.bytes;
        take_raw(input, (call->packed_to - call->packed_at) * (call->count - 1)); /* its repeats */
        expect(input, allows(self->flags, call->verb));
    }
}

static PyObject *batch_unpacked(PyObject *Py_UNUSED(type), PyObject *const *arguments, Py_ssize_t count) {
    if (!has_arguments(count, 4)) return NULL;
    if (!PyBytes_CheckExact(arguments[2]) || PyBytes_GET_SIZE(arguments[2]) > UINT32_MAX)
        return PyErr_Format(PyExc_TypeError, "at most 4 GiB of bytes are needed");
    Batch *self = (Batch *)batch_new((PyObject *)&BatchType, arguments, 2, NULL);
    if (!self || !read_schema(self->schema, &self->flags, &self->seed)) return Py_XDECREF(self), NULL;
    self->packed = Py_NewRef(arguments[2]);
    self->closed_because = Py_NewRef(arguments[3]);
    self->texts = (Buffer){PyBytes_AS_STRING(self->packed), PyBytes_GET_SIZE(self->packed), 0, false};
    Input input = {(uint8_t *)self->texts.bytes, (uint8_t *)self->texts.bytes + self->texts.length, false};

    expect(&input, take_array_head(&input) == 5);
    size_t writes = take_calls(self, &input);
    take_raw(&input, take_bytes_head(&input)); /* the route */
    expect(&input, take_array_head(&input) == 0 && take_array_head(&input) == 1);
    take_bytes_head(&input);
    expect(&input, take_array_head(&input) == 3 && take_bytes_head(&input) == writes);
    const char *verbs = take_raw(&input, writes);
    take_keys(self, &input, writes);
    take_operands(self, &input, verbs, writes);
    self->write_count = writes;

    if (!input.failed && input.at == input.end) return (PyObject *)self;
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "these bytes are not a packed batch");
    return Py_DECREF(self), NULL;
}
