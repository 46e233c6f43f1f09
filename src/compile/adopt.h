/* Moving what the compiler has made into a model, which holds each distinct weight once. */
#pragma once

#include "graph/function.h"
#include "runtime/model.h"

typedef struct {
    const Executable *executables;
    int count;

    /* The graph whose job is about to end, or NULL. Its folded weights are given back one by one as they are copied. */
    const Graph *spent;
    bool keeps_files; /* that graph's, so a large table that is only gathered from can stay there */
} Adoption;

/* Runs inside the model's job. Each plan gets a job of its own, and is not listed or ready yet. */
ModelPlan **model_adopt(sprat_model *model, Adoption adoption);
