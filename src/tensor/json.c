#include "tensor/json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEEPEST_VALUE = 128,
    HIGH_SURROGATE = 0xd800,
    LOW_SURROGATE = 0xdc00,
    REPLACEMENT = 0xfffd,
    LAST_CODE = 0x10ffff
};

static _Noreturn void unexpected(const JsonReader *json, const char *wanted) {
    job_fail(json->job, SPRAT_DAMAGED, "%s has a damaged header: %s was expected at byte %td", json->subject, wanted,
             json->at - json->start);
}

static bool next_is_among(const JsonReader *json, const char *characters) {
    return json->at < json->end && *json->at && strchr(characters, *json->at);
}

static bool take_among(JsonReader *json, const char *characters) {
    if (!next_is_among(json, characters)) return false;
    json->at++;
    return true;
}

char json_peek(JsonReader *json) {
    while (take_among(json, " \n\r\t")) continue;
    return json->at < json->end ? *json->at : 0;
}

bool json_accept(JsonReader *json, const char *word) {
    json_peek(json);
    size_t length = strlen(word);
    if ((size_t)(json->end - json->at) < length || memcmp(json->at, word, length) != 0) return false;
    json->at += length;
    return true;
}

static void expect(JsonReader *json, char c) {
    if (json_peek(json) != c) unexpected(json, job_format(json->job, "'%c'", c));
    json->at++;
}

bool json_has_item(JsonReader *json, const char *brackets, int64_t index) {
    if (index == 0) expect(json, brackets[0]);
    if (json_accept(json, brackets + 1)) return false;
    if (index > 0) expect(json, ',');
    return true;
}

void json_finish(JsonReader *json) {
    json_peek(json);
    if (json->at < json->end) unexpected(json, "its end");
}

/* ---- Strings ---- */

static bool is_surrogate(uint32_t code) { return code >> 11 == HIGH_SURROGATE >> 11; }
static int continuation_bytes(uint32_t code) { return (code >= 0x80) + (code >= 0x800) + (code >= 0x10000); }

/* After a backslash. */
static uint32_t read_code_unit(JsonReader *json) {
    char digits[5] = {0};
    if (json->end - json->at >= 5 && *json->at == 'u') memcpy(digits, json->at + 1, 4);
    if (strspn(digits, "0123456789abcdefABCDEF") != 4) unexpected(json, "an escape");
    json->at += 5;
    return (uint32_t)strtoul(digits, NULL, 16);
}

static uint32_t read_escape(JsonReader *json) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (take_among(json, letters)) return (uint32_t)meanings[strchr(letters, json->at[-1]) - letters];
    uint32_t code = read_code_unit(json);
    if (code >> 10 == HIGH_SURROGATE >> 10 && take_among(json, "\\")) {
        uint32_t low = read_code_unit(json);
        if (low >> 10 == LOW_SURROGATE >> 10) return 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    }
    if (is_surrogate(code)) unexpected(json, "a character");
    return code ? code : REPLACEMENT;
}

/* The string's closing quote stops a sequence that is cut short. */
static uint32_t read_utf8(JsonReader *json) {
    uint32_t first = (uint8_t)*json->at++;
    if (first < ' ') unexpected(json, "a character");
    if (first < 0x80) return first;
    int more = (first >= 0xc0) + (first >= 0xe0) + (first >= 0xf0), left = more;
    uint32_t code = first & 0x7fU >> more;
    for (; left && (*json->at & 0xc0) == 0x80; left--) code = code << 6 | (*json->at++ & 0x3f);
    if (!more || left || more != continuation_bytes(code) || code > LAST_CODE || is_surrogate(code))
        unexpected(json, "UTF-8");
    return code;
}

static char *put_utf8(char *out, uint32_t code) {
    int more = continuation_bytes(code);
    *out++ = (char)((more ? 0xff80U >> more : 0) | code >> 6 * more);
    while (more--) *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return out;
}

const char *json_read_string(JsonReader *json) {
    expect(json, '"');
    ptrdiff_t length = 0, left = json->end - json->at;
    while (length < left && json->at[length] != '"') length += json->at[length] == '\\' ? 2 : 1;
    if (length >= left) unexpected(json, "a string that ends");
    const char *last = json->at + length;
    char *string = NEW(json->job, char, length + 1), *out = string; /* no escape is shorter than what it means */
    while (json->at < last) out = put_utf8(out, take_among(json, "\\") ? read_escape(json) : read_utf8(json));
    expect(json, '"');
    return string;
}

const char *json_read_key(JsonReader *json) {
    const char *key = json_read_string(json);
    expect(json, ':');
    return key;
}

/* ---- Numbers, and values that mean nothing to the caller ---- */

static const char decimal_digits[] = "0123456789";

int64_t json_read_count(JsonReader *json) {
    if (!isdigit((unsigned char)json_peek(json))) unexpected(json, "a number that is not negative");
    if (take_among(json, "0")) return 0; /* no digit may follow it */
    int64_t count = 0;
    for (; next_is_among(json, decimal_digits); json->at++)
        if (__builtin_mul_overflow(count, 10, &count) || __builtin_add_overflow(count, *json->at - '0', &count))
            unexpected(json, "a smaller number");
    return count;
}

static void skip_digits(JsonReader *json) {
    if (!next_is_among(json, decimal_digits)) unexpected(json, "a value");
    while (take_among(json, decimal_digits)) continue;
}

static void skip_number(JsonReader *json) {
    take_among(json, "-");
    if (!take_among(json, "0")) skip_digits(json);
    if (take_among(json, ".")) skip_digits(json);
    if (!take_among(json, "eE")) return;
    take_among(json, "+-");
    skip_digits(json);
}

static void skip_value(JsonReader *json, int depth) {
    if (depth > DEEPEST_VALUE) unexpected(json, "less nesting");
    char first = json_peek(json);
    if (first == '[' || first == '{') {
        for (int64_t i = 0; json_has_item(json, first == '[' ? "[]" : "{}", i); i++) {
            if (first == '{') json_read_key(json);
            skip_value(json, depth + 1);
        }
    } else if (first == '"') {
        json_read_string(json);
    } else if (!json_accept(json, "null") && !json_accept(json, "true") && !json_accept(json, "false")) {
        skip_number(json);
    }
}

void json_skip(JsonReader *json) { skip_value(json, 0); }
