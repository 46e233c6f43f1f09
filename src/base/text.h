/* A growing string in a job's memory. Start with (Text){.job = job}. */
#pragma once

#include "base/job.h"

typedef struct {
    Job *job;
    char *data;
    size_t size, capacity;
} Text;

void text_append(Text *text, const char *string);
PRINTF_LIKE(2) void text_printf(Text *text, const char *format, ...);
void text_vprintf(Text *text, const char *format, va_list arguments);
static inline const char *text_string(const Text *text) { return text->data ? text->data : ""; }
