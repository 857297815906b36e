/* Writes msgpack, byte for byte as `codec.pack` does. */

#define RECORD_LEVELS_MAX 64

enum { BIG_INTEGER_EXTENSION = 1, DECIMAL_EXTENSION = 2 };

/* Once memory has run out it takes nothing more, so that only the last step needs to check. */
typedef struct {
    char *bytes;
    size_t length, capacity;
    bool failed;
} Buffer;

/* Makes room in any array for `needed` items. */
static bool grow_array(void *array_address, size_t *capacity, size_t needed, size_t item_size) {
    size_t wanted = Py_MAX(needed, Py_MAX(*capacity * 2, 4));
    void *array;
    memcpy(&array, array_address, sizeof array);
    array = wanted > PY_SSIZE_T_MAX / item_size ? NULL : PyMem_Realloc(array, wanted * item_size);
    if (!array) return PyErr_NoMemory(), false;
    memcpy(array_address, &array, sizeof array);
    *capacity = wanted;
    return true;
}

#define RESERVE(array, capacity, needed) \
    ((needed) <= (capacity) || grow_array(&(array), &(capacity), (needed), sizeof *(array)))

/* Where to write the next `count` bytes, or NULL. */
static inline char *buffer_extend(Buffer *buffer, size_t count) {
    if (buffer->failed || buffer->length + count >= buffer->capacity) {
        size_t needed = Py_MAX(buffer->length + count + 1, 256);
        buffer->failed = buffer->failed || !RESERVE(buffer->bytes, buffer->capacity, needed);
        if (buffer->failed) return NULL;
    }
    buffer->length += count;
    return buffer->bytes + buffer->length - count;
}

static inline void put_raw(Buffer *buffer, const void *bytes, size_t count) {
    char *place = buffer_extend(buffer, count);
    if (place && count) memcpy(place, bytes, count);
}

/* A first byte, and then `number` big-endian in `width` bytes. */
static inline void put_head(Buffer *buffer, uint8_t first, uint64_t number, int width) {
    char *place = buffer_extend(buffer, 1 + width);
    if (!place) return;
    place[0] = (char)first;
    for (int at = width; at > 0; at--, number >>= 8) place[at] = (char)number;
}

/* Text, bytes and extensions have three consecutive first bytes, for lengths of 1, 2 and 4 bytes. */
static inline void put_length(Buffer *buffer, uint8_t first, size_t length) {
    if (length <= UINT8_MAX) put_head(buffer, first, length, 1);
    else if (length <= UINT16_MAX) put_head(buffer, first + 1, length, 2);
    else if (length <= UINT32_MAX) put_head(buffer, first + 2, length, 4);
    else if (!buffer->failed) {
        PyErr_SetString(PyExc_OverflowError, "one store's writes in one block take more than 4 GiB");
        buffer->failed = true;
    }
}

static inline void put_array_head(Buffer *buffer, size_t count) {
    if (count < 16) put_head(buffer, 0x90 | count, 0, 0);
    else put_head(buffer, count <= UINT16_MAX ? 0xdc : 0xdd, count, count <= UINT16_MAX ? 2 : 4);
}

static inline void put_text(Buffer *buffer, const char *text, size_t length) {
    if (length < 32) put_head(buffer, 0xa0 | length, 0, 0);
    else put_length(buffer, 0xd9, length);
    put_raw(buffer, text, length);
}

static inline void put_bytes(Buffer *buffer, const char *bytes, size_t length) {
    put_length(buffer, 0xc4, length);
    put_raw(buffer, bytes, length);
}

static inline void put_unsigned(Buffer *buffer, uint64_t number) {
    if (number < 128) put_head(buffer, (uint8_t)number, 0, 0);
    else if (number <= UINT32_MAX) put_length(buffer, 0xcc, number);
    else put_head(buffer, 0xcf, number, 8);
}

static inline void put_signed(Buffer *buffer, int64_t number) {
    if (number >= 0) put_unsigned(buffer, number);
    else if (number >= -32) put_head(buffer, (uint8_t)number, 0, 0);
    else if (number >= INT8_MIN) put_head(buffer, 0xd0, number, 1);
    else if (number >= INT16_MIN) put_head(buffer, 0xd1, number, 2);
    else if (number >= INT32_MIN) put_head(buffer, 0xd2, number, 4);
    else put_head(buffer, 0xd3, number, 8);
}

/* Returns where to write its `length` bytes, or NULL. */
static char *put_extension(Buffer *buffer, uint8_t code, size_t length) {
    if (length <= 16 && !(length & (length - 1))) put_head(buffer, 0xd4 + __builtin_ctzll(length), 0, 0);
    else put_length(buffer, 0xc7, length);
    put_head(buffer, code, 0, 0);
    return buffer_extend(buffer, length);
}

static void put_decimal(Buffer *buffer, const char *text, size_t length) {
    char *place = put_extension(buffer, DECIMAL_EXTENSION, length);
    if (!place) return;
    memcpy(place, text, length);
    char *mark = memchr(place, 'e', length); /* the caller's decimal context may have capitals=0 */
    if (mark) *mark = 'E';
}

static void put_integer(Buffer *buffer, PyObject *integer) {
    int overflow;
    int64_t number = PyLong_AsLongLongAndOverflow(integer, &overflow);
    if (!overflow) return put_signed(buffer, number);
    int64_t bits = bits_of(integer);
    if (overflow > 0 && bits == 64) return put_unsigned(buffer, PyLong_AsUnsignedLongLong(integer));
    size_t length = bits / 8 + 1;
    char *place = put_extension(buffer, BIG_INTEGER_EXTENSION, length);
    if (!place) return;
#if PY_VERSION_HEX >= 0x030D0000
    buffer->failed = PyLong_AsNativeBytes(integer, place, length, Py_ASNATIVEBYTES_BIG_ENDIAN) < 0;
#else
    buffer->failed = _PyLong_AsByteArray((PyLongObject *)integer, (unsigned char *)place, length, 0, 1) < 0;
#endif
}

/* The UTF-8 of a plain str, or NULL without an exception. */
static inline const char *utf8_of(PyObject *text, Py_ssize_t *length) {
    if (!PyUnicode_CheckExact(text)) return NULL;
    if (PyUnicode_IS_COMPACT_ASCII(text)) {
        *length = PyUnicode_GET_LENGTH(text);
        return (const char *)((PyASCIIObject *)text + 1);
    }
    const char *bytes = PyUnicode_AsUTF8AndSize(text, length);
    if (!bytes) PyErr_Clear();
    return bytes;
}

/* An int, float, str or bytes. False if it is none of those. */
static bool put_scalar(Buffer *buffer, PyObject *object) {
    Py_ssize_t length;
    const char *text;
    if (PyLong_CheckExact(object)) {
        put_integer(buffer, object);
    } else if ((text = utf8_of(object, &length))) {
        put_text(buffer, text, length);
    } else if (PyBytes_CheckExact(object)) {
        put_bytes(buffer, PyBytes_AS_STRING(object), PyBytes_GET_SIZE(object));
    } else if (PyFloat_CheckExact(object)) {
        uint64_t bits;
        double number = PyFloat_AS_DOUBLE(object);
        memcpy(&bits, &number, 8);
        put_head(buffer, 0xcb, bits, 8);
    } else {
        return false;
    }
    return true;
}

/* Whether a scalar is surely within its limits. */
static inline bool scalar_is_within(PyObject *object) {
    if (PyLong_CheckExact(object)) return bits_of(object) <= BITS_SURELY_WITHIN;
    if (PyFloat_CheckExact(object)) return isfinite(PyFloat_AS_DOUBLE(object));
    if (PyBytes_CheckExact(object)) return PyBytes_GET_SIZE(object) <= VALUE_BYTES_MAX;
    return PyUnicode_CheckExact(object) && PyUnicode_GET_LENGTH(object) <= VALUE_BYTES_MAX / 4;
}

/* False, with an exception or without, unless the record is made of plain types and within its limits. */
static bool put_record(Buffer *buffer, PyObject *object, int level) {
    if (buffer->failed || buffer->length > VALUE_BYTES_MAX) return false;
    bool is_dict = PyDict_CheckExact(object);
    if (is_dict || PyList_CheckExact(object)) {
        if (level > RECORD_LEVELS_MAX) return false;
        Py_ssize_t count = is_dict ? PyDict_GET_SIZE(object) : PyList_GET_SIZE(object), place = 0;
        if (!is_dict) put_array_head(buffer, count);
        else if (count < 16) put_head(buffer, 0x80 | count, 0, 0);
        else put_head(buffer, count <= UINT16_MAX ? 0xde : 0xdf, count, count <= UINT16_MAX ? 2 : 4);
        for (Py_ssize_t at = 0; at < count; at++) {
            PyObject *name, *item;
            if (is_dict) {
                if (!PyDict_Next(object, &place, &name, &item) || !PyUnicode_CheckExact(name)) return false;
                if (!scalar_is_within(name) || !put_scalar(buffer, name)) return false;
            } else {
                if (at >= PyList_GET_SIZE(object)) return false;
                item = PyList_GET_ITEM(object, at);
            }
            Py_INCREF(item);
            bool is_plain = put_record(buffer, item, level + 1);
            Py_DECREF(item);
            if (!is_plain) return false;
        }
        return true;
    }
    if (object == Py_None || PyBool_Check(object)) {
        put_head(buffer, object == Py_None ? 0xc0 : object == Py_True ? 0xc3 : 0xc2, 0, 0);
        return true;
    }
    DecimalShape shape;
    PyObject *text = decimal_text(object, &shape);
    if (!text) return scalar_is_within(object) && put_scalar(buffer, object);
    put_decimal(buffer, PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text));
    Py_DECREF(text);
    return true;
}

/* Ends the buffer. */
static PyObject *buffer_to_bytes(Buffer *buffer) {
    PyObject *bytes = buffer->failed ? NULL : PyBytes_FromStringAndSize(buffer->bytes, buffer->length);
    PyMem_Free(buffer->bytes);
    return bytes;
}
