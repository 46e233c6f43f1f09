/* A function as C source that builds without sprat. */
#pragma once

#include "compile/build.h"

/* Writes the files that sprat_export describes. It runs inside the function's job. */
void function_export(const Function *function, const sprat_options *options, const char *folder, const char *name);
