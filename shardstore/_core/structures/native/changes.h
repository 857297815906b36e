/* The change log. twin/changes.py says what each method does.
 *
 * A change is four words, and points at the entry and the values that the map has or had, so that
 * logging one copies nothing. Python objects are made only for what is read.
 */

#define CHANGES_SEARCHED_IN_TURN 8

typedef struct {
    Entry *entry;
    Value old, new;
    uint64_t ordinal;
} Change;

typedef struct {
    int64_t keys, bytes, writes;
} Counts;

/* The places of one key's changes are `places[first]` up to `places[first + count]`. */
typedef struct {
    uint32_t first, count, sample;
} KeyChanges;

typedef struct {
    PyObject_HEAD
    Change *changes;
    size_t count, capacity;
    Py_ssize_t dropped;
    long long growth;
    Counts *counts;
    size_t shards;
    KeyChanges *by_key; /* an open-addressed table, made at the first look-up */
    uint32_t *places;
    size_t by_key_size;
} Changes;

static PyTypeObject ChangesType;

static Changes *changes_with_room(size_t capacity) {
    Changes *self = (Changes *)PyType_GenericAlloc(&ChangesType, 0);
    if (self && !RESERVE(self->changes, self->capacity, capacity)) Py_CLEAR(self);
    return self;
}

static bool is_changes(PyObject *object) {
    if (Py_IS_TYPE(object, &ChangesType)) return true;
    PyErr_SetString(PyExc_TypeError, "Changes are needed");
    return false;
}

static inline bool changes_reserve_one(Changes *self) {
    return RESERVE(self->changes, self->capacity, self->count + 1);
}

static inline bool changes_copy_in(Changes *self, Change change) {
    if (!changes_reserve_one(self)) return false;
    self->changes[self->count++] =
        (Change){entry_hold(change.entry), value_hold(change.old), value_hold(change.new), change.ordinal};
    return true;
}

static PyObject *changes_new(PyObject *Py_UNUSED(type), PyObject *const *columns, size_t arguments,
                             PyObject *keywords) {
    if (!has_arguments(keywords ? -1 : PyVectorcall_NARGS(arguments), 4)) return NULL;
    Changes *self = changes_with_room(0);
    for (int column = 0; self && column < 4; column++)
        if (!PyList_CheckExact(columns[column]) ||
            PyList_GET_SIZE(columns[column]) != PyList_GET_SIZE(columns[0]))
            return Py_DECREF(self), PyErr_Format(PyExc_ValueError, "the columns must be lists of one length");
    if (self && !RESERVE(self->changes, self->capacity, (size_t)PyList_GET_SIZE(columns[0]))) Py_CLEAR(self);
    for (Py_ssize_t at = 0; self && at < PyList_GET_SIZE(columns[0]); at++) {
        Key key;
        uint64_t ordinal = PyLong_AsUnsignedLongLong(PyList_GET_ITEM(columns[0], at));
        Entry *entry =
            !PyErr_Occurred() && needed_key_of(PyList_GET_ITEM(columns[1], at), &key) ? entry_new(key) : NULL;
        if (!entry) return Py_DECREF(self), NULL;
        self->changes[self->count++] = (Change){entry, value_of(PyList_GET_ITEM(columns[2], at)),
                                                value_of(PyList_GET_ITEM(columns[3], at)), ordinal};
    }
    return (PyObject *)self;
}

static void changes_free(Changes *self) {
    for (size_t at = 0; at < self->count; at++) {
        Change *far = self->changes + Py_MIN(at + 12, self->count - 1);
        prefetch(far->entry);
        value_prefetch(far->old);
        value_prefetch(far->new);
        value_prefetch_rest(self->changes[Py_MIN(at + 6, self->count - 1)].old);
        entry_release(self->changes[at].entry);
        value_release(self->changes[at].old);
        value_release(self->changes[at].new);
    }
    PyMem_Free(self->changes);
    PyMem_Free(self->counts);
    PyMem_Free(self->by_key);
    PyMem_Free(self->places);
    PyObject_Free(self);
}

static inline KeyChanges *slot_for(const Changes *self, Key key) {
    for (size_t at = scaled(key.hash, self->by_key_size);; at = at + 1 == self->by_key_size ? 0 : at + 1) {
        KeyChanges *slot = self->by_key + at;
        if (!slot->count) return slot;
        Entry *entry = self->changes[slot->sample].entry;
        if (entry->bytes == key.bytes || (entry->hash == key.hash && same_key(entry_key(entry), key)))
            return slot;
    }
}

static bool index_by_key(Changes *self) {
    self->by_key_size = self->count + self->count / 2;
    if (self->count < INT32_MAX) self->places = PyMem_Malloc(self->count * sizeof(uint32_t));
    if (self->places) self->by_key = PyMem_Calloc(self->by_key_size, sizeof(KeyChanges));
    if (!self->by_key) {
        PyMem_Free(self->places);
        self->places = NULL;
        return PyErr_NoMemory(), false;
    }
    for (size_t at = 0; at < self->count; at++) {
        KeyChanges *slot = slot_for(self, entry_key(self->changes[at].entry));
        slot->sample = (uint32_t)at;
        slot->count++;
    }
    uint32_t end = 0;
    for (size_t at = 0; at < self->by_key_size; at++) self->by_key[at].first = end += self->by_key[at].count;
    for (size_t at = self->count; at--;)
        self->places[--slot_for(self, entry_key(self->changes[at].entry))->first] = (uint32_t)at;
    return true;
}

/* The value after the key's changes up to `ordinal`, or before all of them without one. */
static PyObject *value_of_key(Changes *self, Key key, const uint64_t *ordinal) {
    uint32_t few[CHANGES_SEARCHED_IN_TURN], *places = few;
    size_t low = 0, high = 0;
    if (self->count <= CHANGES_SEARCHED_IN_TURN) {
        for (uint32_t at = 0; at < self->count; at++)
            if (self->changes[at].entry->hash == key.hash &&
                same_key(entry_key(self->changes[at].entry), key))
                few[high++] = at;
    } else {
        if (!self->by_key && !index_by_key(self)) return NULL;
        KeyChanges *slot = slot_for(self, key);
        places = self->places + slot->first;
        high = slot->count;
    }
    if (!high) return Py_NewRef(hooks.ELSEWHERE);
    while (ordinal && low < high) {
        size_t middle = (low + high) / 2;
        if (self->changes[places[middle]].ordinal <= *ordinal) low = middle + 1;
        else high = middle;
    }
    return value_object(low ? self->changes[places[low - 1]].new : self->changes[places[0]].old);
}

static inline PyObject *value_in_changes(Changes *self, PyObject *text, const uint64_t *ordinal) {
    Key key;
    return self->count && key_of(text, &key) ? value_of_key(self, key, ordinal) : Py_NewRef(hooks.ELSEWHERE);
}

static PyObject *changes_value_before(PyObject *Py_UNUSED(type), PyObject *const *arguments,
                                      Py_ssize_t count) {
    if (!has_arguments(count, 2)) return NULL;
    if (!PyList_CheckExact(arguments[0])) return PyErr_Format(PyExc_TypeError, "a list is needed");
    Key key;
    PyObject *value = Py_NewRef(hooks.ELSEWHERE);
    Py_ssize_t steps = key_of(arguments[1], &key) ? PyList_GET_SIZE(arguments[0]) : 0;
    for (Py_ssize_t at = 0; value == hooks.ELSEWHERE && at < steps; at++) {
        PyObject *step = PyList_GET_ITEM(arguments[0], at);
        Py_SETREF(value, is_changes(step) ? value_of_key((Changes *)step, key, NULL) : NULL);
    }
    return value;
}

static PyObject *changes_value_at(Changes *self, PyObject *const *arguments, Py_ssize_t count) {
    if (!has_arguments(count, 2)) return NULL;
    uint64_t ordinal = PyLong_CheckExact(arguments[0]) ? PyLong_AsUnsignedLong(arguments[0]) : UINT64_MAX;
    if (ordinal == UINT64_MAX) {
        PyErr_Clear();
        PyObject *checked = PyObject_CallOneArg(hooks.ordinal_to_read, arguments[0]);
        if (!checked) return NULL;
        ordinal = PyLong_AsUnsignedLongLong(checked);
        Py_DECREF(checked);
        if (PyErr_Occurred()) return NULL;
    }
    return value_in_changes(self, arguments[1], &ordinal);
}

static PyObject *changes_columns(Changes *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *ordinals = PyList_New(0), *keys = PyList_New(0), *olds = PyList_New(0), *news = PyList_New(0);
    for (size_t at = 0; at < self->count; at++) {
        append_new(&ordinals, PyLong_FromUnsignedLongLong(self->changes[at].ordinal));
        append_new(&keys, entry_text(self->changes[at].entry));
        append_new(&olds, value_object(self->changes[at].old));
        append_new(&news, value_object(self->changes[at].new));
    }
    return Py_BuildValue("NNNN", ordinals, keys, olds, news);
}

static PyObject *changes_removed(Changes *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *keys = PyList_New(0);
    for (size_t at = 0; keys && at < self->count; at++)
        if (!self->changes[at].new) append_new(&keys, entry_text(self->changes[at].entry));
    return keys;
}

static PyObject *presented(Value value, PyObject *present) {
    PyObject *object = value_object(value);
    if (object && value && present != Py_None) Py_SETREF(object, PyObject_CallOneArg(present, object));
    return object;
}

static PyObject *delta_of(const Change *change, PyTypeObject *type, PyObject *present) {
    PyObject *fields[5] = {Py_NewRef(!change->old  ? names.create
                                     : change->new ? names.update
                                                   : names.delete)};
    PyObject *delta = NULL;
    if ((fields[1] = PyLong_FromUnsignedLongLong(change->ordinal)) &&
        (fields[2] = entry_text(change->entry)) && (fields[3] = presented(change->old, present)) &&
        (fields[4] = presented(change->new, present)))
        delta = type->tp_alloc(type, 5);
    for (int at = 0; at < 5; at++) {
        if (delta) PyTuple_SET_ITEM(delta, at, fields[at]);
        else Py_XDECREF(fields[at]);
    }
#if PY_VERSION_HEX >= 0x030E0000
    if (delta) ((PyTupleObject *)delta)->ob_hash = -1;
#endif
    if (delta && present == Py_None) PyObject_GC_UnTrack(delta); /* it holds no container */
    return delta;
}

static PyObject *changes_deltas(Changes *self, PyObject *arguments) {
    PyObject *type, *present;
    Py_ssize_t start, stop;
    if (!PyArg_ParseTuple(arguments, "O!Onn", &PyType_Type, &type, &present, &start, &stop)) return NULL;
    if (!PyType_IsSubtype((PyTypeObject *)type, &PyTuple_Type))
        return PyErr_Format(PyExc_TypeError, "a tuple type is needed");
    PyObject *deltas = PyList_New(0);
    for (Py_ssize_t at = Py_MAX(start, 0); deltas && at < Py_MIN(stop, (Py_ssize_t)self->count); at++)
        append_new(&deltas, delta_of(self->changes + at, (PyTypeObject *)type, present));
    return deltas;
}

static PyObject *changes_picked(Changes *self, PyObject *given) {
    PyObject *places = PySequence_Tuple(given);
    Changes *picked = places ? changes_with_room(PyTuple_GET_SIZE(places)) : NULL;
    for (Py_ssize_t at = 0; picked && at < PyTuple_GET_SIZE(places); at++) {
        size_t place = PyLong_AsSize_t(PyTuple_GET_ITEM(places, at));
        if (place >= self->count && !PyErr_Occurred())
            PyErr_SetString(PyExc_IndexError, "there is no such change");
        if (place >= self->count || !changes_copy_in(picked, self->changes[place])) Py_CLEAR(picked);
    }
    Py_XDECREF(places);
    return (PyObject *)picked;
}

/* Segment `index` of a key, counted from the end if negative. False if it has too few. */
static bool segment_of(Key key, long long index, Key *segment) {
    const char *start = key.bytes, *end = key.bytes + key.length, *colon;
    if (index < 0) {
        index++;
        for (size_t at = 0; at < key.length; at++) index += key.bytes[at] == ':';
    }
    for (; (colon = memchr(start, ':', end - start)) && index > 0; index--) start = colon + 1;
    *segment = (Key){start, (colon ? colon : end) - start, 0};
    return index == 0;
}

/* A long list of names is searched as the set that it is, and a short one in turn. */
static int is_among(Key segment, PyObject *wanted, const Key *few, size_t count) {
    for (size_t at = 0; at < count; at++)
        if (same_key(segment, few[at])) return 1;
    if (count == (size_t)PySet_GET_SIZE(wanted)) return 0;
    PyObject *text = PyUnicode_DecodeUTF8(segment.bytes, segment.length, NULL);
    int found = text ? PySet_Contains(wanted, text) : -1;
    Py_XDECREF(text);
    return found;
}

static PyObject *changes_with_segment(Changes *self, PyObject *const *arguments, Py_ssize_t given) {
    if (!has_arguments(given, 2)) return NULL;
    if (!PyFrozenSet_CheckExact(arguments[1])) return PyErr_Format(PyExc_TypeError, "a frozenset is needed");
    long long index = PyLong_AsLongLong(arguments[0]);
    PyObject *listed = PyErr_Occurred() ? NULL : PySequence_Tuple(arguments[1]);
    Key few[8], segment;
    size_t count = listed && PyTuple_GET_SIZE(listed) <= 8 ? PyTuple_GET_SIZE(listed) : 0;
    Changes *picked = listed ? changes_with_room(0) : NULL;
    for (size_t at = 0; picked && at < count; at++)
        if (!needed_key_of(PyTuple_GET_ITEM(listed, at), few + at)) Py_CLEAR(picked);
    for (size_t at = 0; picked && at < self->count; at++) {
        int found = segment_of(entry_key(self->changes[at].entry), index, &segment)
                        ? is_among(segment, arguments[1], few, count)
                        : 0;
        if (found < 0 || (found && !changes_copy_in(picked, self->changes[at]))) Py_CLEAR(picked);
    }
    Py_XDECREF(listed);
    return (PyObject *)picked;
}

static PyObject *changes_inverse(PyObject *Py_UNUSED(type), PyObject *steps) {
    if (!PyList_CheckExact(steps)) return PyErr_Format(PyExc_TypeError, "a list is needed");
    Changes *inverse = changes_with_room(0);
    for (Py_ssize_t step = 0; inverse && step < PyList_GET_SIZE(steps); step++) {
        Changes *one = (Changes *)PyList_GET_ITEM(steps, step);
        if (!is_changes((PyObject *)one) ||
            !RESERVE(inverse->changes, inverse->capacity, inverse->count + one->count))
            return Py_DECREF(inverse), NULL;
        for (size_t at = one->count; at--;) {
            Change change = one->changes[at];
            changes_copy_in(inverse, (Change){change.entry, change.new, change.old, change.ordinal});
        }
    }
    return (PyObject *)inverse;
}

/* Whether a write made the change that is next in the log. No later write could have made it instead. */
static bool made_by(const Change *change, const Call *call, Key key) {
    if (change->ordinal != call->ordinal) return false;
    if (call->verb == DELETE_PREFIX) return !change->new && starts_with(entry_key(change->entry), key);
    if (call->verb == DELETE) return !change->new && same_key(entry_key(change->entry), key);
    return call->verb != SET_IF_NOT_EXISTS || (!change->old && same_key(entry_key(change->entry), key));
}

static PyObject *changes_by_write(Changes *self, PyObject *given) {
    if (!is_closed_batch(given)) return NULL;
    Batch *batch = (Batch *)given;
    PyObject *olds = PyList_New(0), *news = PyList_New(0), *sweeps = PyList_New(0);
    size_t next = self->dropped, place = 0;
    FOR_EACH_WRITE(batch, call, write) {
        size_t first = next;
        while (next < self->count && made_by(self->changes + next, call, write_key(batch, write)))
            if (next++, call->verb != DELETE_PREFIX) break;
        bool is_own = next > first && call->verb != DELETE_PREFIX;
        append_new(&olds, value_object(is_own ? self->changes[first].old : ABSENT));
        append_new(&news, value_object(is_own ? self->changes[first].new : ABSENT));
        if (next > first && !is_own)
            append_new(&sweeps, Py_BuildValue("nnn", (Py_ssize_t)place, (Py_ssize_t)first, (Py_ssize_t)next));
        place++;
    }
    return Py_BuildValue("NNN", olds, news, sweeps);
}

static PyObject *counts_list(const Counts *counts, size_t shards) {
    PyObject *list = PyList_New(0);
    for (const Counts *own = counts; list && shards--; own++)
        append_new(&list, PyObject_CallFunction(hooks.Counts, "LLL", (long long)own->keys,
                                                (long long)own->bytes, (long long)own->writes));
    return list;
}

static PyObject *changes_counts(Changes *self, PyObject *Py_UNUSED(nothing)) {
    return counts_list(self->counts, self->shards);
}
static PyObject *changes_merged(Changes *self, PyObject *Py_UNUSED(nothing)) { return Py_NewRef(self); }
static Py_ssize_t changes_length(Changes *self) { return self->count; }

static PyTypeObject ChangesType = {
    NATIVE_TYPE(Changes, changes_new, changes_free),
    .tp_as_sequence = &(PySequenceMethods){.sq_length = (lenfunc)changes_length},
    .tp_members =
        (PyMemberDef[]){MEMBER(Changes, dropped, T_PYSSIZET), MEMBER(Changes, growth, T_LONGLONG), {0}},
    .tp_methods = (PyMethodDef[]){METHOD(changes, value_at, METH_FASTCALL),
                                  METHOD(changes, value_before, METH_FASTCALL | METH_STATIC),
                                  METHOD(changes, columns, METH_NOARGS),
                                  METHOD(changes, removed, METH_NOARGS),
                                  METHOD(changes, deltas, METH_VARARGS),
                                  METHOD(changes, picked, METH_O),
                                  METHOD(changes, with_segment, METH_FASTCALL),
                                  METHOD(changes, inverse, METH_O | METH_STATIC),
                                  METHOD(changes, by_write, METH_O),
                                  METHOD(changes, counts, METH_NOARGS),
                                  METHOD(changes, merged, METH_NOARGS),
                                  {0}},
};
