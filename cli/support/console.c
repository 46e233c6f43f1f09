#include "support/console.h"

#include <stdarg.h>
#include <string.h>
#include <unistd.h>

enum { BAR_WIDTH = 30, REDRAW_MICROSECONDS = 50000 };

static struct {
    char stage[64];
    double drawn_at;
    bool is_drawn;
} bar;

void print_clean(FILE *stream, const char *text, int width) {
    size_t length = strlen(text), shown = width > 0 && length > (size_t)width ? (size_t)width - 3 : length;
    while (shown > 0 && (text[shown] & 0xc0) == 0x80) shown--; /* keep whole characters */
    for (size_t i = 0; i < shown; i++) fputc((unsigned char)text[i] < ' ' || text[i] == 0x7f ? '?' : text[i], stream);
    if (shown < length) fputs("...", stream);
}

void notice(const char *format, ...) {
    char text[2048], *rest = text;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    progress_clear();
    fflush(stdout);
    fputs("sprat: ", stderr);
    while (rest) {
        print_clean(stderr, strsep(&rest, "\n"), 0);
        fputc('\n', stderr);
    }
}

void progress_show(const char *stage, int64_t done, int64_t total, bool is_logged) {
    bool is_new = strncmp(stage, bar.stage, sizeof bar.stage - 1) != 0;
    snprintf(bar.stage, sizeof bar.stage, "%s", stage);
    if (!isatty(STDERR_FILENO)) {
        if (is_new && is_logged) fprintf(stderr, "%s\n", stage);
        return;
    }
    if (!is_new && done < total && now_microseconds() - bar.drawn_at < REDRAW_MICROSECONDS) return;
    bar.drawn_at = now_microseconds();
    bar.is_drawn = true;
    fprintf(stderr, "\r\033[K%s", stage);
    if (total > 0) {
        fputs(" [", stderr);
        for (int i = 0; i < BAR_WIDTH; i++) fputc(i * total < done * BAR_WIDTH ? '#' : ' ', stderr);
        fprintf(stderr, "] %d%%", (int)(100 * done / total));
    }
    fflush(stderr);
}

void progress_clear(void) {
    if (bar.is_drawn) fputs("\r\033[K", stderr);
    fflush(stderr);
    bar.is_drawn = false;
}

static Quantity scaled(double value, const char *const units[], int count) {
    int unit = 0;
    for (; value >= 999.5 && unit < count - 1; unit++) value /= 1000;
    Quantity quantity;
    snprintf(quantity.text, sizeof quantity.text, value < 999.5 ? "%.3g %s" : "%.0f %s", value, units[unit]);
    return quantity;
}

Quantity bytes_text(double bytes) { return scaled(bytes, (const char *const[]){"B", "KB", "MB", "GB"}, 4); }

Quantity time_text(double microseconds) { return scaled(microseconds, (const char *const[]){"us", "ms", "s"}, 3); }
