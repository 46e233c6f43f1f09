/* A hash table from byte strings to pointers, in a job's memory. Zero is the empty table. */
#pragma once

#include "base/job.h"

typedef struct {
    struct TableEntry **buckets;
    size_t count, bucket_count;
} Table;

/* The value stored under a key, or NULL. */
const void *table_get(const Table *table, const void *key, size_t key_size);

/* The place of a key's value, which starts as NULL and never moves. The key is copied. */
const void **table_slot(Job *job, Table *table, const void *key, size_t key_size);
