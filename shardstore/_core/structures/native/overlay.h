/* A store as it was earlier. twin/overlay.py says what each method does. */

#define PAGE_BYTES_MAX (1 << 20)
#define PAGE_STEPS_MAX 16384

/* An entry of `olds` without a value is a key that was absent. */
typedef struct {
    PyObject_HEAD
    ShardMaps *live;
    SortedMap olds;
} Overlay;

static PyObject *overlay_follow(Overlay *self, PyObject *given) {
    if (!is_changes(given) || !take_turn(self->live)) return NULL;
    Changes *log = (Changes *)given;
    bool going = true;
    for (size_t at = 0; going && at < log->count; at++) {
        Change *change = log->changes + at;
        if (at + 8 < log->count) prefetch(change[8].entry);
        Entry *entry = table_find(&self->olds.table, entry_key(change->entry));
        if (entry) {
            if (!entry->value && !change->new) map_remove(&self->olds, entry);
        } else if ((going = (entry = map_create(&self->olds, entry_key(change->entry))))) {
            entry->value = value_hold(change->old);
        }
    }
    self->live->is_busy = false;
    return going ? Py_NewRef(Py_None) : NULL;
}

static PyObject *overlay_get(Overlay *self, PyObject *text) {
    Key key;
    if (!key_of(text, &key)) return Py_NewRef(hooks.ELSEWHERE);
    Entry *entry = table_find(&self->olds.table, key);
    return entry ? value_object(entry->value) : value_in_maps(self->live, key);
}

/* Merges the maps through a heap of their next entries. Of two equal keys the old one comes first. */
typedef struct {
    Cursor cursor;
    Entry *next;
    bool is_old;
} Run;

typedef struct {
    Run runs[EVERY_SHARD + 1];
    size_t count;
    Key start, *stop;
    bool backward;
} Merge;

static inline bool comes_first(const Merge *merge, const Run *one, const Run *other) {
    int order = compare_keys(entry_key(one->next), entry_key(other->next));
    return order ? (order < 0) != merge->backward : one->is_old;
}

static inline void sift_down(Merge *merge, size_t at) {
    for (size_t child; (child = 2 * at + 1) < merge->count; at = child) {
        child += child + 1 < merge->count && comes_first(merge, merge->runs + child + 1, merge->runs + child);
        if (!comes_first(merge, merge->runs + child, merge->runs + at)) break;
        Run swapped = merge->runs[at];
        merge->runs[at] = merge->runs[child];
        merge->runs[child] = swapped;
    }
}

/* False once the run has left the range. */
static inline bool run_step(const Merge *merge, Run *run) {
    if (!(run->next = cursor_step(&run->cursor, merge->backward))) return false;
    if (merge->backward) return compare_keys(entry_key(run->next), merge->start) >= 0;
    return !merge->stop || compare_keys(entry_key(run->next), *merge->stop) < 0;
}

static void merge_in(Merge *merge, SortedMap *map, bool is_old) {
    if (!map->leaf_count) return;
    Run *run = merge->runs + merge->count;
    *run = (Run){map_seek(map, merge->backward ? merge->stop : &merge->start), NULL, is_old};
    merge->count += run_step(merge, run);
}

static inline Entry *merge_take(Merge *merge) {
    Entry *entry = merge->runs[0].next;
    bool is_old = merge->runs[0].is_old;
    if (!run_step(merge, merge->runs)) merge->runs[0] = merge->runs[--merge->count];
    sift_down(merge, 0);
    if (is_old && merge->count && same_key(entry_key(entry), entry_key(merge->runs[0].next)))
        merge_take(merge);
    return entry;
}

static PyObject *overlay_page(Overlay *self, PyObject *arguments) {
    PyObject *start, *stop;
    int backward;
    Py_ssize_t count;
    Key stop_key;
    Merge merge;
    if (!PyArg_ParseTuple(arguments, "OOpn", &start, &stop, &backward, &count) ||
        !needed_key_of(start, &merge.start) || (stop != Py_None && !needed_key_of(stop, &stop_key)) ||
        !take_turn(self->live))
        return NULL;
    PyObject *keys = PyList_New(0), *values = PyList_New(0);
    merge.count = 0;
    merge.stop = stop == Py_None ? NULL : &stop_key;
    merge.backward = backward;
    merge_in(&merge, &self->olds, true);
    for (size_t shard = 0; shard < self->live->shards; shard++)
        merge_in(&merge, self->live->maps + shard, false);
    for (size_t at = merge.count / 2; at--;) sift_down(&merge, at);
    Entry *last = NULL;
    int64_t bytes = 0;
    for (int steps = 0; merge.count && keys && values; steps++) {
        if (last && (PyList_GET_SIZE(keys) >= count || bytes > PAGE_BYTES_MAX || steps == PAGE_STEPS_MAX))
            break;
        if (!(last = merge_take(&merge))->value) continue;
        int64_t size = value_size(last->value);
        bytes += last->length + size;
        append_new(&keys, size < 0 ? NULL : entry_text(last));
        append_new(&values, value_object(last->value));
    }
    PyObject *end = merge.count && last ? entry_text(last) : Py_NewRef(Py_None);
    self->live->is_busy = false;
    return Py_BuildValue("NNN", keys, values, end);
}

static PyObject *overlay_new(PyObject *type, PyObject *const *arguments, size_t count, PyObject *keywords) {
    if (!has_arguments(keywords ? -1 : PyVectorcall_NARGS(count), 1)) return NULL;
    if (!Py_IS_TYPE(arguments[0], &ShardMapsType))
        return PyErr_Format(PyExc_TypeError, "ShardMaps are needed");
    Overlay *self = (Overlay *)PyType_GenericAlloc((PyTypeObject *)type, 0);
    if (self) self->live = (ShardMaps *)Py_NewRef(arguments[0]);
    return (PyObject *)self;
}

static void overlay_free(Overlay *self) {
    map_clear(&self->olds);
    Py_DECREF(self->live);
    PyObject_Free(self);
}

static Py_ssize_t overlay_length(Overlay *self) { return self->olds.table.count; }

static PyTypeObject OverlayType = {
    NATIVE_TYPE(Overlay, overlay_new, overlay_free),
    .tp_as_sequence = &(PySequenceMethods){.sq_length = (lenfunc)overlay_length},
    .tp_methods = (PyMethodDef[]){METHOD(overlay, follow, METH_O),
                                  METHOD(overlay, get, METH_O),
                                  METHOD(overlay, page, METH_VARARGS),
                                  {0}},
};
