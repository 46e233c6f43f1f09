/* Reading what the caller set in a sprat_options, which may be NULL everywhere. */
#pragma once

#include "base/file.h"
#include "device/device.h"
#include "sprat/compiler.h"

enum { DEFAULT_SPIN_US = 200, DEFAULT_MAPPED_BYTES = 1 << 20 };

/* name, key, kind of value, whether it may be repeated. Keys with spaces are set by functions of their own. */
#define OPTIONS(X)                                                  \
    X(DEVICE, "device", VALUE_DEVICE, true)                         \
    X(CL_CONTEXT, "cl_context", VALUE_POINTER, false)               \
    X(PRIORITY, "priority", VALUE_PRIORITY, false)                  \
    X(STATISTICS, "statistics", VALUE_FLAG, false)                  \
    X(MMAP, "mmap", VALUE_FLAG, false)                              \
    X(THREADS, "threads", VALUE_COUNT, false)                       \
    X(PINNED_CPUS, "pin", VALUE_CPUS, false)                        \
    X(SPIN_US, "spin_us", VALUE_COUNT, false)                       \
    X(WAIT, "wait", VALUE_WAIT, false)                              \
    X(MAPPED_BYTES, "mapped_bytes", VALUE_COUNT, false)             \
    X(EXCLUSIVE, "exclusive", VALUE_FLAG, false)                    \
    X(STREAM, "stream", VALUE_POINTER, false)                       \
    X(SHAPE, "shape", VALUE_SHAPE, true)                            \
    X(DIM, "dim", VALUE_DIM, true)                                  \
    X(ROOM, "room", VALUE_COUNT, false)                             \
    X(PINNED_INPUT, "pinned input", VALUE_TENSOR, true)             \
    X(CONSTANT, "constant input", VALUE_TENSOR, true)               \
    X(SAMPLE, "sample input", VALUE_TENSOR, true)                   \
    X(VARIANT, "variant", VALUE_TEXT, true)                         \
    X(STATE, "state", VALUE_PAIR, true)                             \
    X(CUT, "cut", VALUE_TEXT, true)                                 \
    X(MEMORY, "memory", VALUE_BYTES, true)                          \
    X(OUTPUT, "output", VALUE_TEXT, true)                           \
    X(TRACE, "trace every node", VALUE_FLAG, false)                 \
    X(FP16, "fp16", VALUE_FLAG, false)                              \
    X(WEIGHTS, "weights", VALUE_BITS, false)                        \
    X(TF32, "tf32", VALUE_FLAG, false)                              \
    X(BF16, "bf16", VALUE_FLAG, false)                              \
    X(WINOGRAD, "winograd", VALUE_FLAG, false)                      \
    X(IMAGES, "images", VALUE_FLAG, false)                          \
    X(TUNE, "tune", VALUE_COUNT, false)                             \
    X(DUMP, "dump", VALUE_TEXT, false)                              \
    X(CACHE, "cache", VALUE_TEXT, false)                            \
    X(JOBS, "jobs", VALUE_COUNT, false)                             \
    X(MAX_NODES, "max_nodes", VALUE_COUNT, false)                   \
    X(MAX_TENSOR_BYTES, "max_tensor_bytes", VALUE_COUNT, false)     \
    X(MAX_CONSTANT_BYTES, "max_constant_bytes", VALUE_COUNT, false) \
    X(MAX_LOOP_TRIPS, "max_loop_trips", VALUE_COUNT, false)         \
    X(MAX_NESTING, "max_nesting", VALUE_COUNT, false)               \
    X(MAX_RANK, "max_rank", VALUE_COUNT, false)

#define OPTION_ENUM(name, ...) OPTION_##name,
typedef enum { OPTIONS(OPTION_ENUM) OPTION_COUNT } OptionKey;

typedef struct Option {
    OptionKey key;
    const char *text;              /* the value; of NAME=VALUE, and for a tensor, the name */
    const char *second;            /* the VALUE of NAME=VALUE */
    int64_t number;                /* a count, a flag or a dim's largest size */
    int64_t least[SPRAT_MAX_RANK]; /* of a dim's range, or of each of a shape's */
    void *pointer;
    sprat_tensor tensor; /* a shape, or a tensor with its own copy of the data */
    struct Option *next; /* in the order that they were set */
} Option;

struct sprat_options {
    Job *job; /* holds the list */
    Option *first;
    sprat_log_function *log;
    void *log_context;
    sprat_progress_function *progress;
    void *progress_context;
};

#define FOR_OPTIONS(option, options) \
    for (const Option *option = (options) ? (options)->first : NULL; option; option = option->next)

/* The last value of a key, or NULL. */
const Option *option_find(const sprat_options *options, OptionKey key);
int64_t option_number(const sprat_options *options, OptionKey key, int64_t fallback);
const char *option_text(const sprat_options *options, OptionKey key, const char *fallback);

static inline FileHold options_hold(const sprat_options *options) {
    return option_number(options, OPTION_MMAP, 0) ? FILE_MAPPED : FILE_COPIED;
}

/* A copy that lives in `job`, without the keys whose bits (1 << key) are in `dropped`. */
sprat_options *options_copy(Job *job, const sprat_options *options, uint64_t dropped);

/* Adds a copy of `option`. */
void options_append(sprat_options *options, const Option *option);

sprat_status options_set_tensor(sprat_options *options, OptionKey key, const char *name, const sprat_tensor *tensor,
                                sprat_error *err);

/* Overwrites the settings that the options mention. */
void options_apply(const sprat_options *options, QueueSettings *settings);

/* Only the first line of the message is logged. */
PRINTF_LIKE(2) void options_log(const sprat_options *options, const char *format, ...);
