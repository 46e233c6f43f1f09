/* Fits a function whose sizes and control flow vary to what the scheduler takes: tensors of fixed, largest shapes that
 * say which of their elements are live, and a script around them. */
#pragma once

#include "artifact/artifact.h"
#include "graph/function.h"
#include "graph/script.h"

typedef struct Fitting {
    Script script;
    Steering steering;
    Executable interface; /* only its ports and states */
} Fitting;

/* The result is kept with the function, and its nodes join the function's graph. */
const Fitting *function_fit(const Function *function);

/* The ports for running the function in the evaluator, with no script. Formula 0 is the step's number, and the report
 * is one check, for room. */
const Fitting *function_describe(const Function *function);
