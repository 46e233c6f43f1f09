/* A command is a job, as a run of the compiler is: it owns what the command opens, and a failure jumps out of it. */
#pragma once

#include "base/job.h"

/* Calls a function that takes a sprat_error last, and fails the job if it fails. MUST_IN names what was being done. */
#define MUST(job, function, ...) MUST_IN(job, NULL, function, __VA_ARGS__)
#define MUST_IN(job, subject, function, ...)                                        \
    do {                                                                            \
        sprat_error must_error;                                                     \
        if (function(__VA_ARGS__, &must_error)) fail_in(job, subject, &must_error); \
    } while (0)

_Noreturn void fail_in(Job *job, const char *subject, const sprat_error *err);

/* Runs the body as a job of its own, whose failure ends only that. */
sprat_status attempt(void (*body)(Job *job, void *context), void *context, sprat_error *err);

/* Returns what an allocation outside any job returned, or else ends the program with a message. */
__attribute__((returns_nonnull)) void *or_exit(void *memory);
