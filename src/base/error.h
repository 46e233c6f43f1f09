/* Filling in a caller's sprat_error, which may be NULL. */
#pragma once

#include "base/common.h"
#include "sprat/types.h"
#include <stdarg.h>

/* Both return `status`. */
PRINTF_LIKE(3) sprat_status error_set(sprat_error *err, sprat_status status, const char *format, ...);
sprat_status error_vset(sprat_error *err, sprat_status status, const char *format, va_list arguments);

/* Puts what only this layer knows, and ": ", before the message. Returns `status`. */
PRINTF_LIKE(3) sprat_status error_prefix(sprat_error *err, sprat_status status, const char *format, ...);

static inline sprat_status out_of_memory(sprat_error *err) {
    error_set(err, SPRAT_NO_MEMORY, "out of memory");
    return SPRAT_NO_MEMORY;
}

/* Returns from the enclosing function when `call` fails. */
#define TRY(call)                                      \
    do {                                               \
        sprat_status try_status = (call);              \
        if (try_status != SPRAT_OK) return try_status; \
    } while (0)
