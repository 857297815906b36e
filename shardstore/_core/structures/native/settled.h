/* The keys that final steps changed. twin/settled.py says what each method does.
 *
 * It holds their entries, which a flag keeps from being listed twice, so adding a key hashes nothing.
 * A key that was deleted and made again has two entries, and is listed once only after `sort`.
 * One that came and went, as the keys of a window do, is dropped on closing: the base never had it.
 */

typedef struct {
    PyObject_HEAD
    Entry **entries;
    size_t count, capacity;
    bool is_closed;
    Entry **sorted;
    size_t sorted_count;
} Settled;

static PyObject *settled_add(Settled *self, PyObject *given) {
    if (!is_changes(given)) return NULL;
    if (self->is_closed) return PyErr_Format(PyExc_RuntimeError, "it takes no more keys");
    Changes *step = (Changes *)given;
    for (size_t at = 0; at < step->count; at++) {
        Entry *entry = step->changes[at].entry;
        prefetch(step->changes[Py_MIN(at + 12, step->count - 1)].entry);
        if (entry->is_settled) {
            entry->is_void = entry->is_new && !step->changes[at].new;
            continue;
        }
        if (!RESERVE(self->entries, self->capacity, self->count + 1)) return NULL;
        entry->is_settled = true;
        entry->is_new = !step->changes[at].old;
        self->entries[self->count++] = entry_hold(entry);
    }
    Py_RETURN_NONE;
}

static PyObject *settled_close(Settled *self, PyObject *Py_UNUSED(nothing)) {
    if (self->is_closed) Py_RETURN_NONE;
    size_t kept = 0;
    for (size_t at = 0; at < self->count; at++) {
        Entry *entry = self->entries[at];
        prefetch(self->entries[Py_MIN(at + 12, self->count - 1)]);
        bool is_void = entry->is_void;
        entry->is_settled = entry->is_void = false;
        if (is_void) entry_release(entry);
        else self->entries[kept++] = entry;
    }
    self->count = kept;
    self->is_closed = true;
    Py_RETURN_NONE;
}

/* The list is fixed and the bytes of its keys never change, so other threads may run meanwhile. */
static PyObject *settled_sort(Settled *self, PyObject *Py_UNUSED(nothing)) {
    if (!self->is_closed) return PyErr_Format(PyExc_RuntimeError, "it must be closed first");
    size_t count = self->count, distinct = 0;
    if (!count) Py_RETURN_NONE;
    Entry **sorted = PyMem_Malloc(count * sizeof *sorted);
    Ranked *scratch = sorted ? PyMem_Malloc(2 * count * sizeof *scratch) : NULL;
    if (!scratch) return PyMem_Free(sorted), PyErr_NoMemory();
    memcpy(sorted, self->entries, count * sizeof *sorted);
    PyThreadState *state = PyEval_SaveThread();
    sort_entries(sorted, 0, count, scratch, scratch + count);
    for (size_t at = 0; at < count; at++)
        if (!distinct || !same_key(entry_key(sorted[distinct - 1]), entry_key(sorted[at])))
            sorted[distinct++] = sorted[at];
    PyEval_RestoreThread(state);
    PyMem_Free(scratch);
    PyMem_Free(self->sorted);
    self->sorted = sorted;
    self->sorted_count = distinct;
    Py_RETURN_NONE;
}

static PyObject *settled_keys_from(Settled *self, PyObject *arguments) {
    PyObject *text;
    Py_ssize_t count;
    Key start;
    if (!PyArg_ParseTuple(arguments, "On", &text, &count) || !needed_key_of(text, &start)) return NULL;
    PyObject *keys = PyList_New(0);
    size_t at = count_below(self->sorted, self->sorted_count, start);
    for (; keys && at < self->sorted_count && count-- > 0; at++) {
        prefetch(self->sorted[Py_MIN(at + 8, self->sorted_count - 1)]);
        append_new(&keys, entry_text(self->sorted[at]));
    }
    return keys;
}

static PyObject *settled_new(PyObject *type, PyObject *const *Py_UNUSED(arguments), size_t count,
                             PyObject *keywords) {
    if (!has_arguments(keywords ? -1 : PyVectorcall_NARGS(count), 0)) return NULL;
    return PyType_GenericAlloc((PyTypeObject *)type, 0);
}

static void settled_free(Settled *self) {
    for (size_t at = 0; at < self->count; at++) {
        prefetch(self->entries[Py_MIN(at + 12, self->count - 1)]);
        if (!self->is_closed) self->entries[at]->is_settled = self->entries[at]->is_void = false;
        entry_release(self->entries[at]);
    }
    PyMem_Free(self->entries);
    PyMem_Free(self->sorted);
    PyObject_Free(self);
}

static Py_ssize_t settled_length(Settled *self) { return self->count; }

static PyTypeObject SettledType = {
    NATIVE_TYPE(Settled, settled_new, settled_free),
    .tp_as_sequence = &(PySequenceMethods){.sq_length = (lenfunc)settled_length},
    .tp_methods = (PyMethodDef[]){METHOD(settled, add, METH_O),
                                  METHOD(settled, close, METH_NOARGS),
                                  METHOD(settled, sort, METH_NOARGS),
                                  METHOD(settled, keys_from, METH_VARARGS),
                                  {0}},
};
