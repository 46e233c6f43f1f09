/* What is said to the person at the terminal. */
#pragma once

#include "base/clock.h"
#include "base/common.h"
#include <stdio.h>

/* Writes text with its control characters as '?', since names come from files. At most `width` bytes, unless 0. */
void print_clean(FILE *stream, const char *text, int width);

/* One line on stderr, after "sprat: ". */
PRINTF_LIKE(1) void notice(const char *format, ...);

/* On a terminal, a bar that is drawn over the last one. Elsewhere, a line for each new stage if `is_logged`. */
void progress_show(const char *stage, int64_t done, int64_t total, bool is_logged);
void progress_clear(void);

/* Use as bytes_text(n).text within one expression. */
typedef struct {
    char text[24];
} Quantity;
Quantity bytes_text(double bytes);
Quantity time_text(double microseconds);

static inline double now_microseconds(void) { return (double)now_ns() / 1e3; }
