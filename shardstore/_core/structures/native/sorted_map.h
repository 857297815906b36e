/* One shard's share of one store: a hash table beside an ordered index of the same entries.
 *
 *   find, update    O(1); the index is not touched
 *   create, delete  O(log n), and a move of the list of leaves once in some hundred of them
 *   seek            O(log n), and perhaps the sorting of one leaf
 *
 * The index is a list of leaves. A new key is put at the end of its leaf, and a leaf is sorted only when
 * it splits or is ranged over, so that creating a key reads none of its neighbours from memory.
 */

#define LEAF_ENTRIES_MAX 512
#define LEAF_STEP 16
#define INSERTS_CHEAPER_THAN_SORT 12

/* It holds the keys from `floor` up to the next leaf's. The first `ordered` entries are sorted. */
typedef struct {
    Entry **entries;
    Entry *floor; /* NULL in the first leaf */
    uint16_t count, ordered, capacity;
} Leaf;

/* No leaf is empty. */
typedef struct {
    HashTable table;
    Leaf *leaves;
    size_t leaf_count, leaf_capacity;
} SortedMap;

/* How many of the sorted `entries` are below `key`. */
static size_t count_below(Entry **entries, size_t count, Key key) {
    size_t low = 0;
    while (low < count) {
        size_t middle = (low + count) / 2;
        if (compare_keys(entry_key(entries[middle]), key) < 0) low = middle + 1;
        else count = middle;
    }
    return low;
}

/* `head` is the first eight bytes in which the keys of a leaf differ, which settles most comparisons. */
typedef struct {
    uint64_t head;
    Entry *entry;
} Ranked;

static void merge_ranked(const Ranked *from, Ranked *to, size_t left, size_t middle, size_t end) {
    size_t at = left, right = middle;
    while (left < middle && right < end) {
        bool right_first = from[right].head < from[left].head;
        if (from[right].head == from[left].head)
            right_first = compare_keys(entry_key(from[right].entry), entry_key(from[left].entry)) < 0;
        to[at++] = from[right_first ? right : left];
        right += right_first;
        left += !right_first;
    }
    while (left < middle) to[at++] = from[left++];
    while (right < end) to[at++] = from[right++];
}

static void rank_entries(Entry **entries, size_t count, Ranked *ranked) {
    Entry *first = entries[0];
    size_t shared = first->length;
    for (size_t at = 0; at < count; at++) prefetch(entries[at]->bytes);
    for (size_t at = 1; at < count; at++) {
        Entry *entry = entries[at];
        size_t same = 0, most = Py_MIN(shared, entry->length);
        while (same + 8 <= most && word_at(entry->bytes + same) == word_at(first->bytes + same)) same += 8;
        while (same < most && entry->bytes[same] == first->bytes[same]) same++;
        shared = same;
    }
    for (size_t at = 0; at < count; at++) {
        Entry *entry = entries[at];
        uint64_t head = 0;
        for (size_t place = shared; place < shared + 8; place++)
            head = head << 8 | (place < entry->length ? (uint8_t)entry->bytes[place] : 0);
        ranked[at] = (Ranked){head, entry};
    }
}

/* The first `ordered` entries are sorted already. `from` and `to` each have room for all of them. */
static void sort_entries(Entry **entries, size_t ordered, size_t count, Ranked *from, Ranked *to) {
    Ranked *swapped;
    rank_entries(entries, count, from);
    memcpy(to, from, ordered * sizeof *from);
    for (size_t width = 1; width < count - ordered; width *= 2, swapped = from, from = to, to = swapped)
        for (size_t at = ordered; at < count; at += 2 * width)
            merge_ranked(from, to, at, Py_MIN(at + width, count), Py_MIN(at + 2 * width, count));
    merge_ranked(from, to, 0, ordered, count);
    for (size_t at = 0; at < count; at++) entries[at] = to[at].entry;
}

static void sort_leaf(Leaf *leaf) {
    size_t ordered = leaf->ordered, count = leaf->count;
    Entry **entries = leaf->entries;
    leaf->ordered = leaf->count;
    if (count - ordered <= INSERTS_CHEAPER_THAN_SORT) {
        for (; ordered < count; ordered++) {
            Entry *entry = entries[ordered];
            size_t at = count_below(entries, ordered, entry_key(entry));
            memmove(entries + at + 1, entries + at, (ordered - at) * sizeof *entries);
            entries[at] = entry;
        }
        return;
    }
    Ranked one[LEAF_ENTRIES_MAX], other[LEAF_ENTRIES_MAX];
    sort_entries(entries, ordered, count, one, other);
}

static inline Leaf *in_order(Leaf *leaf) {
    if (leaf->ordered < leaf->count) sort_leaf(leaf);
    return leaf;
}

/* There must be a leaf. */
static inline size_t leaf_for(const SortedMap *map, Key key) {
    size_t low = 1, high = map->leaf_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (compare_keys(key, entry_key(map->leaves[middle].floor)) < 0) high = middle;
        else low = middle + 1;
    }
    return low - 1;
}

static bool leaf_fit(Leaf *leaf, size_t count) {
    size_t capacity = (count + LEAF_STEP - 1) / LEAF_STEP * LEAF_STEP;
    Entry **entries = PyMem_Realloc(leaf->entries, capacity * sizeof *entries);
    if (!entries) return false;
    leaf->entries = entries;
    leaf->capacity = (uint16_t)capacity;
    return true;
}

static bool split_leaf(SortedMap *map, size_t at) {
    size_t half = LEAF_ENTRIES_MAX / 2;
    Leaf upper = {NULL, NULL, half, half, 0};
    if (!RESERVE(map->leaves, map->leaf_capacity, map->leaf_count + 1) || !leaf_fit(&upper, half + 1))
        return false;
    Leaf *leaf = in_order(map->leaves + at);
    memcpy(upper.entries, leaf->entries + half, half * sizeof(Entry *));
    upper.floor = entry_hold(upper.entries[0]);
    leaf->count = leaf->ordered = half;
    leaf_fit(leaf, half + 1);
    memmove(leaf + 2, leaf + 1, (map->leaf_count++ - at - 1) * sizeof *leaf);
    leaf[1] = upper;
    return true;
}

static Leaf *leaf_with_room(SortedMap *map, Key key) {
    if (!map->leaf_count) {
        Leaf first = {0};
        if (!RESERVE(map->leaves, map->leaf_capacity, 1) || !leaf_fit(&first, 1)) return NULL;
        map->leaves[map->leaf_count++] = first;
    }
    size_t at = leaf_for(map, key);
    if (map->leaves[at].count == LEAF_ENTRIES_MAX) {
        if (!split_leaf(map, at)) return NULL;
        at += compare_keys(key, entry_key(map->leaves[at + 1].floor)) >= 0;
    }
    Leaf *leaf = map->leaves + at;
    return leaf->count < leaf->capacity || leaf_fit(leaf, leaf->count + 1) ? leaf : NULL;
}

/* The key must be absent. Its entry has no value yet. NULL with an exception on failure. */
static Entry *map_create(SortedMap *map, Key key) {
    Entry *entry = table_make_room(&map->table) ? entry_new(key) : NULL;
    if (!entry) return NULL;
    Leaf *leaf = leaf_with_room(map, key);
    if (!leaf) return entry_release(entry), PyErr_NoMemory(), NULL;
    leaf->entries[leaf->count++] = entry;
    table_place(&map->table, entry);
    return entry;
}

/* After a removal from the leaves `first` to `last`. */
static void tidy_leaves(SortedMap *map, size_t first, size_t last) {
    size_t kept = first;
    for (size_t at = first; at <= last; at++) {
        Leaf *leaf = map->leaves + at;
        if (leaf->count) {
            if (leaf->count * 2 + LEAF_STEP < leaf->capacity) leaf_fit(leaf, leaf->count);
            map->leaves[kept++] = *leaf;
        } else {
            if (leaf->floor) entry_release(leaf->floor);
            PyMem_Free(leaf->entries);
        }
    }
    if (kept <= last) {
        memmove(map->leaves + kept, map->leaves + last + 1, (map->leaf_count - last - 1) * sizeof(Leaf));
        map->leaf_count -= last + 1 - kept;
        if (map->leaf_count && map->leaves[0].floor) {
            entry_release(map->leaves[0].floor);
            map->leaves[0].floor = NULL;
        }
    }
    table_trim(&map->table);
}

static void entry_discard(Entry *entry) {
    Value value = entry->value;
    entry->value = ABSENT;
    entry_release(entry);
    value_release(value);
}

/* The entry must be in the map. */
static void map_remove(SortedMap *map, Entry *entry) {
    size_t number = leaf_for(map, entry_key(entry));
    Leaf *leaf = map->leaves + number;
    size_t at = leaf->count - 1;
    while (leaf->entries[at] != entry) at--;
    memmove(leaf->entries + at, leaf->entries + at + 1, (--leaf->count - at) * sizeof(Entry *));
    leaf->ordered -= at < leaf->ordered;
    table_remove(&map->table, entry);
    tidy_leaves(map, number, number);
    entry_discard(entry);
}

/* Removes the keys that start with `prefix`, in order. `take` sees each first, and stops it by failing. */
static inline bool map_remove_prefix(SortedMap *map, Key prefix, bool (*take)(void *, Entry *), void *taker) {
    if (!map->leaf_count) return true;
    size_t first = leaf_for(map, prefix), last = first, before = map->table.count;
    bool taken = true;
    for (;; last++) {
        Leaf *leaf = in_order(map->leaves + last);
        size_t low = last == first ? count_below(leaf->entries, leaf->count, prefix) : 0, high = low;
        while (high < leaf->count && starts_with(entry_key(leaf->entries[high]), prefix)) {
            if (high + 12 < leaf->count) prefetch(leaf->entries[high + 12]);
            if (high + 6 < leaf->count) table_prefetch_bucket(&map->table, leaf->entries[high + 6]->hash);
            if (!(taken = take(taker, leaf->entries[high]))) break;
            table_remove(&map->table, leaf->entries[high]);
            entry_discard(leaf->entries[high++]);
        }
        if (high > low)
            memmove(leaf->entries + low, leaf->entries + high, (leaf->count - high) * sizeof(Entry *));
        leaf->ordered = leaf->count -= high - low;
        if (!taken || last + 1 == map->leaf_count || !starts_with(entry_key(leaf[1].floor), prefix)) break;
    }
    if (map->table.count < before) tidy_leaves(map, first, last);
    return taken;
}

static void map_clear(SortedMap *map) {
    for (Leaf *leaf = map->leaves; leaf && leaf < map->leaves + map->leaf_count; leaf++) {
        for (size_t at = 0; at < leaf->count; at++) entry_discard(leaf->entries[at]);
        if (leaf->floor) entry_release(leaf->floor);
        PyMem_Free(leaf->entries);
    }
    PyMem_Free(map->leaves);
    PyMem_Free(map->table.allocation);
    memset(map, 0, sizeof *map);
}

/* A place between two entries. The map must not change while it is used. */
typedef struct {
    SortedMap *map;
    size_t leaf, at;
} Cursor;

/* Just before `key`, or at the end if there is none. The map must have a leaf. */
static Cursor map_seek(SortedMap *map, const Key *key) {
    size_t number = key ? leaf_for(map, *key) : map->leaf_count - 1;
    Leaf *leaf = in_order(map->leaves + number);
    return (Cursor){map, number, key ? count_below(leaf->entries, leaf->count, *key) : leaf->count};
}

/* Steps over one entry and returns it, or NULL at the end. */
static inline Entry *cursor_step(Cursor *cursor, bool backward) {
    Leaf *leaf = cursor->map->leaves + cursor->leaf;
    if (cursor->at == (backward ? 0 : leaf->count)) {
        if (cursor->leaf == (backward ? 0 : cursor->map->leaf_count - 1)) return NULL;
        cursor->leaf = backward ? cursor->leaf - 1 : cursor->leaf + 1;
        leaf = in_order(cursor->map->leaves + cursor->leaf);
        cursor->at = backward ? leaf->count : 0;
    }
    size_t ahead = backward ? cursor->at - 8 : cursor->at + 8;
    if (ahead < leaf->count) prefetch(leaf->entries[ahead]);
    return leaf->entries[backward ? --cursor->at : cursor->at++];
}
