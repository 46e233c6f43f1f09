/* What the program adds to Jansson. */
#pragma once

#include <jansson.h>

/* Names come from files, so bytes that are no UTF-8 become U+FFFD. NULL, NaN and the infinities become null. */
json_t *json_text(const char *text);
json_t *json_figure(double value);

/* Writes a line that is also safe within an HTML <script>, and gives the value up. */
void json_print(FILE *stream, json_t *value);
