/* The write buffer. twin/batch.py says what each method does.
 *
 * Keys are copied in, hashed and routed while they are in the processor's cache. An operand is checked,
 * cut and kept once for each call. A call that is not plainly right goes to Python, which either puts it
 * in plain form or raises.
 */

typedef struct {
    size_t at; /* in `texts` */
    uint32_t length, hash, route;
} Write;

typedef struct {
    uint64_t ordinal;
    Value operand;
    size_t first, count;         /* of its writes */
    size_t packed_at, packed_to; /* a decimal operand in `texts`, as checking it made its text anyway */
    int verb;
} Call;

typedef struct {
    PyObject_HEAD
    PyObject *schema, *block_number, *closed_because, *closed_periods;
    PyObject *packed; /* the bytes that it was unpacked from, which `texts` then borrows */
    long flags; /* 0 until the first write reads them from the schema */
    uint32_t seed;
    bool is_unordered;
    Call *calls;
    Write *writes;
    size_t call_count, call_capacity, write_count, write_capacity;
    Buffer texts;
} Batch;

static PyTypeObject BatchType;

/* The bits of `Schema.flags`. */
static inline int kind_of(long flags) { return flags & 7; }
static inline bool cuts_decimals(long flags) { return flags & 8; }
static inline bool has_fields(long flags) { return flags & 16; }
static inline bool allows(long flags, long verb) {
    return 0 <= verb && verb < VERBS && flags >> (8 + verb) & 1;
}

static bool read_schema(PyObject *schema, long *flags, uint32_t *seed) {
    PyObject *bits = PyObject_GetAttr(schema, names.flags),
             *number = bits ? PyObject_GetAttr(schema, names.seed) : NULL;
    if (number) *seed = (uint32_t)PyLong_AsUnsignedLongMask(number);
    if (number && !PyErr_Occurred()) *flags = PyLong_AsLong(bits);
    Py_XDECREF(bits);
    Py_XDECREF(number);
    return !PyErr_Occurred();
}

static inline Key write_key(const Batch *self, const Write *write) {
    return (Key){self->texts.bytes + write->at, write->length, write->hash};
}

static inline size_t shard_of_write(const Batch *self, const Call *call, const Write *write, size_t shards) {
    bool spans = call->verb == DELETE_PREFIX && !memchr(self->texts.bytes + write->at, ':', write->length);
    return spans ? EVERY_SHARD : scaled(write->route, shards);
}

/* Where an operand comes from: a caller, whose decimals are yet to be cut; or a stored form. */
typedef enum { WRITTEN, STORED, CHECKED } Origin;

static Value decimal_operand(Batch *self, PyObject *object, Origin origin, Call *call) {
    DecimalShape shape;
    PyObject *text = decimal_text(object, &shape), *kept = NULL;
    if (!text) return ABSENT;
    int64_t excess = cuts_decimals(self->flags) ? Py_MAX(-shape.exponent - PLACES_KEPT, 0) : 0;
    if (!excess) {
        kept = Py_NewRef(object);
    } else if (origin == WRITTEN && !shape.has_exponent) {
        PyObject *arguments[] = {object, hooks.LAST_PLACE};
        kept = PyObject_Vectorcall(hooks.quantize, arguments, 2, NULL);
        shape.exponent = -PLACES_KEPT;
    }
    if (kept) {
        call->packed_at = self->texts.length;
        put_decimal(&self->texts, PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text) - excess);
        call->packed_to = self->texts.length;
    }
    Py_DECREF(text);
    return kept ? decimal_cell(kept, shape) : ABSENT;
}

static Value record_operand(Batch *self, PyObject *object) {
    PyObject *plain = has_fields(self->flags) ? PyObject_CallMethodOneArg(self->schema, names.flatten, object)
                                              : Py_NewRef(object);
    if (!plain) {
        if (PyErr_ExceptionMatches(hooks.ShardstoreError))
            PyErr_Clear(); /* Python raises it again, with its place */
        return ABSENT;
    }
    Buffer buffer = {0};
    bool is_plain = (PyDict_CheckExact(plain) || PyList_CheckExact(plain)) && put_record(&buffer, plain, 1);
    Py_DECREF(plain);
    buffer.failed = buffer.failed || !is_plain || buffer.length > VALUE_BYTES_MAX;
    return (Value)buffer_to_bytes(&buffer);
}

/* ABSENT, with an exception or without, if it is not plainly right. */
static inline Value operand_of(Batch *self, PyObject *object, Origin origin, Call *call) {
    int kind = kind_of(self->flags);
    if (kind <= BIGINT) {
        if (!PyLong_CheckExact(object)) return ABSENT;
        Value value = value_of(object);
        if (is_small(value) || origin == CHECKED || (kind == BIGINT && scalar_is_within(object)))
            return value;
        return value_release(value), ABSENT;
    }
    if (kind == BIGDECIMAL) return decimal_operand(self, object, origin, call);
    if (kind == RECORD && origin == WRITTEN) return record_operand(self, object);
    bool fits = kind == FLOAT64  ? PyFloat_CheckExact(object)
                : kind == STRING ? PyUnicode_CheckExact(object) &&
                                       (origin == CHECKED || PyUnicode_IS_COMPACT_ASCII(object))
                                 : PyBytes_CheckExact(object);
    return fits && (origin == CHECKED || scalar_is_within(object)) ? value_of(object) : ABSENT;
}

/* Whether the key is `segment:id` or starts with `segment:id:`, with an id of at most `closed`. */
static bool is_in_period(Key key, Key segment, long long closed) {
    if (key.length < segment.length + 2 || !starts_with(key, segment) || key.bytes[segment.length] != ':')
        return false;
    const char *first = key.bytes + segment.length + 1, *at = first, *end = key.bytes + key.length;
    uint64_t id = 0;
    for (; at < end && at - first < 19 && '0' <= *at && *at <= '9'; at++) id = id * 10 + (*at - '0');
    bool is_id = at > first && (at == end || *at == ':') && (*first != '0' || at == first + 1);
    return is_id && closed >= 0 && id <= (uint64_t)closed;
}

static inline bool is_refused(const Batch *self, int verb, Key key) {
    if (!self->closed_periods || verb == DELETE || verb == DELETE_PREFIX) return false;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(self->closed_periods); at++) {
        PyObject *pair = PyTuple_GET_ITEM(self->closed_periods, at);
        Py_ssize_t length = 0;
        const char *segment = utf8_of(PyTuple_GET_ITEM(pair, 0), &length);
        if (is_in_period(key, (Key){segment, length, 0}, PyLong_AsLongLong(PyTuple_GET_ITEM(pair, 1))))
            return true;
    }
    return false;
}

/* These return 1 if they took it, 0 if it is not plainly right, and -1 with an exception. */

static inline int add_write(Batch *self, int verb, PyObject *text) {
    Key key;
    if (!PyUnicode_CheckExact(text) || PyUnicode_GET_LENGTH(text) > KEY_BYTES_MAX || !key_of(text, &key))
        return 0;
    if (key.length > KEY_BYTES_MAX || (!key.length && verb != DELETE_PREFIX)) return 0;
    if (is_refused(self, verb, key)) return 0;
    if (!RESERVE(self->writes, self->write_capacity, self->write_count + 1)) return -1;
    size_t at = self->texts.length;
    put_raw(&self->texts, key.bytes, key.length);
    if (self->texts.failed) return PyErr_NoMemory(), -1;
    self->writes[self->write_count++] =
        (Write){at, (uint32_t)key.length, key.hash, route_of(key, self->seed)};
    return 1;
}

/* `keys` is a list, or else the one key. */
static int add_call(Batch *self, long verb, PyObject *ordinal, PyObject *keys, bool many, PyObject *value,
                    Origin origin) {
    if (self->packed) return 0;
    if (!self->flags && !read_schema(self->schema, &self->flags, &self->seed)) return -1;
    if (!allows(self->flags, verb) || !PyLong_CheckExact(ordinal) || (many && !PyList_CheckExact(keys)))
        return 0;
    Call call = {.ordinal = PyLong_AsUnsignedLong(ordinal), .verb = (int)verb};
    if (call.ordinal == UINT64_MAX && PyErr_Occurred()) return PyErr_Clear(), 0;
    if (verb != DELETE && verb != DELETE_PREFIX && !(call.operand = operand_of(self, value, origin, &call)))
        return PyErr_Occurred() ? -1 : 0;
    /* No Python code runs from here on, so neither the list nor this batch can change. */
    int taken = self->closed_because                                              ? 0
                : RESERVE(self->calls, self->call_capacity, self->call_count + 1) ? 1
                                                                                  : -1;
    size_t texts_before = self->texts.length;
    call.first = self->write_count;
    call.count = many ? PyList_GET_SIZE(keys) : 1;
    if (taken > 0 && !RESERVE(self->writes, self->write_capacity, call.first + call.count)) taken = -1;
    for (size_t at = 0; taken > 0 && at < call.count; at++)
        taken = add_write(self, call.verb, many ? PyList_GET_ITEM(keys, at) : keys);
    if (taken > 0 && self->texts.failed) taken = (PyErr_NoMemory(), -1);
    if (taken <= 0 || !call.count) {
        self->write_count = call.first;
        self->texts.length = texts_before;
        value_release(call.operand);
        return taken;
    }
    self->is_unordered |= self->call_count && call.ordinal < self->calls[self->call_count - 1].ordinal;
    self->calls[self->call_count++] = call;
    return 1;
}

/* `check` is a hook that gives the call's ordinal, list of keys and operand in plain form, or raises. */
static bool add_checked_call(Batch *self, PyObject *check, long verb, PyObject *ordinal, PyObject *keys,
                             PyObject *value) {
    PyObject *plain = PyObject_CallFunction(check, "OlOOO", self, verb, ordinal, keys, value);
    int taken = plain && PyArg_ParseTuple(plain, "OOO", &ordinal, &keys, &value)
                    ? add_call(self, verb, ordinal, keys, true, value, CHECKED)
                    : -1;
    Py_XDECREF(plain);
    if (!taken) PyErr_SetString(PyExc_RuntimeError, "a write was refused after it was checked");
    return taken > 0;
}

static PyObject *batch_take(Batch *self, long verb, PyObject *ordinal, PyObject *keys, bool many,
                            PyObject *value) {
    int taken = add_call(self, verb, ordinal, keys, many, value, WRITTEN);
    if (!taken)
        taken = add_checked_call(self, many ? hooks.checked_write_many : hooks.checked_write, verb, ordinal,
                                 keys, value);
    return taken > 0 ? Py_NewRef(Py_None) : NULL;
}

static PyObject *batch_call(Batch *self, PyObject *const *arguments, Py_ssize_t count, bool many) {
    long verb = has_arguments(count, 4) ? PyLong_AsLong(arguments[0]) : -1;
    return verb == -1 && PyErr_Occurred()
               ? NULL
               : batch_take(self, verb, arguments[1], arguments[2], many, arguments[3]);
}

static PyObject *batch_write(Batch *self, PyObject *const *arguments, Py_ssize_t count) {
    return batch_call(self, arguments, count, false);
}

static PyObject *batch_write_many(Batch *self, PyObject *const *arguments, Py_ssize_t count) {
    return batch_call(self, arguments, count, true);
}

static bool extend_by(Batch *self, PyObject *ordinal, int verb, PyObject *key, PyObject *operand) {
    bool takes_operand = verb != DELETE && verb != DELETE_PREFIX;
    int taken =
        takes_operand || operand == Py_None ? add_call(self, verb, ordinal, key, false, operand, STORED) : 0;
    return taken ? taken > 0
                 : add_checked_call(self, hooks.checked_stored_write, verb, ordinal, key, operand);
}

static PyObject *batch_extend(Batch *self, PyObject *arguments) {
    PyObject *ordinals, *keys, *operands;
    const char *verbs;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(arguments, "O!y#O!O!", &PyTuple_Type, &ordinals, &verbs, &count, &PyTuple_Type,
                          &keys, &PyTuple_Type, &operands))
        return NULL;
    if (PyTuple_GET_SIZE(ordinals) != count || PyTuple_GET_SIZE(keys) != count ||
        PyTuple_GET_SIZE(operands) != count)
        return PyErr_Format(PyExc_ValueError, "the columns differ in length");
    for (Py_ssize_t at = 0; at < count; at++) {
        PyObject *ordinal = PyTuple_GET_ITEM(ordinals, at), *key = PyTuple_GET_ITEM(keys, at);
        PyObject *operand = PyTuple_GET_ITEM(operands, at);
        bool goes_on = at && verbs[at] == verbs[at - 1] && ordinal == PyTuple_GET_ITEM(ordinals, at - 1) &&
                       operand == PyTuple_GET_ITEM(operands, at - 1) && self->call_count &&
                       !self->closed_because;
        int taken = goes_on ? add_write(self, (uint8_t)verbs[at], key) : 0;
        if (taken > 0) self->calls[self->call_count - 1].count++;
        else if (taken < 0 || !extend_by(self, ordinal, (uint8_t)verbs[at], key, operand)) return NULL;
    }
    Py_RETURN_NONE;
}

static int compare_calls(const void *one, const void *other) {
    const Call *left = one, *right = other;
    if (left->ordinal != right->ordinal) return left->ordinal < right->ordinal ? -1 : 1;
    return (left->first > right->first) - (left->first < right->first);
}

static PyObject *batch_close(Batch *self, PyObject *reason) {
    Py_XSETREF(self->closed_because, Py_NewRef(reason));
    if (self->is_unordered) qsort(self->calls, self->call_count, sizeof(Call), compare_calls);
    self->is_unordered = false;
    return PyLong_FromSize_t(self->write_count);
}

/* Only a closed batch is in order, and stays as it is while Python code runs. */
static bool is_closed_batch(PyObject *object) {
    if (Py_IS_TYPE(object, &BatchType) && ((Batch *)object)->closed_because) return true;
    PyErr_SetString(PyExc_TypeError, "a closed Batch is needed");
    return false;
}

static PyObject *write_text(const Batch *self, size_t at) {
    return PyUnicode_DecodeUTF8(self->texts.bytes + self->writes[at].at, self->writes[at].length, NULL);
}

static PyObject *batch_calls(Batch *self, PyObject *first) {
    size_t at = PyLong_AsSize_t(first);
    PyObject *calls = PyErr_Occurred() ? NULL : PyList_New(0);
    for (; calls && at < self->call_count; at++) {
        Call call = self->calls[at];
        PyObject *keys = PyList_New(0);
        for (size_t write = call.first; keys && write < call.first + call.count; write++)
            append_new(&keys, write_text(self, write));
        append_new(&calls, keys ? Py_BuildValue("KiNN", (unsigned long long)call.ordinal, call.verb, keys,
                                                value_object(call.operand))
                                : NULL);
    }
    return calls;
}

static void put_operand(Buffer *buffer, const Batch *self, const Call *call) {
    if (is_small(call->operand)) put_signed(buffer, small_of(call->operand));
    else if (is_cell(call->operand))
        put_raw(buffer, self->texts.bytes + call->packed_at, call->packed_to - call->packed_at);
    else if (!call->operand) put_head(buffer, 0xc0, 0, 0);
    else if (!put_scalar(buffer, (PyObject *)call->operand)) buffer->failed = (PyErr_NoMemory(), true);
}

#define FOR_EACH_WRITE(self, call, write)                                                        \
    for (const Call *call = (self)->calls; call && call < (self)->calls + (self)->call_count; call++) \
        for (const Write *write = (self)->writes + call->first; write < (self)->writes + call->first + call->count; write++)

static PyObject *batch_refuse_periods(Batch *self, PyObject *periods) {
    if (!PyTuple_Check(periods)) return PyErr_Format(PyExc_TypeError, "the periods must be a tuple");
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(periods); at++) {
        PyObject *pair = PyTuple_GET_ITEM(periods, at);
        Py_ssize_t length;
        if (!PyTuple_Check(pair) || PyTuple_GET_SIZE(pair) != 2 ||
            !utf8_of(PyTuple_GET_ITEM(pair, 0), &length) || !PyLong_CheckExact(PyTuple_GET_ITEM(pair, 1)))
            return PyErr_Format(PyExc_TypeError, "a period must be a segment and an id");
        if (PyLong_AsLongLong(PyTuple_GET_ITEM(pair, 1)) == -1 && PyErr_Occurred()) return NULL;
    }
    Py_XSETREF(self->closed_periods, Py_NewRef(periods));
    FOR_EACH_WRITE(self, call, write) {
        if (is_refused(self, call->verb, write_key(self, write)))
            return write_text(self, write - self->writes);
    }
    Py_RETURN_NONE;
}

/* `[verbs, keys, operands]` of the `count` writes that `route` gives to `shard`; of all, without a route. */
static void put_part(Buffer *buffer, const Batch *self, const uint8_t *route, size_t shard, size_t count) {
#define IS_OURS(place) (!route || route[place] == shard || route[place] == EVERY_SHARD)
    size_t place = 0;
    put_array_head(buffer, 3);
    put_length(buffer, 0xc4, count);
    char *verbs = buffer_extend(buffer, count);
    if (!verbs) return;
    FOR_EACH_WRITE(self, call, write) {
        if (IS_OURS(place)) *verbs++ = (char)call->verb;
        place++;
    }
    put_array_head(buffer, count);
    place = 0;
    FOR_EACH_WRITE(self, call, write) {
        if (IS_OURS(place)) put_text(buffer, self->texts.bytes + write->at, write->length);
        place++;
    }
    put_array_head(buffer, count);
    const Call *packed = NULL;
    size_t packed_at = 0, length = 0;
    place = 0;
    FOR_EACH_WRITE(self, call, write) {
        if (IS_OURS(place) && call == packed) {
            char *copy = buffer_extend(buffer, length);
            if (copy) memcpy(copy, buffer->bytes + packed_at, length);
        } else if (IS_OURS(place)) {
            packed = call;
            packed_at = buffer->length;
            put_operand(buffer, self, call);
            length = buffer->length - packed_at;
        }
        place++;
    }
#undef IS_OURS
}

static PyObject *batch_packed(Batch *self, PyObject *Py_UNUSED(nothing)) {
    if (!is_closed_batch((PyObject *)self)) return NULL;
    if (self->packed) return Py_NewRef(self->packed);
    Buffer buffer = {0};
    buffer_extend(&buffer, self->texts.length + self->write_count * 8 + self->call_count * 8 + 32);
    buffer.length = 0;
    put_array_head(&buffer, 5);
    put_array_head(&buffer, self->call_count);
    for (size_t at = 0; at < self->call_count; at++) put_unsigned(&buffer, self->calls[at].ordinal);
    put_array_head(&buffer, self->call_count);
    for (size_t at = 0; at < self->call_count; at++) put_unsigned(&buffer, self->calls[at].count);
    put_length(&buffer, 0xc4, self->write_count);
    char *route = buffer_extend(&buffer, self->write_count);
    if (route) memset(route, 0, self->write_count);
    put_array_head(&buffer, 0);
    put_array_head(&buffer, 1);
    size_t head_at = buffer.length;
    put_head(&buffer, 0xc6, 0, 4); /* the part's length is known only afterwards */
    put_part(&buffer, self, NULL, 0, self->write_count);
    if (!buffer.failed) {
        size_t end = buffer.length, length = end - head_at - 5;
        buffer.length = head_at;
        if (length <= UINT32_MAX) put_head(&buffer, 0xc6, length, 4);
        else put_length(&buffer, 0xc4, length); /* which fails */
        buffer.length = end;
    }
    return buffer_to_bytes(&buffer);
}

static bool shard_count_of(PyObject *number, size_t *shards) {
    *shards = PyLong_AsSize_t(number);
    if (1 <= *shards && *shards <= EVERY_SHARD) return true;
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "there must be 1 to 255 shards");
    return false;
}

static PyObject *batch_route(Batch *self, PyObject *number) {
    size_t shards;
    if (!is_closed_batch((PyObject *)self) || !shard_count_of(number, &shards)) return NULL;
    PyObject *route = PyBytes_FromStringAndSize(NULL, self->write_count);
    if (!route) return NULL;
    char *place = PyBytes_AS_STRING(route);
    FOR_EACH_WRITE(self, call, write) *place++ = (char)shard_of_write(self, call, write, shards);
    return route;
}

static PyObject *module_shards_of(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *keys, *number;
    unsigned int seed;
    size_t shards;
    if (!PyArg_ParseTuple(arguments, "O!IO", &PyList_Type, &keys, &seed, &number) ||
        !shard_count_of(number, &shards))
        return NULL;
    PyObject *route = PyBytes_FromStringAndSize(NULL, PyList_GET_SIZE(keys));
    for (Py_ssize_t at = 0; route && at < PyBytes_GET_SIZE(route); at++) {
        Key key;
        if (needed_key_of(PyList_GET_ITEM(keys, at), &key))
            PyBytes_AS_STRING(route)[at] = (char)scaled(route_of(key, seed), shards);
        else Py_CLEAR(route);
    }
    return route;
}

static PyObject *batch_split(Batch *self, PyObject *number) {
    PyObject *routed = batch_route(self, number);
    if (!routed) return NULL;
    const uint8_t *route = (const uint8_t *)PyBytes_AS_STRING(routed);
    size_t shards = PyLong_AsSize_t(number), totals[EVERY_SHARD + 1] = {0}, place = 0;
    PyObject *ordinals = PyList_New(0), *counts = PyList_New(0), *spanning = PyList_New(0),
             *parts = PyList_New(0);
    for (size_t at = 0; at < self->call_count; at++) {
        append_new(&ordinals, PyLong_FromUnsignedLongLong(self->calls[at].ordinal));
        append_new(&counts, PyLong_FromSize_t(self->calls[at].count));
    }
    FOR_EACH_WRITE(self, call, write) {
        if (route[place] == EVERY_SHARD) append_new(&spanning, write_text(self, write - self->writes));
        totals[route[place++]]++;
    }
    for (size_t shard = 0; shard < shards; shard++) {
        Buffer buffer = {0};
        size_t count = totals[shard] + totals[EVERY_SHARD];
        if (count) put_part(&buffer, self, route, shard, count);
        append_new(&parts, count ? buffer_to_bytes(&buffer) : Py_NewRef(Py_None));
    }
    return Py_BuildValue("NNNNN", ordinals, counts, routed, spanning, parts);
}

static PyObject *batch_new(PyObject *type, PyObject *const *arguments, size_t count, PyObject *keywords) {
    if (!has_arguments(keywords ? -1 : PyVectorcall_NARGS(count), 2)) return NULL;
    Batch *self = (Batch *)PyType_GenericAlloc((PyTypeObject *)type, 0);
    if (self) {
        self->schema = Py_NewRef(arguments[0]);
        self->block_number = Py_NewRef(arguments[1]);
    }
    return (PyObject *)self;
}

static void batch_free(Batch *self) {
    for (size_t at = 0; at < self->call_count; at++) value_release(self->calls[at].operand);
    PyMem_Free(self->calls);
    PyMem_Free(self->writes);
    if (!self->packed) PyMem_Free(self->texts.bytes);
    Py_XDECREF(self->packed);
    Py_DECREF(self->schema);
    Py_DECREF(self->block_number);
    Py_XDECREF(self->closed_because);
    Py_XDECREF(self->closed_periods);
    PyObject_Free(self);
}

static PyObject *batch_unpacked(PyObject *type, PyObject *const *arguments, Py_ssize_t count);
static Py_ssize_t batch_length(Batch *self) { return self->write_count; }

static PyTypeObject BatchType = {
    NATIVE_TYPE(Batch, batch_new, batch_free),
    .tp_as_sequence = &(PySequenceMethods){.sq_length = (lenfunc)batch_length},
    .tp_members = (PyMemberDef[]){MEMBER(Batch, schema, T_OBJECT),
                                  MEMBER(Batch, block_number, T_OBJECT),
                                  MEMBER(Batch, closed_because, T_OBJECT),
                                  MEMBER(Batch, closed_periods, T_OBJECT),
                                  {0}},
    .tp_methods = (PyMethodDef[]){METHOD(batch, write, METH_FASTCALL),
                                  METHOD(batch, write_many, METH_FASTCALL),
                                  METHOD(batch, extend, METH_VARARGS),
                                  METHOD(batch, refuse_periods, METH_O),
                                  METHOD(batch, close, METH_O),
                                  METHOD(batch, calls, METH_O),
                                  METHOD(batch, packed, METH_NOARGS),
                                  METHOD(batch, unpacked, METH_FASTCALL | METH_STATIC),
                                  METHOD(batch, route, METH_O),
                                  METHOD(batch, split, METH_O),
                                  {0}},
};
