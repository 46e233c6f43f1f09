/* Gradients, for the tensor API. They are values like any other, so a training step compiles to one plan, and its
 * artifact goes on learning with libsprat-rt alone.
 *
 *     sprat_value *w = sprat_parameter(g, "w", sprat_full(g, SPRAT_FLOAT32, SPRAT_INTS(3), 0)), *slope;
 *     sprat_value *miss = sprat_sub(sprat_matmul(x, w), wanted);
 *     sprat_gradient(sprat_mean(sprat_mul(miss, miss), SPRAT_ALL_AXES, false), &w, 1, &slope);
 *     sprat_assign(w, sprat_sub(w, sprat_mul(slope, sprat_number(g, 0.1)))); */
#ifndef SPRAT_TRAINING_H
#define SPRAT_TRAINING_H

#include "sprat/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* x, which is a float, as a value that has a gradient. Only what is made from this value counts towards that. */
SPRAT_API sprat_value *sprat_variable(sprat_value *x);

/* A state that is a variable, and is a new one after each sprat_assign. */
SPRAT_API sprat_value *sprat_parameter(sprat_graph *graph, const char *name, sprat_value *initial);

/* How the sum of `loss` changes with each element of each variable. One that it is not made from gets zeros. At a kink
 * or a tie the answer is PyTorch's. An operation on the way that has no gradient is an error that names it, and the
 * gradients are then NULL. */
SPRAT_API void sprat_gradient(sprat_value *loss, sprat_value *const *variables, int count, sprat_value **gradients);

/* x, through which no gradient passes; and x, whose gradient goes to `stand_in`, of its type and shape, instead. */
SPRAT_API sprat_value *sprat_detach(sprat_value *x);
SPRAT_API sprat_value *sprat_with_gradient_of(sprat_value *x, sprat_value *stand_in);

/* (x - mean) / sqrt(variance + epsilon) over these axes, as batch norm does while it is trained. */
SPRAT_API sprat_value *sprat_standardise(sprat_value *x, sprat_ints axes, double epsilon);

/* An ONNX model's float initializers, but for scalars, running statistics and operators' settings. sprat_call_onnx
 * takes values under these names, such as parameters that start from them, in their place. */
SPRAT_API sprat_dict *sprat_load_onnx_weights(sprat_graph *graph, const char *path);

#ifdef __cplusplus
}
#endif

#endif
