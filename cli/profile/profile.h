/* A profile is the object that `--json` prints. These add to it, and write it in its other forms. */
#pragma once

#include "support/failure.h"
#include "support/json.h"

/* Rolls "kernels" up by the modules in their nodes' names, such as "/backbone/layer1/conv1/Conv": a list of {"name",
 * "depth", "time_us"} in which each module is followed by its own. A kernel's time is shared evenly among its nodes. */
json_t *modules_of(const json_t *kernels);

/* Gives each of "kernels" its "source", if a dumped file at or under the path has it. */
void find_sources(Job *job, const char *path, const json_t *kernels);

void report_write_table(FILE *stream, json_t *profile);
void report_write_trace(FILE *stream, json_t *profile);
void report_write_html(FILE *stream, json_t *profile);
