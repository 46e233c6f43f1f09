/* A small ONNX model with external data, a size that the data decides, a branch and a loop. */
#pragma once

#include "base/job.h"

/* Writes the model and its weights into a folder, and returns the model's path. */
const char *save_onnx_sample(Job *job, const char *folder);
