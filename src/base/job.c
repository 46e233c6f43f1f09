#include "base/job.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_SIZE = 256 << 10, BLOCK_ALIGNMENT = 64 };

/* AddressSanitizer sees an overrun only if each allocation is a block of its own, and is told of the slack after it. */
#ifdef SPRAT_SANITIZE
#include <sanitizer/asan_interface.h>
enum { PACKED_BELOW = 0 };
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
enum { PACKED_BELOW = CHUNK_SIZE / 8 };
#endif

/* Sits just before the memory that it describes. */
typedef struct Block {
    struct Block *previous, *next;
    void *allocation;
} Block;

typedef struct Deferred {
    void (*release)(void *);
    void *resource;
    struct Deferred *next;
} Deferred;

struct Job {
    Block blocks; /* head of a ring */
    char *spare;
    size_t spare_size;
    Deferred *deferred;
    jmp_buf *escape;
    sprat_error error;
};

Job *job_create(void) {
    Job *job = calloc(1, sizeof *job);
    if (job) job->blocks.previous = job->blocks.next = &job->blocks;
    return job;
}

void job_destroy(Job *job) {
    if (!job) return;
    for (Deferred *d = job->deferred; d; d = d->next) d->release(d->resource);
    for (Block *block = job->blocks.next, *next; block != &job->blocks; block = next) {
        next = block->next;
        free(block->allocation);
    }
    free(job);
}

sprat_status job_try(Job *job, void (*body)(void *), void *context, sprat_error *err) {
    jmp_buf escape, *outer = job->escape;
    job->escape = &escape;
    if (setjmp(escape)) {
        job->escape = outer;
        if (err) *err = job->error;
        return job->error.status;
    }
    body(context);
    job->escape = outer;
    return SPRAT_OK;
}

void job_escape_to(Job *job, jmp_buf *escape) { job->escape = escape; }
const sprat_error *job_error(const Job *job) { return &job->error; }

void job_fail(Job *job, sprat_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_vset(&job->error, status, format, arguments);
    va_end(arguments);
    longjmp(*job->escape, 1);
}

void job_raise(Job *job, const sprat_error *err) { job_fail(job, err->status, "%s", err->message); }

static void *try_borrow(Job *job, size_t size) {
    size_t overhead = sizeof(Block) + BLOCK_ALIGNMENT;
    char *allocation = size > PTRDIFF_MAX - overhead ? NULL : calloc(1, size + overhead);
    if (!allocation) return NULL;
    char *memory = allocation + overhead - (uintptr_t)(allocation + overhead) % BLOCK_ALIGNMENT;
    Block *block = (Block *)memory - 1;
    *block = (Block){&job->blocks, job->blocks.next, allocation};
    block->next->previous = job->blocks.next = block;
    ASAN_POISON_MEMORY_REGION(memory + size, (size_t)(allocation + overhead - memory));
    return memory;
}

void *job_borrow(Job *job, size_t size) {
    void *memory = try_borrow(job, size);
    if (!memory) job_fail(job, SPRAT_NO_MEMORY, "out of memory: could not get %zu bytes", size);
    return memory;
}

void job_return(Job *job, void *memory) {
    (void)job;
    if (!memory) return;
    Block *block = (Block *)memory - 1;
    block->previous->next = block->next;
    block->next->previous = block->previous;
    free(block->allocation);
}

bool job_has_block(const Job *job, const void *memory) {
    for (const Block *block = job->blocks.next; block != &job->blocks; block = block->next)
        if (block + 1 == memory) return true;
    return false;
}

void *job_alloc(Job *job, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        job_fail(job, SPRAT_NO_MEMORY, "out of memory: could not get %zu items of %zu bytes", count, size);
    if (!PACKED_BELOW || bytes >= PACKED_BELOW) return job_borrow(job, bytes);
    bytes = (size_t)round_up(max64((int64_t)bytes, 1), 16);
    if (bytes > job->spare_size) {
        job->spare = job_borrow(job, CHUNK_SIZE);
        job->spare_size = CHUNK_SIZE;
    }
    job->spare += bytes;
    job->spare_size -= bytes;
    return job->spare - bytes;
}

void *job_copy(Job *job, const void *data, size_t size) {
    void *copy = job_alloc(job, size, 1);
    return size ? memcpy(copy, data, size) : copy;
}

char *job_format(Job *job, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)max64(vsnprintf(NULL, 0, format, arguments), 0) + 1;
    va_end(arguments);
    char *text = job_alloc(job, size, 1);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void job_defer(Job *job, void (*release)(void *), void *resource) {
    Deferred *deferred = try_borrow(job, sizeof *deferred);
    if (!deferred) {
        release(resource);
        job_fail(job, SPRAT_NO_MEMORY, "out of memory");
    }
    *deferred = (Deferred){release, resource, job->deferred};
    job->deferred = deferred;
}

void *job_grow(Job *job, void *items, int count, int *capacity, size_t item_size) {
    if (count < *capacity) return items;
    if (count > INT_MAX / 2) job_fail(job, SPRAT_LIMIT, "a list has more than %d items", INT_MAX / 2);
    int larger = count < 2 ? 4 : 2 * count;
    void *grown = job_alloc(job, (size_t)larger, item_size);
    if (count) memcpy(grown, items, (size_t)count * item_size);
    *capacity = larger;
    return grown;
}
