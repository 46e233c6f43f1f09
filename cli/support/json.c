#include "support/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* The length of the well-formed UTF-8 sequence of two to four bytes that starts here, or 0. */
static int sequence_length(const unsigned char *text) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0xc0 || text[0] >= 0xf8) return 0;
    int length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    uint32_t code = text[0] & (0x7f >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool is_surrogate = code >= 0xd800 && code < 0xe000;
    return code >= least[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

static void write_string(FILE *stream, const char *string) {
    fputc('"', stream);
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        int length = sequence_length(c);
        if (length) {
            fwrite(c, 1, (size_t)length, stream);
            c += length - 1;
        } else if (*c >= 0x80) {
            fputs("\\ufffd", stream);
        } else if (*c == '\n') {
            fputs("\\n", stream);
        } else if (*c < ' ' || strchr("\"\\<\x7f", *c)) {
            fprintf(stream, "\\u%04x", *c);
        } else {
            fputc(*c, stream);
        }
    }
    fputc('"', stream);
}

static FILE *begin_value(Json *json, const char *key) {
    if (json->follows_value) fputs(", ", json->stream);
    json->follows_value = true;
    if (key) {
        write_string(json->stream, key);
        fputs(": ", json->stream);
    }
    return json->stream;
}

void json_open(Json *json, const char *key, char bracket) {
    fputc(bracket, begin_value(json, key));
    json->follows_value = false;
    json->depth++;
}

void json_close(Json *json, char bracket) {
    fputc(bracket, json->stream);
    json->follows_value = true;
    if (--json->depth == 0) fputc('\n', json->stream);
}

void json_string(Json *json, const char *key, const char *value) {
    FILE *stream = begin_value(json, key);
    if (value)
        write_string(stream, value);
    else
        fputs("null", stream);
}

void json_number(Json *json, const char *key, double value) {
    if (isfinite(value))
        fprintf(begin_value(json, key), "%.10g", value);
    else
        json_string(json, key, NULL);
}

void json_integer(Json *json, const char *key, int64_t value) { fprintf(begin_value(json, key), "%" PRId64, value); }

void json_bool(Json *json, const char *key, bool value) { fputs(value ? "true" : "false", begin_value(json, key)); }
