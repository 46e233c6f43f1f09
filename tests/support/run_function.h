/* Compiling a function for a device, and running one step of it. */
#pragma once

#include "graph/function.h"

/* Fails the function's job if that cannot be done. */
void run_function(const Function *function, const char *device, const void *const *inputs, void *const *outputs);
