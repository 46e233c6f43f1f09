/* When an output is right. Shapes, types, integers and booleans must match exactly; floats have a tolerance. */
#pragma once

#include "arrays/array.h"

typedef struct {
    bool by_element;  /* |got - want| <= atol + rtol |want| everywhere; or else |got - want| / |want| in 2-norm */
    bool is_spectrum; /* atol grows with the largest expected value */
    sprat_dtype computes_in; /* the model's coarsest type: float32, float16, bfloat16, or int8 if quantised */
    double tolerance;        /* in place of the one that follows from the types, unless 0 */
} Criterion;

/* An ONNX file with few weights tests operators, and is judged by element. Any other, or NULL, is a whole model. */
Criterion criterion_for_model(const sprat_outline *outline);

double criterion_tolerance(const Criterion *criterion, sprat_dtype output);

/* Gives SPRAT_MISMATCH past the tolerance. *error is the figure to which the tolerance applies. */
sprat_status tensor_compare(Job *job, const sprat_tensor *got, const sprat_tensor *want, const Criterion *criterion,
                            double *error, sprat_error *err);
