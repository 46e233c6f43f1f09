#include "base/text.h"

#include <stdio.h>
#include <string.h>

static void reserve(Text *text, size_t extra) {
    if (text->size + extra < text->capacity) return;
    size_t capacity = 2 * (text->size + extra) + 64;
    char *data = job_alloc(text->job, capacity, 1);
    if (text->size) memcpy(data, text->data, text->size);
    text->data = data;
    text->capacity = capacity;
}

void text_append(Text *text, const char *string) {
    size_t length = strlen(string);
    reserve(text, length);
    memcpy(text->data + text->size, string, length + 1);
    text->size += length;
}

void text_vprintf(Text *text, const char *format, va_list arguments) {
    va_list copy;
    va_copy(copy, arguments);
    size_t length = (size_t)max64(vsnprintf(NULL, 0, format, copy), 0);
    va_end(copy);
    reserve(text, length);
    vsnprintf(text->data + text->size, length + 1, format, arguments);
    text->size += length;
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(text, format, arguments);
    va_end(arguments);
}
