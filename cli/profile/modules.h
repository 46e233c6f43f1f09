/* Rolling kernels up by the modules that exporters write into nodes' names, as in "/backbone/layer1/conv1/Conv". */
#pragma once

#include "support/json.h"

/* From a profile's "kernels", a list of {"name", "depth", "time_us"} in which each module is followed by its own. A
 * kernel's time is shared evenly among its nodes. */
json_t *modules_of(const json_t *kernels);
