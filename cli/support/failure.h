/* Reporting a failure in a sprat_error, as the library does. */
#pragma once

#include "sprat/types.h"
#include <stdbool.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define FORMATTED(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

FORMATTED(3) void failure_set(sprat_error *err, sprat_status status, const char *format, ...);

/* Puts text and ": " before the message. */
FORMATTED(2) void failure_prefix(sprat_error *err, const char *format, ...);

/* Both are false, the result of a function that failed. As macros, they let the static analyser see that. */
#define FAIL(...) (failure_set(__VA_ARGS__), false)
#define FAIL_IN(...) (failure_prefix(__VA_ARGS__), false)
