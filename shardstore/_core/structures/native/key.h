/* Keys as UTF-8, whose byte order is the order of code points; their hash; and their shard. */

#define EVERY_SHARD 255
#define HASH_BLOCK_BYTES 128

typedef struct {
    const char *bytes;
    size_t length;
    uint32_t hash;
} Key;

/* Drawn at random on import. Keys come from the chain, and whoever chooses them cannot know these. */
static uint64_t hash_secrets[HASH_BLOCK_BYTES / 8 + 3];

static inline uint64_t word_at(const char *bytes) {
    uint64_t word;
    memcpy(&word, bytes, 8);
    return word;
}

/* NH, the universal hash of UMAC, over each block; the blocks are chained by a keyed multiplication. */
static inline uint32_t hash_of(const char *bytes, size_t length) {
    const uint64_t *last = hash_secrets + HASH_BLOCK_BYTES / 8;
    uint64_t state = (last[0] | 1) * (length + 1);
    char padded[16] = {0};
    if (length < 16) {
        memcpy(padded, bytes, length);
        bytes = padded;
        length = 16;
    }
    for (size_t start = 0; start < length; start += HASH_BLOCK_BYTES) {
        __uint128_t sum = 0;
        const uint64_t *secret = hash_secrets;
        for (size_t at = start; at < Py_MIN(length, start + HASH_BLOCK_BYTES); at += 16, secret += 2) {
            const char *pair = bytes + Py_MIN(at, length - 16); /* the last pair overlaps the one before */
            sum += (__uint128_t)(word_at(pair) + secret[0]) * (word_at(pair + 8) + secret[1]);
        }
        sum = (__uint128_t)((uint64_t)sum ^ state ^ last[1]) * ((uint64_t)(sum >> 64) ^ last[2]);
        state = (uint64_t)sum ^ (uint64_t)(sum >> 64);
    }
    return (uint32_t)(state ^ state >> 32);
}

/* False, without an exception, unless it is a plain str that UTF-8 can hold. */
static inline bool key_of(PyObject *text, Key *key) {
    Py_ssize_t length;
    if (!(key->bytes = utf8_of(text, &length))) return false;
    key->length = length;
    key->hash = hash_of(key->bytes, length);
    return true;
}

static bool needed_key_of(PyObject *text, Key *key) {
    if (key_of(text, key)) return true;
    PyErr_SetString(PyExc_TypeError, "a key must be plain text");
    return false;
}

static inline int compare_keys(Key one, Key other) {
    int order = memcmp(one.bytes, other.bytes, Py_MIN(one.length, other.length));
    return order ? order : (one.length > other.length) - (one.length < other.length);
}

static inline bool starts_with(Key key, Key prefix) {
    return key.length >= prefix.length && !memcmp(key.bytes, prefix.bytes, prefix.length);
}

static inline bool same_key(Key one, Key other) {
    return one.length == other.length && starts_with(one, other);
}

#define POWER_4 (33u * 33 * 33 * 33)

static inline bool is_ascii_without_colon(uint64_t word) {
    const uint64_t ones = 0x0101010101010101ULL;
    return !((word | ((word ^ ones * ':') - ones)) & ones * 0x80);
}

/* The hash of docs/protocol.md, over the code points of the first segment. */
static inline uint32_t route_of(Key key, uint32_t seed) {
    const uint8_t *at = (const uint8_t *)key.bytes, *end = at + key.length;
    uint32_t state = seed;
    /* Eight characters at a time, so that their multiplications overlap. An address has 42. */
    for (; end - at >= 8 && is_ascii_without_colon(word_at((const char *)at)); at += 8) {
        uint32_t early = ((at[0] * 33u + at[1]) * 33 + at[2]) * 33 + at[3];
        uint32_t late = ((at[4] * 33u + at[5]) * 33 + at[6]) * 33 + at[7];
        state = state * (POWER_4 * POWER_4) + (early * POWER_4 + late);
    }
    while (at < end && *at != ':') {
        uint32_t code = *at++;
        if (code >= 0xc0) {
            int following = code >= 0xf0 ? 3 : code >= 0xe0 ? 2 : 1;
            for (code &= 0x3f >> following; following && at < end; following--)
                code = code << 6 | (*at++ & 0x3f);
        }
        state = state * 33 + code;
    }
    state = (state ^ state >> 16) * 0x45D9F3B;
    return (state ^ state >> 16) * 0x45D9F3B;
}

static inline size_t scaled(uint32_t hash, size_t count) { return (uint64_t)hash * count >> 32; }

/* A key with its value. Maps and change logs share it, so it outlives the key's deletion. */
typedef struct {
    Value value;
    uint32_t refs, hash;
    uint16_t length;
    bool is_ascii : 1;
    bool is_used : 1;    /* since eviction last passed it */
    bool is_held : 1;    /* against the eviction under way */
    bool is_settled : 1; /* it is in the `Settled` that still takes keys */
    bool is_new : 1;     /* and was created after that began */
    bool is_void : 1;    /* and deleted again */
    char bytes[];
} Entry;

static inline Key entry_key(const Entry *entry) { return (Key){entry->bytes, entry->length, entry->hash}; }

static inline Entry *entry_new(Key key) {
    if (key.length > KEY_BYTES_MAX) return PyErr_SetString(PyExc_ValueError, "a key is too long"), NULL;
    Entry *entry = PyMem_Malloc(Py_MAX(sizeof(Entry), offsetof(Entry, bytes) + key.length));
    if (!entry) return PyErr_NoMemory(), NULL;
    uint8_t all = 0;
    for (size_t at = 0; at < key.length; at++) all |= (uint8_t)key.bytes[at];
    entry->value = ABSENT;
    entry->refs = 1;
    entry->hash = key.hash;
    entry->length = (uint16_t)key.length;
    entry->is_ascii = all < 0x80;
    entry->is_used = entry->is_held = entry->is_settled = entry->is_new = entry->is_void = false;
    memcpy(entry->bytes, key.bytes, key.length);
    return entry;
}

static inline Entry *entry_hold(Entry *entry) { return entry->refs++, entry; }

/* Only a map's own reference keeps a value, and it clears that first. */
static inline void entry_release(Entry *entry) {
    if (--entry->refs == 0) PyMem_Free(entry);
}

static inline PyObject *entry_text(const Entry *entry) {
    if (!entry->is_ascii) return PyUnicode_DecodeUTF8(entry->bytes, entry->length, NULL);
    PyObject *text = PyUnicode_New(entry->length, 127);
    if (text) memcpy(PyUnicode_DATA(text), entry->bytes, entry->length);
    return text;
}
