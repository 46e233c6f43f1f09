/* A GPU's grids and tiles are fixed at a plan's largest sizes, and no one choice suits 16 rows and 4,096. So a function
 * with wide ranges is compiled for a few narrower ones too, and a step takes the first plan that fits. */
#pragma once

#include "compile/build.h"

/* The function for each range, narrowest first and itself last. */
Variants nested_ranges(const Function *function, const char *target);
