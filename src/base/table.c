#include "base/table.h"

#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

typedef struct TableEntry {
    struct TableEntry *next;
    const void *value;
    uint64_t hash;
    size_t key_size;
    char key[];
} TableEntry;

/* An empty key may be NULL. */
static uint64_t hash_of(const void *key, size_t key_size) { return key ? XXH64(key, key_size, 0) : XXH64("", 0, 0); }

static TableEntry *find(const Table *table, uint64_t hash, const void *key, size_t key_size) {
    if (!table->bucket_count) return NULL;
    for (TableEntry *entry = table->buckets[hash & (table->bucket_count - 1)]; entry; entry = entry->next)
        if (entry->hash == hash && entry->key_size == key_size && (!key_size || !memcmp(entry->key, key, key_size)))
            return entry;
    return NULL;
}

static void link_entry(Table *table, TableEntry *entry) {
    TableEntry **bucket = &table->buckets[entry->hash & (table->bucket_count - 1)];
    entry->next = *bucket;
    *bucket = entry;
}

static void grow(Job *job, Table *table) {
    Table old = *table;
    size_t bucket_count = old.bucket_count ? 4 * old.bucket_count : 16;
    table->buckets = NEW(job, TableEntry *, bucket_count);
    table->bucket_count = bucket_count;
    for (size_t i = 0; i < old.bucket_count; i++)
        for (TableEntry *entry = old.buckets[i], *next; entry; entry = next) {
            next = entry->next;
            link_entry(table, entry);
        }
}

const void *table_get(const Table *table, const void *key, size_t key_size) {
    const TableEntry *entry = find(table, hash_of(key, key_size), key, key_size);
    return entry ? entry->value : NULL;
}

const void **table_slot(Job *job, Table *table, const void *key, size_t key_size) {
    uint64_t hash = hash_of(key, key_size);
    TableEntry *entry = find(table, hash, key, key_size);
    if (entry) return &entry->value;
    if (table->count == table->bucket_count) grow(job, table);
    entry = job_alloc(job, 1, sizeof *entry + key_size);
    entry->hash = hash;
    entry->key_size = key_size;
    if (key_size) memcpy(entry->key, key, key_size);
    link_entry(table, entry);
    table->count++;
    return &entry->value;
}
