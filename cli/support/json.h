/* Writes JSON to a stream as it goes. Start with (Json){.stream = stream}. `key` is NULL except within an object.
 * The text is always valid UTF-8, and safe within an HTML <script>, whatever bytes the strings hold. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
    FILE *stream;
    int depth;
    bool follows_value;
} Json;

/* `bracket` is one of {[ to open, and of ]} to close. */
void json_open(Json *json, const char *key, char bracket);
void json_close(Json *json, char bracket);

/* NULL, NaN and the infinities are written as null. */
void json_string(Json *json, const char *key, const char *value);
void json_number(Json *json, const char *key, double value);
void json_integer(Json *json, const char *key, int64_t value);
void json_bool(Json *json, const char *key, bool value);
