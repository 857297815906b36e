/* One store's sorted maps, one for each shard. twin/shard_maps.py says what each method does. */

#define PREFETCH_STEP 3

/* `latest` is the period that was reported last; most new keys share it. */
typedef struct {
    PyObject *prefix, *latest;
} Watched;

typedef struct {
    PyObject_HEAD
    long flags;
    uint32_t seed;
    size_t shards;
    SortedMap *maps;
    Counts *counts;
    long long size, outside_keys, outside_bytes;
    size_t hand_shard, hand_leaf; /* where eviction goes on */
    Watched *watched;
    size_t watched_count;
    PyObject *opened;
    bool is_busy;
} ShardMaps;

static PyTypeObject ShardMapsType;

/* Python code runs while the maps are in use, and could otherwise change them under a pointer. */
static bool take_turn(ShardMaps *self) {
    if (self->is_busy)
        return PyErr_SetString(PyExc_RuntimeError, "the maps are in use by another call"), false;
    return self->is_busy = true;
}

static inline size_t shard_of(const ShardMaps *self, Key key) {
    return self->shards == 1 ? 0 : scaled(route_of(key, self->seed), self->shards);
}

static inline Key bytes_key(PyObject *bytes) {
    return (Key){PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes), 0};
}

static bool report_period(ShardMaps *self, Key key) {
    for (size_t at = 0; at < self->watched_count; at++) {
        Watched *watched = self->watched + at;
        Key prefix = bytes_key(watched->prefix);
        if (!starts_with(key, prefix)) continue;
        const char *colon = memchr(key.bytes + prefix.length, ':', key.length - prefix.length);
        if (colon) key.length = colon - key.bytes;
        if (watched->latest && same_key(key, bytes_key(watched->latest))) return true;
        PyObject *period = PyUnicode_DecodeUTF8(key.bytes, key.length, NULL);
        bool added = period && PySet_Add(self->opened, period) == 0;
        Py_XDECREF(period);
        if (added) Py_XSETREF(watched->latest, PyBytes_FromStringAndSize(key.bytes, key.length));
        return added && watched->latest;
    }
    return true;
}

/* One call's work on the maps, and what it adds up to. */
typedef struct {
    ShardMaps *self;
    Changes *log; /* or NULL */
    uint64_t ordinal;
    size_t shard;
} Work;

static inline void count_growth(Work *work, int64_t keys, int64_t bytes) {
    work->self->counts[work->shard].keys += keys;
    work->self->counts[work->shard].bytes += bytes;
    work->self->size += bytes;
}

/* Counts and logs the removal of an entry that is still in its map. */
static bool note_removal(void *given, Entry *entry) {
    Work *work = given;
    int64_t size = value_size(entry->value);
    if (size < 0 ||
        (work->log && !changes_copy_in(work->log, (Change){entry, entry->value, ABSENT, work->ordinal})))
        return false;
    count_growth(work, -1, -size - entry->length);
    return true;
}

static bool remove_entry(Work *work, Entry *entry) {
    if (!entry) return true;
    if (!note_removal(work, entry)) return false;
    map_remove(work->self->maps + work->shard, entry);
    return true;
}

/* Makes the key hold `value`, and takes over that reference. `entry` is the key's, or NULL. */
static inline bool put_value(Work *work, Entry *entry, Key key, Value value) {
    Value old = entry ? entry->value : ABSENT;
    if (work->log && !changes_reserve_one(work->log)) return value_release(value), false;
    if (!is_small(old & value)) {
        int64_t size = value_size(value), old_size = size < 0 ? -1 : old ? value_size(old) : 0;
        if (old_size < 0) return value_release(value), false;
        if (!entry) {
            if (!report_period(work->self, key) || !(entry = map_create(work->self->maps + work->shard, key)))
                return value_release(value), false;
            size += key.length;
        }
        count_growth(work, !old, size - old_size);
    }
    entry->value = value;
    if (work->log)
        work->log->changes[work->log->count++] =
            (Change){entry_hold(entry), old, value_hold(value), work->ordinal};
    else value_release(old);
    return true;
}

static bool set_key(Work *work, Key key, Value value) {
    work->shard = shard_of(work->self, key);
    Entry *entry = table_find(&work->self->maps[work->shard].table, key);
    return value ? put_value(work, entry, key, value_hold(value)) : remove_entry(work, entry);
}

static int compare_changes(const void *one, const void *other) {
    return compare_keys(entry_key(((const Change *)one)->entry), entry_key(((const Change *)other)->entry));
}

static bool remove_prefix(Work *work, Key prefix) {
    if (work->shard != EVERY_SHARD)
        return map_remove_prefix(work->self->maps + work->shard, prefix, note_removal, work);
    size_t first = work->log->count, touched = 0;
    for (work->shard = 0; work->shard < work->self->shards; work->shard++) {
        size_t before = work->log->count;
        if (!remove_prefix(work, prefix)) return false;
        touched += work->log->count > before;
    }
    if (touched > 1)
        qsort(work->log->changes + first, work->log->count - first, sizeof(Change), compare_changes);
    return true;
}

static bool drop_period(Work *work, PyObject *period) {
    Key key, prefix;
    if (!needed_key_of(period, &key) || !set_key(work, key, ABSENT)) return false;
    PyObject *text = PyUnicode_FromFormat("%U:", period);
    bool removed = text && needed_key_of(text, &prefix) && remove_prefix(work, prefix);
    Py_XDECREF(text);
    return removed;
}

static Value updated_by_python(Batch *batch, int verb, Value old, Value operand) {
    PyObject *updated = PyObject_GetAttr(batch->schema, names.updated);
    PyObject *result =
        updated ? PyObject_CallFunction(updated, "iNN", verb, value_object(old), value_object(operand))
                : NULL;
    Py_XDECREF(updated);
    Value value = result ? value_to_keep(result) : ABSENT;
    Py_XDECREF(result);
    if (!value && !PyErr_Occurred()) PyErr_SetString(PyExc_RuntimeError, "a write gave no value");
    return value;
}

static inline bool apply_write(Work *work, Batch *batch, const Call *call, Key key) {
    if (call->verb == DELETE_PREFIX) return remove_prefix(work, key);
    Entry *entry = table_find(&work->self->maps[work->shard].table, key);
    Value old = entry ? entry->value : ABSENT, value = ABSENT;
    if (entry) entry->is_used = true;
    switch (call->verb) {
    case DELETE:
        return remove_entry(work, entry);
    case SET_IF_NOT_EXISTS:
        if (old) return true;
        value = value_hold(call->operand);
        break;
    case SET:
        value = value_hold(call->operand);
        break;
    case ADD:
        value = old ? value_sum(kind_of(work->self->flags), old, call->operand) : value_hold(call->operand);
        break;
    case MIN:
    case MAX:
        value = old ? value_extreme(call->verb, old, call->operand) : value_hold(call->operand);
        break;
    }
    if (!value && (PyErr_Occurred() || !(value = updated_by_python(batch, call->verb, old, call->operand))))
        return false;
    return put_value(work, entry, key, value);
}

/* A write reads a bucket, an entry and a value, each found through the one before. Waiting for them in turn
 * would be most of its cost, so each is asked for some writes ahead. This is one step of that pipeline. */
static inline void prefetch_for(const ShardMaps *self, const Batch *batch, size_t at) {
    int stages = kind_of(self->flags) == INT64 ? 2 : 4;
    for (int stage = 0; stage < stages; stage++, at -= PREFETCH_STEP) {
        if (at >= batch->write_count) continue;
        const Write *write = batch->writes + at;
        const HashTable *table = &self->maps[scaled(write->route, self->shards)].table;
        Entry *entry = stage ? table_guess(table, write->hash) : NULL;
        if (!stage) table_prefetch_bucket(table, write->hash);
        else if (entry && stage == 1) prefetch(entry), prefetch((char *)entry + 63);
        else if (entry && stage == 2) value_prefetch(entry->value);
        else if (entry) value_prefetch_rest(entry->value);
    }
}

/* Returns the write that failed, or NULL. `place` counts those before it. */
static const Write *apply_writes(Work *work, Batch *batch, size_t *place) {
    ShardMaps *self = work->self;
    Counts *counts = work->log->counts;
    for (size_t at = 0; batch->write_count > 2 && at < PREFETCH_STEP * 4; at++) prefetch_for(self, batch, at);
    FOR_EACH_WRITE(batch, call, write) {
        prefetch_for(self, batch, write - batch->writes + PREFETCH_STEP * 4);
        work->ordinal = call->ordinal;
        work->shard = shard_of_write(batch, call, write, self->shards);
        if (work->shard != EVERY_SHARD) counts[work->shard].writes++;
        else
            for (size_t shard = 0; shard < self->shards; shard++) counts[shard].writes++;
        if (!apply_write(work, batch, call, write_key(batch, write))) return write;
        ++*place;
    }
    return NULL;
}

/* A log's counts start as the negative of the maps', and get theirs added when the work ends. */
static bool start_counting(ShardMaps *self, Changes *log) {
    Counts *counts = PyMem_Malloc(self->shards * sizeof(Counts));
    if (!counts) return PyErr_NoMemory(), false;
    for (size_t shard = 0; shard < self->shards; shard++)
        counts[shard] = (Counts){-self->counts[shard].keys, -self->counts[shard].bytes, 0};
    PyMem_Free(log->counts);
    log->counts = counts;
    log->shards = self->shards;
    log->growth = -self->size;
    return true;
}

static void end_counting(ShardMaps *self, Changes *log) {
    for (size_t shard = 0; shard < self->shards; shard++) {
        log->counts[shard].keys += self->counts[shard].keys;
        log->counts[shard].bytes += self->counts[shard].bytes;
        self->counts[shard].writes += log->counts[shard].writes;
    }
    log->growth += self->size;
}

/* Takes back what was logged, and raises the exception that is set, as `WriteFailed` if it is a limit's. */
static void fail_apply(ShardMaps *self, Changes *log, Batch *batch, const Write *write, size_t place) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    Work work = {self, NULL, 0, 0};
    bool restored = true;
    for (size_t at = log->count; restored && at--;)
        restored = set_key(&work, entry_key(log->changes[at].entry), log->changes[at].old);
    if (restored && !(write && PyErr_GivenExceptionMatches(type, hooks.ShardstoreError)))
        return PyErr_Restore(type, error, traceback);
    PyObject *failure = restored ? PyObject_CallFunction(hooks.WriteFailed, "nNO", (Py_ssize_t)place,
                                                         write_text(batch, write - batch->writes), error)
                                 : NULL;
    if (failure) PyErr_SetObject(hooks.WriteFailed, failure);
    Py_XDECREF(failure);
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
}

static PyObject *maps_apply(ShardMaps *self, PyObject *const *arguments, Py_ssize_t count) {
    if (!has_arguments(count, 2) || !is_closed_batch(arguments[0])) return NULL;
    Batch *batch = (Batch *)arguments[0];
    PyObject *periods = arguments[1], *context = NULL;
    if (!PyTuple_CheckExact(periods)) return PyErr_Format(PyExc_TypeError, "the periods must be a tuple");
    if (batch->write_count && batch->seed != self->seed)
        return PyErr_Format(PyExc_ValueError, "the batch is of another store");
    Changes *log = changes_with_room(batch->write_count);
    if (!log || !start_counting(self, log) || !take_turn(self)) return Py_XDECREF(log), NULL;
    Work work = {self, log, 0, 0};
    bool going = true;
    for (size_t at = 0; PyTuple_GET_SIZE(periods) && at < self->watched_count; at++)
        Py_CLEAR(self->watched[at].latest);
    for (Py_ssize_t at = 0; going && at < PyTuple_GET_SIZE(periods); at++)
        going = drop_period(&work, PyTuple_GET_ITEM(periods, at));
    log->dropped = log->count;
    if (going && kind_of(self->flags) == BIGDECIMAL && allows(self->flags, ADD)) {
        /* `a + b` in the exact context takes a third of the time of `EXACT.add(a, b)`. */
        context = PyContext_Copy(hooks.EXACT_CONTEXT);
        if (context && PyContext_Enter(context) < 0) Py_CLEAR(context);
        going = context != NULL;
    }
    size_t place = 0;
    const Write *failed = going ? apply_writes(&work, batch, &place) : NULL;
    if (context) PyContext_Exit(context);
    Py_XDECREF(context);
    if (going && !failed) {
        end_counting(self, log);
    } else {
        fail_apply(self, log, batch, failed, place);
        Py_CLEAR(log);
    }
    self->is_busy = false;
    return (PyObject *)log;
}

static PyObject *maps_restore(ShardMaps *self, PyObject *given) {
    if (!is_changes(given) || !take_turn(self)) return NULL;
    Changes *log = (Changes *)given;
    Work work = {self, NULL, 0, 0};
    bool going = start_counting(self, log);
    for (size_t at = 0; going && at < log->count; at++)
        going = set_key(&work, entry_key(log->changes[at].entry), log->changes[at].new);
    if (going && log->shards == self->shards) end_counting(self, log);
    self->is_busy = false;
    return going ? Py_NewRef(Py_None) : NULL;
}

static PyObject *maps_recount(ShardMaps *self, PyObject *arguments) {
    Changes *log;
    PyObject *writes;
    if (!PyArg_ParseTuple(arguments, "O!O!", &ChangesType, &log, &PyList_Type, &writes)) return NULL;
    if (log->shards != self->shards || (size_t)PyList_GET_SIZE(writes) != self->shards)
        return PyErr_Format(PyExc_ValueError, "a count for each shard is needed");
    for (size_t shard = 0; shard < self->shards; shard++) {
        Py_ssize_t count = PyLong_AsSsize_t(PyList_GET_ITEM(writes, shard));
        if (count == -1 && PyErr_Occurred()) return NULL;
        self->counts[shard].writes += count - log->counts[shard].writes;
        log->counts[shard].writes = count;
    }
    Py_RETURN_NONE;
}

static PyObject *maps_load(ShardMaps *self, PyObject *arguments) {
    PyObject *keys, *values;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &keys, &PyTuple_Type, &values)) return NULL;
    if (PyTuple_GET_SIZE(keys) != PyTuple_GET_SIZE(values))
        return PyErr_Format(PyExc_ValueError, "the columns differ in length");
    if (!take_turn(self)) return NULL;
    Work work = {self, NULL, 0, 0};
    bool going = true;
    for (Py_ssize_t at = 0; going && at < PyTuple_GET_SIZE(keys); at++) {
        Key key;
        Value value = value_to_keep(PyTuple_GET_ITEM(values, at));
        going = (value || !PyErr_Occurred()) && needed_key_of(PyTuple_GET_ITEM(keys, at), &key) &&
                set_key(&work, key, value);
        value_release(value);
    }
    self->is_busy = false;
    return going ? Py_NewRef(Py_None) : NULL;
}

static inline PyObject *value_in_maps(ShardMaps *self, Key key) {
    Entry *entry = table_find(&self->maps[shard_of(self, key)].table, key);
    if (!entry) return Py_NewRef(self->outside_keys ? hooks.ELSEWHERE : Py_None);
    entry->is_used = true;
    return value_object(entry->value);
}

static PyObject *maps_get(ShardMaps *self, PyObject *text) {
    Key key;
    return key_of(text, &key) ? value_in_maps(self, key) : Py_NewRef(hooks.ELSEWHERE);
}

static PyObject *maps_watch(ShardMaps *self, PyObject *segment) {
    Key key;
    PyObject *prefix = needed_key_of(segment, &key) ? PyBytes_FromStringAndSize(NULL, key.length + 1) : NULL;
    if (!prefix || !take_turn(self)) return Py_XDECREF(prefix), NULL;
    self->is_busy = false;
    memcpy(PyBytes_AS_STRING(prefix), key.bytes, key.length);
    PyBytes_AS_STRING(prefix)[key.length] = ':';
    Watched *watched = PyMem_Realloc(self->watched, (self->watched_count + 1) * sizeof(Watched));
    if (!watched) return Py_DECREF(prefix), PyErr_NoMemory();
    self->watched = watched;
    watched[self->watched_count++] = (Watched){prefix, NULL};
    Py_RETURN_NONE;
}

static PyObject *maps_counts(ShardMaps *self, PyObject *later) {
    if (!PyList_CheckExact(later)) return PyErr_Format(PyExc_TypeError, "a list is needed");
    Counts counts[EVERY_SHARD];
    memcpy(counts, self->counts, self->shards * sizeof *counts);
    for (Py_ssize_t at = 0; at < PyList_GET_SIZE(later); at++) {
        Changes *step = (Changes *)PyList_GET_ITEM(later, at);
        if (!is_changes((PyObject *)step)) return NULL;
        for (size_t shard = 0; shard < Py_MIN(self->shards, step->shards); shard++) {
            counts[shard].keys -= step->counts[shard].keys;
            counts[shard].bytes -= step->counts[shard].bytes;
            counts[shard].writes -= step->counts[shard].writes;
        }
    }
    return counts_list(counts, self->shards);
}

static PyObject *maps_new(PyObject *type, PyObject *const *arguments, size_t count, PyObject *keywords) {
    size_t shards;
    if (!has_arguments(keywords ? -1 : PyVectorcall_NARGS(count), 2) ||
        !shard_count_of(arguments[1], &shards))
        return NULL;
    ShardMaps *self = (ShardMaps *)PyType_GenericAlloc((PyTypeObject *)type, 0);
    if (!self) return NULL;
    self->maps = PyMem_Calloc(shards, sizeof(SortedMap));
    self->counts = PyMem_Calloc(shards, sizeof(Counts));
    if (!self->maps || !self->counts) return Py_DECREF(self), PyErr_NoMemory();
    self->shards = shards;
    if (!(self->opened = PySet_New(NULL)) || !read_schema(arguments[0], &self->flags, &self->seed))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void maps_free(ShardMaps *self) {
    for (size_t shard = 0; shard < self->shards; shard++) map_clear(self->maps + shard);
    for (size_t at = 0; at < self->watched_count; at++) {
        Py_DECREF(self->watched[at].prefix);
        Py_XDECREF(self->watched[at].latest);
    }
    PyMem_Free(self->maps);
    PyMem_Free(self->counts);
    PyMem_Free(self->watched);
    Py_XDECREF(self->opened);
    PyObject_Free(self);
}
