/* The bases of writers and readers. twin/fronts.py says what they hold.
 *
 * A call through a Python method costs more than a write or a read itself. So these take the commonest
 * calls straight to the batch, the changes or the maps, and pass every other to the next class's method.
 */

static PyTypeObject WriterFrontType, ReaderFrontType, ReadyType;

static PyObject *call_next_class(PyTypeObject *type, PyObject *self, const char *name,
                                 PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    PyObject *next = PyObject_CallFunctionObjArgs((PyObject *)&PySuper_Type, type, self, NULL);
    PyObject *interned = next ? PyUnicode_InternFromString(name) : NULL;
    PyObject *method = interned ? PyObject_GetAttr(next, interned) : NULL;
    PyObject *result = method ? PyObject_Vectorcall(method, arguments, count, keywords) : NULL;
    Py_XDECREF(next);
    Py_XDECREF(interned);
    Py_XDECREF(method);
    return result;
}

/* Both fronts are a few references, which their constructor takes in order. */
#define FRONT_FIELDS_MAX 6

typedef struct {
    PyObject_HEAD
    PyObject *fields[FRONT_FIELDS_MAX];
    Py_ssize_t reads;
} Front;

enum { BLOCK, SCHEMA, BATCH };
enum { CHANGES = BATCH, LOOKUP, PRESENT, JOB };

static inline PyObject *front_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords,
                                  Py_ssize_t count) {
    if (!has_arguments(keywords ? -1 : PyTuple_GET_SIZE(arguments), count)) return NULL;
    Front *self = (Front *)type->tp_alloc(type, 0);
    for (Py_ssize_t at = 0; self && at < count; at++)
        self->fields[at] = Py_NewRef(PyTuple_GET_ITEM(arguments, at));
    return (PyObject *)self;
}

static PyObject *writer_new(PyTypeObject *type, PyObject *given, PyObject *keywords) {
    return front_new(type, given, keywords, BATCH + 1);
}
static PyObject *reader_new(PyTypeObject *type, PyObject *given, PyObject *keywords) {
    return front_new(type, given, keywords, JOB + 1);
}

static int front_traverse(Front *self, visitproc visit, void *arg) {
    for (int at = 0; at < FRONT_FIELDS_MAX; at++) Py_VISIT(self->fields[at]);
    return 0;
}

static int front_clear(Front *self) {
    for (int at = 0; at < FRONT_FIELDS_MAX; at++) Py_CLEAR(self->fields[at]);
    return 0;
}

static void front_free(Front *self) {
    PyObject_GC_UnTrack(self);
    front_clear(self);
    Py_TYPE(self)->tp_free(self);
}

#define FRONT_TYPE(Type, make)                                                                               \
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shardstore." #Type, .tp_basicsize = sizeof(Front),             \
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, .tp_new = make,               \
    .tp_traverse = (traverseproc)front_traverse, .tp_clear = (inquiry)front_clear, .tp_dealloc = (destructor)front_free
#define FIELD(name, place) {name, T_OBJECT_EX, offsetof(Front, fields[place]), READONLY, NULL}
#define READS {"_reads", T_PYSSIZET, offsetof(Front, reads), 0, NULL}

static inline PyObject *writer_call(Front *self, const char *name, int verb, bool many,
                                    PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    bool takes_operand = verb != DELETE && verb != DELETE_PREFIX;
    PyObject *batch = self->fields[BATCH];
    if (keywords || count != 2 + takes_operand || !batch || !Py_IS_TYPE(batch, &BatchType))
        return call_next_class(&WriterFrontType, (PyObject *)self, name, arguments, count, keywords);
    Py_INCREF(batch);
    PyObject *result = batch_take((Batch *)batch, verb, arguments[0], arguments[1], many,
                                  takes_operand ? arguments[2] : Py_None);
    Py_DECREF(batch);
    return result;
}

#define WRITER_METHODS(EACH)                                                                                 \
    EACH(set, SET, false) EACH(set_many, SET, true) EACH(add, ADD, false) EACH(add_many, ADD, true)          \
    EACH(set_if_not_exists, SET_IF_NOT_EXISTS, false) EACH(set_if_not_exists_many, SET_IF_NOT_EXISTS, true)  \
    EACH(min, MIN, false) EACH(min_many, MIN, true) EACH(max, MAX, false) EACH(max_many, MAX, true)          \
    EACH(append, APPEND, false) EACH(append_many, APPEND, true)                                              \
    EACH(delete, DELETE, false) EACH(delete_prefix, DELETE_PREFIX, false)
#define DEFINE_WRITER_METHOD(name, verb, many)                                                               \
    static PyObject *writer_##name(Front *self, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) { \
        return writer_call(self, #name, verb, many, arguments, count, keywords);                             \
    }
#define LIST_WRITER_METHOD(name, verb, many) METHOD(writer, name, METH_FASTCALL | METH_KEYWORDS),

WRITER_METHODS(DEFINE_WRITER_METHOD)

static PyTypeObject WriterFrontType = {
    FRONT_TYPE(WriterFront, writer_new),
    .tp_members =
        (PyMemberDef[]){FIELD("_block", BLOCK), FIELD("_schema", SCHEMA), FIELD("_batch", BATCH), READS, {0}},
    .tp_methods = (PyMethodDef[]){WRITER_METHODS(LIST_WRITER_METHOD){0}},
};

/* A coroutine that has its result already. It holds that for an instant, so it need not be collected. */
typedef struct {
    PyObject_HEAD
    PyObject *result; /* NULL once it was awaited or closed */
} Ready;

static PySendResult ready_take(Ready *self, PyObject *Py_UNUSED(sent), PyObject **result) {
    if (!(*result = self->result))
        return PyErr_SetString(PyExc_RuntimeError, "cannot reuse already awaited coroutine"), PYGEN_ERROR;
    self->result = NULL;
    return PYGEN_RETURN;
}

static PyObject *ready_send(Ready *self, PyObject *sent) {
    PyObject *result;
    if (ready_take(self, sent, &result) == PYGEN_ERROR) return NULL;
    Py_SETREF(result, PyObject_CallOneArg(PyExc_StopIteration, result)); /* or a tuple would be taken apart */
    if (result) PyErr_SetObject(PyExc_StopIteration, result);
    Py_XDECREF(result);
    return NULL;
}

static PyObject *ready_next(Ready *self) { return ready_send(self, Py_None); }

static PyObject *ready_close(Ready *self, PyObject *Py_UNUSED(nothing)) {
    Py_CLEAR(self->result);
    Py_RETURN_NONE;
}

static PyObject *ready_throw(Ready *self, PyObject *arguments) {
    PyObject *error, *value = NULL, *traceback;
    if (!PyArg_ParseTuple(arguments, "O|OO", &error, &value, &traceback)) return NULL;
    Py_CLEAR(self->result);
    if (PyExceptionInstance_Check(error)) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    else PyErr_SetObject(error, value);
    return NULL;
}

static void ready_free(Ready *self) {
    if (self->result) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        if (PyErr_WarnEx(PyExc_RuntimeWarning, "a read of a store was never awaited", 1) < 0)
            PyErr_WriteUnraisable(NULL);
        Py_DECREF(self->result);
        PyErr_Restore(type, error, traceback);
    }
    PyObject_Free(self);
}

/* For `inspect.getcoroutinestate`, which anyio asks of a task's coroutine. */
static PyObject *ready_nothing(PyObject *Py_UNUSED(self), void *Py_UNUSED(closure)) { Py_RETURN_NONE; }
#define NOTHING(name) {name, ready_nothing, NULL, NULL, NULL}

static PyTypeObject ReadyType = {
    NATIVE_TYPE(Ready, NULL, ready_free),
    .tp_as_async = &(PyAsyncMethods){.am_await = PyObject_SelfIter, .am_send = (sendfunc)ready_take},
    .tp_iternext = (iternextfunc)ready_next,
    .tp_getset =
        (PyGetSetDef[]){
            NOTHING("cr_running"), NOTHING("cr_suspended"), NOTHING("cr_frame"), NOTHING("cr_await"), {0}},
    .tp_methods = (PyMethodDef[]){METHOD(ready, send, METH_O),
                                  METHOD(ready, throw, METH_VARARGS),
                                  METHOD(ready, close, METH_NOARGS),
                                  {0}},
};

/* The stored value; or ELSEWHERE if it is not at hand, or the call is not plainly right. */
static inline PyObject *value_at_hand(Front *self, PyObject *ordinal, PyObject *key) {
    for (int at = 0; at <= JOB; at++)
        if (!self->fields[at]) return Py_NewRef(hooks.ELSEWHERE);
    PyObject *value = PyObject_GetAttr(self->fields[JOB], names.is_open);
    if (!value) return NULL;
    bool is_plain = value == Py_True && Py_IS_TYPE(self->fields[CHANGES], &ChangesType);
    Py_SETREF(value, Py_NewRef(hooks.ELSEWHERE));
    if (is_plain && ordinal) {
        uint64_t number = PyLong_CheckExact(ordinal) ? PyLong_AsUnsignedLong(ordinal) : UINT64_MAX;
        if ((is_plain = number != UINT64_MAX))
            Py_SETREF(value, value_in_changes((Changes *)self->fields[CHANGES], key, &number));
        else PyErr_Clear();
    }
    if (is_plain && value == hooks.ELSEWHERE)
        Py_SETREF(value, PyObject_CallOneArg(self->fields[LOOKUP], key));
    return value;
}

static inline PyObject *reader_call(Front *self, const char *name, bool has_ordinal,
                                    PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    bool has_default =
        keywords && PyTuple_GET_SIZE(keywords) == 1 && PyTuple_GET_ITEM(keywords, 0) == names.default_;
    PyObject *value = count == 1 + has_ordinal && (!keywords || has_default)
                          ? value_at_hand(self, has_ordinal ? arguments[0] : NULL, arguments[has_ordinal])
                          : Py_NewRef(hooks.ELSEWHERE);
    if (value == hooks.ELSEWHERE) {
        Py_DECREF(value);
        return call_next_class(&ReaderFrontType, (PyObject *)self, name, arguments, count, keywords);
    }
    self->reads++;
    if (value == Py_None && has_default) Py_SETREF(value, Py_NewRef(arguments[count]));
    else if (value && value != Py_None && self->fields[PRESENT] != Py_None)
        Py_SETREF(value, PyObject_CallOneArg(self->fields[PRESENT], value));
    Ready *ready = value ? PyObject_New(Ready, &ReadyType) : NULL;
    if (ready) ready->result = value;
    else Py_XDECREF(value);
    return (PyObject *)ready;
}

static PyObject *reader_get_last(Front *self, PyObject *const *arguments, Py_ssize_t count,
                                 PyObject *keywords) {
    return reader_call(self, "get_last", false, arguments, count, keywords);
}

static PyObject *reader_get_at(Front *self, PyObject *const *arguments, Py_ssize_t count,
                               PyObject *keywords) {
    return reader_call(self, "get_at", true, arguments, count, keywords);
}

static PyTypeObject ReaderFrontType = {
    FRONT_TYPE(ReaderFront, reader_new),
    .tp_members = (PyMemberDef[]){FIELD("_block", BLOCK),
                                  FIELD("_schema", SCHEMA),
                                  FIELD("_changes", CHANGES),
                                  FIELD("_lookup", LOOKUP),
                                  FIELD("_present", PRESENT),
                                  FIELD("_job", JOB),
                                  READS,
                                  {0}},
    .tp_methods = (PyMethodDef[]){METHOD(reader, get_last, METH_FASTCALL | METH_KEYWORDS),
                                  METHOD(reader, get_at, METH_FASTCALL | METH_KEYWORDS),
                                  {0}},
};
