/* What the program adds to Jansson. */
#pragma once

#include <jansson.h>

/* Names come from files, so bytes that are no UTF-8 become U+FFFD. NULL, NaN and the infinities become null. */
json_t *json_text(const char *text);
json_t *json_figure(double value);

static inline const char *text_in(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}
static inline double number_in(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

/* Writes a line that is also safe within an HTML <script>, and gives the value up. */
void json_print(FILE *stream, json_t *value);
