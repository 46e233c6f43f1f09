/* A job is one run of the compiler. It owns all the memory of that run, so a failure at any depth can jump straight
 * to the nearest job_try without leaking. Code that takes a Job therefore checks no results: a call that returns has
 * succeeded. A job belongs to one thread. The runtime does not use jobs; it returns statuses. */
#pragma once

#include "base/error.h"
#include <setjmp.h>

typedef struct Job Job;

/* NULL when out of memory. */
Job *job_create(void);

/* Runs the deferred calls, last first, and frees everything. Accepts NULL. */
void job_destroy(Job *job);

/* Calls body(context) and returns the status of the job_fail that ended it, if any. Calls may nest. */
sprat_status job_try(Job *job, void (*body)(void *context), void *context, sprat_error *err);

/* For a caller that does its own setjmp in place of a job_try: where failures go from now on, and the last of them. */
void job_escape_to(Job *job, jmp_buf *escape);
const sprat_error *job_error(const Job *job);

_Noreturn PRINTF_LIKE(3) void job_fail(Job *job, sprat_status status, const char *format, ...);

/* Fails with an error that a status-returning function or an inner job_try left. */
_Noreturn void job_raise(Job *job, const sprat_error *err);

/* Zeroed memory that lives as long as the job. */
__attribute__((returns_nonnull)) void *job_alloc(Job *job, size_t count, size_t size);
#define NEW(job, Type, count) ((Type *)job_alloc(job, (size_t)(count), sizeof(Type)))
__attribute__((returns_nonnull)) void *job_copy(Job *job, const void *data, size_t size);
__attribute__((returns_nonnull)) PRINTF_LIKE(2) char *job_format(Job *job, const char *format, ...);

/* Zeroed memory for a tensor, aligned to 64 bytes, which may be given back before the job ends. */
__attribute__((returns_nonnull)) void *job_borrow(Job *job, size_t size);
void job_return(Job *job, void *memory);

/* Whether one of the job's large allocations starts here. */
bool job_has_block(const Job *job, const void *memory);

/* Has job_destroy call release(resource). If this call fails, it releases the resource first. */
void job_defer(Job *job, void (*release)(void *resource), void *resource);

/* A growing array in a job's memory. Zero is the empty list. */
#define LIST(Type)    \
    struct {          \
        Type *items;  \
        int count;    \
        int capacity; \
    }
#define PUSH(job, list, ...)                                                                                    \
    do {                                                                                                        \
        __typeof__(*(list).items) pushed = __VA_ARGS__;                                                         \
        (list).items = job_grow(job, (list).items, (list).count, &(list).capacity, sizeof(__typeof__(pushed))); \
        (list).items[(list).count++] = pushed;                                                                  \
    } while (0)
__attribute__((returns_nonnull)) void *job_grow(Job *job, void *items, int count, int *capacity, size_t item_size);
