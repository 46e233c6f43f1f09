#include "support/pool.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef SPRAT_SANITIZE
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#endif

enum { ALIGNMENT = 64 };

struct Owned {
    struct Owned *older;
    void (*release)(void *resource);
    void *resource;
};

void *or_exit(void *memory) {
    if (memory) return memory;
    fputs("sprat: out of memory\n", stderr);
    exit(EXIT_FAILURE);
}

void pool_own(Pool *pool, void (*release)(void *resource), void *resource) {
    struct Owned *owned = or_exit(malloc(sizeof *owned));
    *owned = (struct Owned){pool->newest, release, resource};
    pool->newest = owned;
}

void *pool_alloc(Pool *pool, size_t count, size_t size) {
    size_t bytes;
    bool overflows = __builtin_mul_overflow(count, size, &bytes) || __builtin_add_overflow(bytes, ALIGNMENT, &bytes);
    char *memory = or_exit(overflows ? NULL : calloc(1, bytes));
    pool_own(pool, free, memory);
    size_t skipped = -(uintptr_t)memory % ALIGNMENT;
    ASAN_POISON_MEMORY_REGION(memory + skipped + count * size, ALIGNMENT - skipped);
    return memory + skipped;
}

char *pool_format(Pool *pool, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0) text = NULL;
    va_end(arguments);
    pool_own(pool, free, or_exit(text));
    return text;
}

char *pool_string(Pool *pool, Span bytes) {
    char *text = pool_alloc(pool, bytes.size + 1, 1);
    return bytes.size ? memcpy(text, bytes.data, bytes.size) : text;
}

char *pool_read_text(Pool *pool, const char *path) {
    Span file;
    sprat_error ignored;
    if (!read_whole_file(path, &file, &ignored)) return NULL;
    char *text = pool_string(pool, file);
    free((void *)file.data);
    return text;
}

static void discard(void *draft) { draft_discard(draft); }

Draft *pool_draft(Pool *pool) {
    Draft *draft = POOL_NEW(pool, Draft, 1);
    pool_own(pool, discard, draft);
    return draft;
}

void pool_clear(Pool *pool) {
    while (pool->newest) {
        struct Owned *owned = pool->newest;
        pool->newest = owned->older;
        owned->release(owned->resource);
        free(owned);
    }
}
