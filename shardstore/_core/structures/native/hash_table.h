/* Finds an entry by its key, in O(1).
 *
 * A bucket is one cache line: seven entries, a byte of each one's hash, and how many entries passed it
 * by because it was full. A search ends at a bucket that none passed, so deleting leaves no marks.
 * The table grows by a third, not double, once it is large, which saves several bytes a key.
 */

#define BUCKET_SLOTS 7
#define BUCKETS_DOUBLED_MAX 16384

typedef struct {
    uint8_t tags[BUCKET_SLOTS]; /* 0 for a free slot */
    uint8_t passed;             /* it stays at 255 once it gets there */
    Entry *entries[BUCKET_SLOTS];
} Bucket;

typedef struct {
    Bucket *buckets;
    void *allocation;
    size_t bucket_count, count;
} HashTable;

static inline uint8_t tag_of(uint32_t hash) { return (hash & 0xff) ? hash & 0xff : 1; }

/* The top bit of byte n is set if slot n has this tag. */
static inline uint64_t slots_tagged(const Bucket *bucket, uint8_t tag) {
    uint64_t word = word_at((const char *)bucket);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    word ^= 0x0101010101010101ULL * tag;
    return ~(((word & 0x7f7f7f7f7f7f7f7fULL) + 0x7f7f7f7f7f7f7f7fULL) | word) & 0x0080808080808080ULL;
}

static inline int first_slot(uint64_t slots) { return __builtin_ctzll(slots) >> 3; }

static inline Bucket *home_of(const HashTable *table, uint32_t hash) {
    return table->buckets + scaled(hash, table->bucket_count);
}

static inline Bucket *bucket_after(const HashTable *table, Bucket *bucket) {
    return bucket + 1 == table->buckets + table->bucket_count ? table->buckets : bucket + 1;
}

static inline Entry *table_find(const HashTable *table, Key key) {
    if (!table->count) return NULL;
    Bucket *bucket = home_of(table, key.hash);
    for (size_t left = table->bucket_count; left; left--, bucket = bucket_after(table, bucket)) {
        for (uint64_t slots = slots_tagged(bucket, tag_of(key.hash)); slots; slots &= slots - 1) {
            Entry *entry = bucket->entries[first_slot(slots)];
            if (entry->hash == key.hash && same_key(entry_key(entry), key)) return entry;
        }
        if (!bucket->passed) break;
    }
    return NULL;
}

static inline void table_prefetch_bucket(const HashTable *table, uint32_t hash) {
    if (table->count) prefetch(home_of(table, hash));
}

/* The entry that a key with this hash probably has, found without reading any entry; or NULL. */
static inline Entry *table_guess(const HashTable *table, uint32_t hash) {
    if (!table->count) return NULL;
    Bucket *bucket = home_of(table, hash);
    uint64_t slots = slots_tagged(bucket, tag_of(hash));
    return slots ? bucket->entries[first_slot(slots)] : NULL;
}

/* There must be room. */
static inline void table_place(HashTable *table, Entry *entry) {
    Bucket *bucket = home_of(table, entry->hash);
    uint64_t free_slots;
    for (; !(free_slots = slots_tagged(bucket, 0)); bucket = bucket_after(table, bucket))
        bucket->passed += bucket->passed < UINT8_MAX;
    bucket->tags[first_slot(free_slots)] = tag_of(entry->hash);
    bucket->entries[first_slot(free_slots)] = entry;
    table->count++;
}

/* False, without an exception, if memory ran out. The table is then as it was. */
static bool table_resize(HashTable *table, size_t bucket_count) {
    HashTable resized = {NULL, PyMem_Calloc(bucket_count + 1, sizeof(Bucket)), bucket_count, 0};
    if (!resized.allocation) return false;
    resized.buckets = (Bucket *)((char *)resized.allocation + (-(uintptr_t)resized.allocation & 63));
    for (size_t at = 0; at < table->bucket_count; at++) {
        Bucket *bucket = table->buckets + at,
               *ahead = table->buckets + Py_MIN(at + 3, table->bucket_count - 1);
        for (int slot = 0; slot < BUCKET_SLOTS; slot++) {
            prefetch(ahead->entries[slot]);
            if (bucket->tags[slot]) table_place(&resized, bucket->entries[slot]);
        }
    }
    PyMem_Free(table->allocation);
    *table = resized;
    return true;
}

static inline bool table_make_room(HashTable *table) {
    size_t buckets = table->bucket_count;
    if ((table->count + 1) * 5 <= buckets * BUCKET_SLOTS * 4) return true;
    if (table_resize(table, buckets < BUCKETS_DOUBLED_MAX ? buckets * 2 + 1 : buckets + buckets / 3))
        return true;
    return PyErr_NoMemory(), false;
}

/* The entry must be in the table. */
static inline void table_remove(HashTable *table, Entry *entry) {
    for (Bucket *bucket = home_of(table, entry->hash);; bucket = bucket_after(table, bucket)) {
        for (uint64_t slots = slots_tagged(bucket, tag_of(entry->hash)); slots; slots &= slots - 1) {
            if (bucket->entries[first_slot(slots)] == entry) {
                bucket->tags[first_slot(slots)] = 0;
                table->count--;
                return;
            }
        }
        bucket->passed -= bucket->passed < UINT8_MAX;
    }
}

/* Gives memory back once few entries are left. */
static inline void table_trim(HashTable *table) {
    if (table->bucket_count > 64 && table->count < table->bucket_count / 2)
        table_resize(table, table->count / 2 + 1);
}
