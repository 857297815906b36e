/* Moves keys of a store's maps in and out of memory. twin/shard_maps.py says what each method does.
 *
 * Eviction is a clock: a hand passes over the leaves, and spares once each entry that was used since.
 */

static inline Entry *entry_in_maps(ShardMaps *self, Key key) {
    return table_find(&self->maps[shard_of(self, key)].table, key);
}

static PyObject *maps_start_outside(ShardMaps *self, PyObject *arguments) {
    Py_ssize_t shard;
    long long keys, bytes;
    if (!PyArg_ParseTuple(arguments, "nLL", &shard, &keys, &bytes)) return NULL;
    if (shard < 0 || (size_t)shard >= self->shards) return PyErr_Format(PyExc_IndexError, "no such shard");
    count_growth(&(Work){self, NULL, 0, shard}, keys, bytes);
    self->outside_keys += keys;
    self->outside_bytes += bytes;
    Py_RETURN_NONE;
}

static PyObject *maps_lacking(ShardMaps *self, PyObject *given) {
    if (!is_closed_batch(given)) return NULL;
    Batch *batch = (Batch *)given;
    PyObject *keys = PyList_New(0), *prefixes = PyList_New(0);
    FOR_EACH_WRITE(batch, call, write) {
        size_t at = write - batch->writes;
        prefetch_for(self, batch, at + PREFETCH_STEP * 4);
        if (call->verb == DELETE_PREFIX) append_new(&prefixes, write_text(batch, at));
        else if (!table_find(&self->maps[scaled(write->route, self->shards)].table, write_key(batch, write)))
            append_new(&keys, write_text(batch, at));
    }
    return Py_BuildValue("NN", keys, prefixes);
}

static bool recall_key(ShardMaps *self, PyObject *text, PyObject *object) {
    Key key;
    if (!needed_key_of(text, &key)) return false;
    if (object == Py_None || entry_in_maps(self, key)) return true;
    Work work = {self, NULL, 0, shard_of(self, key)};
    long long size_before = self->size;
    Value value = value_to_keep(object);
    if (!value || !put_value(&work, NULL, key, value)) return false;
    self->outside_keys--;
    self->outside_bytes -= self->size - size_before;
    count_growth(&work, -1, size_before - self->size);
    return true;
}

static PyObject *maps_recall(ShardMaps *self, PyObject *arguments) {
    PyObject *keys, *values;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &keys, &PyTuple_Type, &values)) return NULL;
    if (PyTuple_GET_SIZE(keys) != PyTuple_GET_SIZE(values))
        return PyErr_Format(PyExc_ValueError, "the columns differ in length");
    if (!take_turn(self)) return NULL;
    bool going = true;
    for (Py_ssize_t at = 0; going && at < PyTuple_GET_SIZE(keys); at++)
        going = recall_key(self, PyTuple_GET_ITEM(keys, at), PyTuple_GET_ITEM(values, at));
    self->is_busy = false;
    return going ? Py_NewRef(Py_None) : NULL;
}

/* Marks the entries that now have the keys of `holders`. Keys without one go into `absent`, if given. */
static void mark_held(ShardMaps *self, PyObject *holders, bool is_held, PyObject **absent) {
    for (Py_ssize_t number = 0; number < PyTuple_GET_SIZE(holders); number++) {
        PyObject *holder = PyTuple_GET_ITEM(holders, number);
        Changes *step = Py_IS_TYPE(holder, &ChangesType) ? (Changes *)holder : NULL;
        size_t count = step ? step->count : ((Settled *)holder)->count;
#define ENTRY_AT(place) (step ? step->changes[place].entry : ((Settled *)holder)->entries[place])
        for (size_t at = 0; at < count; at++) {
            prefetch(ENTRY_AT(Py_MIN(at + 8, count - 1)));
            Entry *own = ENTRY_AT(at), *entry = entry_in_maps(self, entry_key(own));
            if (entry) entry->is_held = is_held;
            else if (absent && *absent) append_new(absent, entry_text(own));
        }
#undef ENTRY_AT
    }
}

/* Returns the bytes that left, with `overhead` for each key; or -1, with the leaf still in order. */
static long long evict_from_leaf(ShardMaps *self, SortedMap *map, Leaf *leaf, long long wanted,
                                 long long overhead) {
    size_t kept = 0, ordered = 0;
    long long freed = 0;
    for (size_t at = 0; at < leaf->count; at++) {
        Entry *entry = leaf->entries[at];
        if (at + 12 < leaf->count) prefetch(leaf->entries[at + 12]);
        if (at + 6 < leaf->count) table_prefetch_bucket(&map->table, leaf->entries[at + 6]->hash);
        bool goes = 0 <= freed && freed < wanted && !entry->is_held && !entry->is_used;
        int64_t size = goes ? value_size(entry->value) : 0;
        if (size < 0) freed = -1;
        if (!goes || size < 0) {
            entry->is_used &= freed >= wanted;
            leaf->entries[kept++] = entry;
            ordered += at < leaf->ordered;
            continue;
        }
        self->outside_keys++;
        self->outside_bytes += size + entry->length;
        freed += size + entry->length + overhead;
        table_remove(&map->table, entry);
        entry_discard(entry);
    }
    leaf->count = (uint16_t)kept;
    leaf->ordered = (uint16_t)ordered;
    return freed;
}

static bool evict_bytes(ShardMaps *self, long long wanted, long long overhead) {
    long long freed = 0;
    for (size_t turn = 0; wanted > 0 && freed >= 0 && turn <= 2 * self->shards; turn++) {
        SortedMap *map = self->maps + self->hand_shard;
        size_t first = self->hand_leaf, end = first, before = map->leaf_count;
        for (; wanted > 0 && freed >= 0 && end < before; end++)
            wanted -= freed = evict_from_leaf(self, map, map->leaves + end, wanted, overhead);
        if (end > first) tidy_leaves(map, first, end - 1);
        self->hand_leaf = end < before ? end - (before - map->leaf_count) : 0;
        if (end >= before) self->hand_shard = (self->hand_shard + 1) % self->shards;
    }
    return freed >= 0;
}

static PyObject *maps_evict(ShardMaps *self, PyObject *arguments) {
    long long wanted, overhead;
    PyObject *holders;
    if (!PyArg_ParseTuple(arguments, "LLO!", &wanted, &overhead, &PyTuple_Type, &holders)) return NULL;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(holders); at++) {
        PyObject *holder = PyTuple_GET_ITEM(holders, at);
        if (!Py_IS_TYPE(holder, &SettledType) && !is_changes(holder)) return NULL;
    }
    if (!take_turn(self)) return NULL;
    PyObject *absent = PyList_New(0);
    mark_held(self, holders, true, &absent);
    if (absent && !evict_bytes(self, wanted, overhead)) Py_CLEAR(absent);
    mark_held(self, holders, false, NULL);
    self->is_busy = false;
    return absent;
}

static PyObject *maps_inside(ShardMaps *self, PyObject *Py_UNUSED(nothing)) {
    size_t keys = 0;
    for (size_t shard = 0; shard < self->shards; shard++) keys += self->maps[shard].table.count;
    return Py_BuildValue("nL", (Py_ssize_t)keys, self->size - self->outside_bytes);
}

static PyTypeObject ShardMapsType = {
    NATIVE_TYPE(ShardMaps, maps_new, maps_free),
    .tp_members = (PyMemberDef[]){MEMBER(ShardMaps, size, T_LONGLONG),
                                  MEMBER(ShardMaps, outside_keys, T_LONGLONG),
                                  MEMBER(ShardMaps, opened, T_OBJECT_EX),
                                  {0}},
    .tp_methods = (PyMethodDef[]){METHOD(maps, apply, METH_FASTCALL),
                                  METHOD(maps, restore, METH_O),
                                  METHOD(maps, recount, METH_VARARGS),
                                  METHOD(maps, load, METH_VARARGS),
                                  METHOD(maps, get, METH_O),
                                  METHOD(maps, watch, METH_O),
                                  METHOD(maps, counts, METH_O),
                                  METHOD(maps, start_outside, METH_VARARGS),
                                  METHOD(maps, lacking, METH_O),
                                  METHOD(maps, recall, METH_VARARGS),
                                  METHOD(maps, evict, METH_VARARGS),
                                  METHOD(maps, inside, METH_NOARGS),
                                  {0}},
};
