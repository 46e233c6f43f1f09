#include "base/error.h"

#include <stdio.h>
#include <string.h>

sprat_status error_vset(sprat_error *err, sprat_status status, const char *format, va_list arguments) {
    if (!err) return status;
    char message[sizeof err->message]; /* an argument may be the old message */
    vsnprintf(message, sizeof message, format, arguments);
    memcpy(err->message, message, strlen(message) + 1);
    return err->status = status;
}

sprat_status error_set(sprat_error *err, sprat_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_vset(err, status, format, arguments);
    va_end(arguments);
    return status;
}

sprat_status error_prefix(sprat_error *err, sprat_status status, const char *format, ...) {
    if (!err) return status;
    char prefix[sizeof err->message / 3]; /* a long name must not push the cause out */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    return error_set(err, status, "%s: %s", prefix, err->message);
}
