/* States that are named by how their ports' names begin, as in "present=past". */
#pragma once

#include "onnx/import.h"
#include "runtime/options.h"

/* A copy of the options in which each such state is replaced by the pairs of ports that it stands for. */
const sprat_options *pair_states(Job *job, const OnnxSummary *model, const sprat_options *options);
