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

/* Returns from the enclosing function when `call` fails. */
#define TRY(call)                                      \
    do {                                               \
        sprat_status try_status = (call);              \
        if (try_status != SPRAT_OK) return try_status; \
    } while (0)
