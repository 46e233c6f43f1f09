/* Reading JSON as it goes by, with exact integers, so that libsprat needs no JSON library. */
#pragma once

#include "base/job.h"

typedef struct {
    Job *job;
    const char *start, *at, *end; /* messages count bytes from `start` */
    const char *subject;          /* what a message about bad text starts with */
} JsonReader;

/* The next character that is not a space; 0 at the end. */
char json_peek(JsonReader *json);

/* Whether item `index` of a list follows. `brackets` is "[]" or "{}". */
bool json_has_item(JsonReader *json, const char *brackets, int64_t index);

/* A C string cannot hold \u0000, so that becomes U+FFFD. */
const char *json_read_string(JsonReader *json);
const char *json_read_key(JsonReader *json);

/* A whole number that is not negative. */
int64_t json_read_count(JsonReader *json);

/* Passes over `word`, such as "null", if it is next. */
bool json_accept(JsonReader *json, const char *word);

/* Passes over any value. */
void json_skip(JsonReader *json);

/* Only spaces may be left. */
void json_finish(JsonReader *json);
