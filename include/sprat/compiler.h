/* Compiling ONNX models, and checking the results. This is in libsprat only.
 *
 * More keys for sprat_options_set. Those marked + may be repeated.
 *
 *   device +    as in runtime.h; each is a target of the artifact. Also "ref", the evaluator, which cannot be saved.
 *               A target such as "cuda:sm_90" or "cpu:aarch64" needs no such device here.
 *   shape +     "image=1x3x224x224" pins an input's shape; "rate=" is a scalar. Any size may be a range, as in
 *               "image=1x3x32..960x32..960", and one plan then takes every size in it.
 *   dim +       "batch=1" pins every size of that name, and "sequence=1..512" gives them a range
 *   room        the most that a size can be if data decides it and nothing bounds it. A step that needs more fails
 *               with SPRAT_LIMIT, unless the model was opened from ONNX, and so can grow.
 *   variant +   "" starts another set of pins (shapes, dims and constants), compiled into the same artifact. Pins
 *               given before the first "variant" belong to every set.
 *   state +     "OUTPUT=INPUT" feeds an output to an input of the next step, on the device. If neither is a port's
 *               whole name, as in "present=past", it pairs all the ports whose names begin so and end alike.
 *   output +    the name of an inner tensor, to add to the outputs
 *   cut +       for a device such as "cuda+cpu": the last tensor of each device's part of the model, but the last's
 *   memory +    with no cut: the bytes of weights and states that each device in turn is filled with, such as "6G"
 *               (default: three quarters of its memory)
 *   fp16        flag: float32 convolutions and matrix products, with their weights, become float16
 *   weights     "int8" or "int4": large float matrices that are multiplied by or gathered from are quantised
 *   tf32        flag: float32 contractions may round their operands to TF32
 *   bf16        flag: on a CPU with AMX, they may round them to bfloat16
 *   winograd    flag, on by default: the CPU may use Winograd for 3x3 convolutions; off makes artifacts smaller
 *   images      flag: OpenCL keeps tensors in images where it can
 *   tune        seconds to spend timing candidate kernels (default 0)
 *   dump        a folder for the IR and the generated source
 *   cache       the folder for compiled kernels, or "" for none (default $XDG_CACHE_HOME/sprat)
 *   jobs        how many compilers run at once (default: the usable cores)
 *   max_nodes, max_tensor_bytes, max_constant_bytes, max_loop_trips, max_nesting, max_rank
 *               limits, past which a model is refused with SPRAT_LIMIT */
#ifndef SPRAT_COMPILER_H
#define SPRAT_COMPILER_H

#include "sprat/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Pins an input's shape to this tensor's. If a shape or control flow depends on the input's value, that is pinned too,
 * and is checked on each step. The elements of a sequence are the inputs "name.0", "name.1" and so on. An input
 * that has an initializer becomes a port if it is pinned. */
SPRAT_API sprat_status sprat_options_pin(sprat_options *options, const char *input, const sprat_tensor *value,
                                         sprat_error *err);

/* Replaces an input, which is then no port, or an initializer. Both functions copy `value` from host memory. */
SPRAT_API sprat_status sprat_options_set_constant(sprat_options *options, const char *input, const sprat_tensor *value,
                                                  sprat_error *err);

/* Is told of each stage, and of the `done` parts of its `total` (0 if not known). Calls never overlap, but may come
 * from any thread. `context` must outlive the models. */
typedef void sprat_progress_function(void *context, const char *stage, int done, int total);
SPRAT_API void sprat_options_set_progress(sprat_options *options, sprat_progress_function *progress, void *context);

/* Writes an artifact. The file appears whole or not at all. A size that is not pinned gives SPRAT_UNPINNED. */
SPRAT_API sprat_status sprat_compile(const char *onnx_path, const char *artifact_path, const sprat_options *options,
                                     sprat_error *err);

/* Writes C source that runs the model on a CPU without sprat: `name`.h, the step, the kernels, the weights, and an
 * example main.c. `name` starts its identifiers, and NULL means "model". Unless "device" names a target, the source
 * is for every CPU of this machine's kind. */
SPRAT_API sprat_status sprat_export(const char *onnx_path, const char *folder, const char *name,
                                    const sprat_options *options, sprat_error *err);

/* Opens an artifact as sprat_model_load does, or compiles an ONNX file; the contents tell which. If the ONNX model's
 * shapes depend on inputs that were not pinned, it starts with no plans: sessions compile one for their first
 * shapes, and then for ranges as sizes move. Under device "none", an ONNX file is only read,
 * and its ports are as it declares them. */
SPRAT_API sprat_status sprat_model_open(const char *path, const sprat_options *options, sprat_model **model,
                                        sprat_error *err);

/* The same from memory, which must outlive the model and its sessions. ONNX external data is refused. */
SPRAT_API sprat_status sprat_model_open_memory(const void *data, size_t size, const sprat_options *options,
                                               sprat_model **model, sprat_error *err);

/* Writes all of the model's plans as an artifact. The file appears whole or not at all. */
SPRAT_API sprat_status sprat_model_save(const sprat_model *model, const char *path, sprat_error *err);

/* Gives sprat_verify a value for an input, which it uses in the variants of that shape. It is copied from host memory.
 */
SPRAT_API sprat_status sprat_options_set_sample(sprat_options *options, const char *input, const sprat_tensor *value,
                                                sprat_error *err);

/* Runs every variant of `model` on the samples, and else on seeded random inputs, beside the evaluator on the ONNX file
 * that it was compiled from with these options. *error, unless NULL, gets the worst |got - want| / |want| of an output,
 * in the 2-norm. Past `tolerance` the result is SPRAT_MISMATCH. A tolerance of 0 means 1e-4, or 5e-3 if the model
 * computes in float16, or 5e-2 if in bfloat16 or quantised. The evaluator ignores "fp16", so the error includes that
 * narrowing. Where near ties of a comparison, a rounding or a sort fell otherwise, the values before them are judged
 * instead. That is logged, and so is an output that was empty. Ranges are tried at a few small sizes. If a plan
 * refuses all its inputs, as it may when their values decide sizes, that is logged and *error is NaN.
 *
 * Under "weights" the model is judged beside the evaluator with the same codes. *error includes the quantising, which
 * fails the model only if a tolerance is given. */
SPRAT_API sprat_status sprat_verify(sprat_model *model, const char *onnx_path, const sprat_options *options,
                                    double tolerance, double *error, sprat_error *err);

/* Finds the first ONNX node at which the device in `options` departs from the evaluator by more than `tolerance` (as
 * above), or gives NaN from numbers. The result is then SPRAT_MISMATCH, with a message that names the node. `inputs`
 * are in host memory, in the model's order. */
SPRAT_API sprat_status sprat_trace(const char *onnx_path, const sprat_options *options, const sprat_tensor *inputs,
                                   int input_count, double tolerance, sprat_error *err);

#ifdef __cplusplus
}
#endif

#endif
