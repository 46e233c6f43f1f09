/* Values that a condition chooses between at run time. */
#pragma once

#include "onnx/call.h"

/* Gives one arm's values. */
typedef Values Arm(Call *c, bool taken, void *context);

/* Sets the call's outputs to those of the arm that the condition takes. An arm that cannot be imported becomes a check
 * that it is not taken. Results that differ in kind, type or rank stay apart, as a VALUE_EITHER. */
void import_arms(Call *c, const Node *condition, Arm *arm, void *context);

/* If an input is a VALUE_EITHER, makes the call once for each side, since their results may yet agree. */
bool call_for_either(Call *c, void (*make)(Call *c));
