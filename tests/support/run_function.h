/* Compiling a function for a device, and running it. These fail the function's job if that cannot be done. */
#pragma once

#include "graph/function.h"
#include "sprat/runtime.h"

/* It lasts as long as the job. */
sprat_session *session_for(const Function *function, const char *device);

/* One step on inputs of these shapes. An output whose shape is known beforehand gets a buffer of just that size. */
const sprat_tensor *run_session(const Function *function, sprat_session *session, const void *const *inputs,
                                const Shape *shapes);

/* One step of a function whose shapes are fixed. */
void run_function(const Function *function, const char *device, const void *const *inputs, void *const *outputs);
