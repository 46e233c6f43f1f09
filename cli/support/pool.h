/* A pool owns what one command, or one case of it, allocates and opens. Zero is the empty pool.
 * Running out of memory here ends the program with a message, so callers check no results. */
#pragma once

#include "support/files.h"

typedef struct {
    struct Owned *newest;
} Pool;

/* Returns what an allocation returned, unless that is NULL. */
__attribute__((returns_nonnull)) void *or_exit(void *memory);

/* Zeroed, and aligned to 64 bytes. */
__attribute__((returns_nonnull)) void *pool_alloc(Pool *pool, size_t count, size_t size);
#define POOL_NEW(pool, Type, count) ((Type *)pool_alloc(pool, (size_t)(count), sizeof(Type)))
__attribute__((returns_nonnull)) FORMATTED(2) char *pool_format(Pool *pool, const char *format, ...);

/* The bytes, and a NUL. */
char *pool_string(Pool *pool, Span bytes);

/* A file as a string, or NULL if it cannot be read. */
char *pool_read_text(Pool *pool, const char *path);

/* A draft to be opened, which pool_clear discards unless it was published. */
Draft *pool_draft(Pool *pool);

/* Has pool_clear call release(resource). */
void pool_own(Pool *pool, void (*release)(void *resource), void *resource);

/* Releases everything, newest first. */
void pool_clear(Pool *pool);
