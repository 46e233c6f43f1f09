/* Finding each kernel's text in the source that the compiler dumped. */
#pragma once

#include "support/failure.h"
#include "support/json.h"

/* Gives each of a profile's "kernels" its "source", if a file at or under the path has it. */
void find_sources(Job *job, const char *path, const json_t *kernels);
