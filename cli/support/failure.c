#include "support/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void failure_set(sprat_error *err, sprat_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    err->status = status;
}

void failure_prefix(sprat_error *err, const char *format, ...) {
    char prefix[sizeof err->message], cause[sizeof err->message];
    memcpy(cause, err->message, sizeof cause);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    failure_set(err, err->status, "%s: %s", prefix, cause);
}
