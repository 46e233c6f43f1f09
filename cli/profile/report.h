/* The forms in which a profile is written. A profile is the object that `--json` prints. */
#pragma once

#include "support/json.h"

void report_write_table(FILE *stream, json_t *profile);
void report_write_trace(FILE *stream, json_t *profile);
void report_write_html(FILE *stream, json_t *profile);
