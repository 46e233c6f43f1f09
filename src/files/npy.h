/* NumPy's .npy files. The reader allocates no more than the file can fill. */
#pragma once

#include "artifact/plan.h"
#include "base/job.h"
#include "sprat/files.h"

typedef struct {
    sprat_tensor_function *visit;
    void *context;
} TensorVisitor;

void npy_read(Job *job, Bytes file, TensorVisitor visitor);
