/* Writing a function as tensor code, and compiling it as an ONNX model is compiled. This is in libsprat only.
 *
 *     sprat_graph *g = sprat_graph_create();
 *     sprat_value *x = sprat_input(g, "x", SPRAT_FLOAT32, SPRAT_INTS(1, 512));
 *     sprat_dict *weights = sprat_load_safetensors(g, "head.safetensors");
 *     sprat_output(g, "y", sprat_softmax(sprat_nn_linear(weights, "fc", x, 10, true), -1));
 *     if (sprat_graph_compile(g, NULL, &model, &err)) puts(err.message);
 *     sprat_graph_free(g);
 *
 * A value is a lazy tensor: making one computes nothing. A graph owns its values and dictionaries, copies the strings
 * that it is given, and is used by one thread at a time. The first error sticks to the graph. From then on every call
 * does nothing and gives NULL, so calls nest and are checked once.
 *
 * A negative axis or index counts from the end. Operands broadcast as in NumPy, and must have one type. The types are
 * those up to SPRAT_BFLOAT16. */
#ifndef SPRAT_TENSOR_H
#define SPRAT_TENSOR_H

#include "sprat/compiler.h"
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sprat_graph sprat_graph;
typedef struct sprat_value sprat_value;
typedef struct sprat_dict sprat_dict;
typedef struct sprat_loop sprat_loop;

/* A shape, or a list of axes: SPRAT_INTS(1, 3, 224, 224). */
typedef struct {
    int count;
    int64_t at[SPRAT_MAX_RANK];
} sprat_ints;

#ifdef __cplusplus
#define SPRAT_INTS_OF(...) (sprat_ints{__VA_ARGS__})
#else
#define SPRAT_INTS_OF(...) ((sprat_ints){__VA_ARGS__})
#endif
#define SPRAT_THIRTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, m, ...) m
#define SPRAT_INTS(...) \
    SPRAT_INTS_OF(SPRAT_THIRTEENTH(__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0), {__VA_ARGS__})
#define SPRAT_SCALAR SPRAT_INTS_OF(0, {0})
#define SPRAT_ALL_AXES SPRAT_INTS_OF(0, {0})

/* ---- Graphs ---- */

/* NULL when out of memory, which the calls that follow treat as a graph with that error. */
SPRAT_API sprat_graph *sprat_graph_create(void);

/* Models keep what they need, so a graph may be freed before them. */
SPRAT_API void sprat_graph_free(sprat_graph *graph);

/* The error that has stuck, if any. The next three report it too. */
SPRAT_API sprat_status sprat_graph_check(const sprat_graph *graph, sprat_error *err);

/* As sprat_model_open, sprat_compile and sprat_export. Their failures do not stick, and the graph may grow afterwards.
 * Options that name the tensors of an ONNX model, such as "shape" and "state", are refused. */
SPRAT_API sprat_status sprat_graph_compile(sprat_graph *graph, const sprat_options *options, sprat_model **model,
                                           sprat_error *err);
SPRAT_API sprat_status sprat_graph_save(sprat_graph *graph, const char *artifact_path, const sprat_options *options,
                                        sprat_error *err);
SPRAT_API sprat_status sprat_graph_export(sprat_graph *graph, const char *folder, const char *name,
                                          const sprat_options *options, sprat_error *err);

SPRAT_API void sprat_graph_set_metadata(sprat_graph *graph, const char *key, const char *value);

/* ---- Ports and state. A model has its ports in the order of these calls. ---- */

SPRAT_API sprat_value *sprat_input(sprat_graph *graph, const char *name, sprat_dtype dtype, sprat_ints shape);
SPRAT_API void sprat_output(sprat_graph *graph, const char *name, sprat_value *x);

/* A value that stays on the device between steps. `initial` must depend on no input. Its ports are the input `name`
 * and, after the other outputs, `name`.next. */
SPRAT_API sprat_value *sprat_state(sprat_graph *graph, const char *name, sprat_value *initial);

/* Changes a state in place, and returns it. Later calls, and the next step, see x; values made earlier do not. */
SPRAT_API sprat_value *sprat_assign(sprat_value *state, sprat_value *x);

/* x, on a device such as "cuda:1", or for "auto" on the one that the graph is compiled for. Work on the result is done
 * there, and a step makes the copy. A value that depends on no input is kept by whichever devices use it. */
SPRAT_API sprat_value *sprat_to(sprat_value *x, const char *device);

/* ---- Making and describing values ---- */

/* A scalar that takes the type of the operand beside it, which must hold it unless that is a float. Alone, float32. */
SPRAT_API sprat_value *sprat_number(sprat_graph *graph, double number);

SPRAT_API sprat_value *sprat_constant(sprat_graph *graph, const sprat_tensor *tensor); /* copies from the host */
SPRAT_API sprat_value *sprat_full(sprat_graph *graph, sprat_dtype dtype, sprat_ints shape, double number);
SPRAT_API sprat_value *sprat_arange(sprat_graph *graph, int64_t count); /* int32: 0, 1, ... */

/* float32 in [0, 1), and with mean 0 and deviation 1. They are a function of the integer scalar `seed` and of an
 * element's position, on every device. For new numbers on each step, count the steps in a state. */
SPRAT_API sprat_value *sprat_random_uniform(sprat_value *seed, sprat_ints shape);
SPRAT_API sprat_value *sprat_random_normal(sprat_value *seed, sprat_ints shape);

/* Of NULL: 0, a scalar's shape, and 0. An axis that x lacks has size 0. One whose size is known only when a step runs
 * has SPRAT_VARIES, which no call accepts: use sprat_size. */
#define SPRAT_VARIES (-INT64_C(987654321987))
SPRAT_API sprat_dtype sprat_dtype_of(const sprat_value *x);
SPRAT_API sprat_ints sprat_shape_of(const sprat_value *x);
SPRAT_API int64_t sprat_size_of(const sprat_value *x, int axis);

/* The elements of a value that depends on no input. They last as long as the graph, and may be unaligned. */
SPRAT_API const void *sprat_elements_of(sprat_value *x);

/* ---- Elementwise ---- */

/* Floats become integers by truncating and saturating, and NaN becomes 0. */
SPRAT_API sprat_value *sprat_cast(sprat_value *x, sprat_dtype dtype);
SPRAT_API sprat_value *sprat_bitcast(sprat_value *x, sprat_dtype dtype);

SPRAT_API sprat_value *sprat_neg(sprat_value *x);
SPRAT_API sprat_value *sprat_abs(sprat_value *x);
SPRAT_API sprat_value *sprat_sign(sprat_value *x);
SPRAT_API sprat_value *sprat_not(sprat_value *x);
SPRAT_API sprat_value *sprat_floor(sprat_value *x);
SPRAT_API sprat_value *sprat_ceil(sprat_value *x);
SPRAT_API sprat_value *sprat_round(sprat_value *x); /* halves go to the even side */
SPRAT_API sprat_value *sprat_sqrt(sprat_value *x);
SPRAT_API sprat_value *sprat_exp(sprat_value *x);
SPRAT_API sprat_value *sprat_log(sprat_value *x);
SPRAT_API sprat_value *sprat_sin(sprat_value *x);
SPRAT_API sprat_value *sprat_cos(sprat_value *x);
SPRAT_API sprat_value *sprat_tanh(sprat_value *x);
SPRAT_API sprat_value *sprat_expm1(sprat_value *x);
SPRAT_API sprat_value *sprat_log1p(sprat_value *x);
SPRAT_API sprat_value *sprat_tan(sprat_value *x);
SPRAT_API sprat_value *sprat_asin(sprat_value *x);
SPRAT_API sprat_value *sprat_acos(sprat_value *x);
SPRAT_API sprat_value *sprat_atan(sprat_value *x);
SPRAT_API sprat_value *sprat_sinh(sprat_value *x);
SPRAT_API sprat_value *sprat_cosh(sprat_value *x);
SPRAT_API sprat_value *sprat_asinh(sprat_value *x);
SPRAT_API sprat_value *sprat_acosh(sprat_value *x);
SPRAT_API sprat_value *sprat_atanh(sprat_value *x);
SPRAT_API sprat_value *sprat_erf(sprat_value *x);
SPRAT_API sprat_value *sprat_relu(sprat_value *x);
SPRAT_API sprat_value *sprat_sigmoid(sprat_value *x);
SPRAT_API sprat_value *sprat_silu(sprat_value *x);
SPRAT_API sprat_value *sprat_softplus(sprat_value *x);
SPRAT_API sprat_value *sprat_gelu(sprat_value *x);
SPRAT_API sprat_value *sprat_gelu_tanh(sprat_value *x);
SPRAT_API sprat_value *sprat_mish(sprat_value *x);
SPRAT_API sprat_value *sprat_softsign(sprat_value *x);
SPRAT_API sprat_value *sprat_hard_swish(sprat_value *x);
SPRAT_API sprat_value *sprat_hard_sigmoid(sprat_value *x, double slope, double offset);
SPRAT_API sprat_value *sprat_elu(sprat_value *x, double alpha);
SPRAT_API sprat_value *sprat_celu(sprat_value *x, double alpha);

/* Integers wrap; their div truncates, and gives 0 for a divisor of 0. mod has the divisor's sign, and fmod the
 * dividend's. A float product may go into a sum unrounded, as a fused multiply-add; adding the number 0 to it first
 * rules that out. */
SPRAT_API sprat_value *sprat_add(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_sub(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_mul(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_div(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_mod(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_fmod(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_pow(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_minimum(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_maximum(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_and(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_or(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_xor(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_shift_left(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_shift_right(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_equal(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_less(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_less_equal(sprat_value *a, sprat_value *b);

SPRAT_API sprat_value *sprat_clamp(sprat_value *x, double low, double high);
SPRAT_API sprat_value *sprat_where(sprat_value *condition, sprat_value *if_true, sprat_value *if_false);

/* ---- Movement ---- */

SPRAT_API sprat_value *sprat_reshape(sprat_value *x, sprat_ints shape); /* one size may be -1 */
SPRAT_API sprat_value *sprat_permute(sprat_value *x, sprat_ints order);
SPRAT_API sprat_value *sprat_transpose(sprat_value *x, int axis, int other_axis);
SPRAT_API sprat_value *sprat_unsqueeze(sprat_value *x, int axis);
SPRAT_API sprat_value *sprat_expand(sprat_value *x, sprat_ints shape);
SPRAT_API sprat_value *sprat_pad(sprat_value *x, int axis, int64_t before, int64_t after, double fill);
SPRAT_API sprat_value *sprat_concat(sprat_value *const *parts, int count, int axis);

/* On one axis, a b a b and a a b b. `copies` is a number or one integer. */
SPRAT_API sprat_value *sprat_tile(sprat_value *x, int axis, sprat_value *copies);
SPRAT_API sprat_value *sprat_repeat(sprat_value *x, int axis, sprat_value *copies);

/* PyTorch's unfold: the axis counts windows, `step` apart, and a new last axis holds each one's elements. */
SPRAT_API sprat_value *sprat_unfold(sprat_value *x, int axis, int64_t size, int64_t step);

/* Between [batch, channels * factor * factor, height, width] and [batch, channels, height * factor, width * factor]. */
SPRAT_API sprat_value *sprat_pixel_shuffle(sprat_value *x, int64_t factor);
SPRAT_API sprat_value *sprat_pixel_unshuffle(sprat_value *x, int64_t factor);

/* Python's x[start:end:step] on one axis. SPRAT_END is past the last element, and -SPRAT_END before the first. */
#define SPRAT_END INT64_MAX
SPRAT_API sprat_value *sprat_slice(sprat_value *x, int axis, int64_t start, int64_t end, int64_t step);
SPRAT_API sprat_value *sprat_at(sprat_value *x, int axis, int64_t index); /* the axis goes */

/* ---- Indexing ----
 *
 * NumPy's take, and PyTorch's gather, scatter and scatter_add. An index out of range is an error if it is a constant.
 * At run time it is clamped when reading, and dropped when writing. */
SPRAT_API sprat_value *sprat_take(sprat_value *x, int axis, sprat_value *indices);
SPRAT_API sprat_value *sprat_gather(sprat_value *x, int axis, sprat_value *indices);
SPRAT_API sprat_value *sprat_scatter(sprat_value *x, int axis, sprat_value *indices, sprat_value *updates);
SPRAT_API sprat_value *sprat_scatter_add(sprat_value *x, int axis, sprat_value *indices, sprat_value *updates);

typedef enum { SPRAT_REPLACE, SPRAT_SUM, SPRAT_PRODUCT, SPRAT_MINIMUM, SPRAT_MAXIMUM } sprat_combination;
SPRAT_API sprat_value *sprat_scatter_reduce(sprat_value *x, int axis, sprat_value *indices, sprat_value *updates,
                                            sprat_combination how);

/* NumPy's x[i, j, ...], read and written. The last axis of `coordinates` holds (i, j, ...). */
SPRAT_API sprat_value *sprat_gather_nd(sprat_value *x, sprat_value *coordinates);
SPRAT_API sprat_value *sprat_scatter_nd(sprat_value *x, sprat_value *coordinates, sprat_value *updates);

/* int32 [n, rank]: the coordinates of the elements that are not 0. The data decides n. */
SPRAT_API sprat_value *sprat_nonzero(sprat_value *x);

/* ---- Sizes that vary ----
 *
 * One compilation serves every size in a range, and every operation takes such values. Where a call takes a size or a
 * position as a value, that is a number or one integer, which the data may decide. Sizes that vary and meet must be
 * equal, or the step fails; only one that is never above 1 broadcasts. */

/* The sizes that an axis can have. Axes with one name, which may be NULL, have one range and one size. */
typedef struct {
    int64_t least, most;
    const char *name;
} sprat_range;

SPRAT_API sprat_value *sprat_input_ranged(sprat_graph *graph, const char *name, sprat_dtype dtype,
                                          const sprat_range *axes, int rank);

/* `axes` has a range for each axis of `initial`, which has their least sizes. On an axis that varies, the state takes
 * the size of what is assigned to it. Joining rows to its end with sprat_concat writes only those. */
SPRAT_API sprat_value *sprat_state_ranged(sprat_graph *graph, const char *name, sprat_value *initial,
                                          const sprat_range *axes);

/* The most for each size, made from now on, that the data decides and nothing bounds. A step that needs more fails, and
 * says how much. With no room, making such a size gives SPRAT_UNPINNED. */
SPRAT_API void sprat_graph_set_room(sprat_graph *graph, int64_t room);

SPRAT_API sprat_value *sprat_size(sprat_value *x, int axis); /* an int64 scalar */

/* What is known now of one integer or bool. -SPRAT_END and SPRAT_END stand for no bound. */
SPRAT_API sprat_range sprat_range_of(sprat_value *x);

/* As the calls without "_by". A count below 0 is 0, and a slice's start or end may be NULL for none. */
SPRAT_API sprat_value *sprat_arange_by(sprat_value *count);
SPRAT_API sprat_value *sprat_reshape_by(sprat_value *x, sprat_value *const *sizes, int rank);
SPRAT_API sprat_value *sprat_expand_by(sprat_value *x, sprat_value *const *sizes, int rank);
SPRAT_API sprat_value *sprat_slice_by(sprat_value *x, int axis, sprat_value *start, sprat_value *end, int64_t step);

/* What lies past an edge: the number `fill`, the edge's element, the mirror image, or the other end. */
typedef enum { SPRAT_FILL, SPRAT_EDGE, SPRAT_REFLECT, SPRAT_WRAP } sprat_border;
SPRAT_API sprat_value *sprat_pad_by(sprat_value *x, int axis, sprat_value *before, sprat_value *after,
                                    sprat_border border, double fill);

/* What x would be after Python's x[starts[0]:ends[0], starts[1]:ends[1], ...] = part, on its first `count` axes. A
 * state that is assigned this, and whose old value nothing else reads, has only the part written. */
SPRAT_API sprat_value *sprat_with_slice(sprat_value *x, sprat_value *const *starts, sprat_value *const *ends, int count,
                                        sprat_value *part);

/* ---- Branches and loops. A condition is one bool. After an error the results are NULL. ---- */

/* Gives one list or the other, and a step works out only that one. Two partners have one type and rank. */
SPRAT_API void sprat_branch(sprat_value *condition, sprat_value *const *if_true, sprat_value *const *if_false,
                            int count, sprat_value **results);

/* Starts a loop of at most `trips` trips, and of none unless the condition holds. Either may be NULL. Values that are
 * made from its trip and from what it carries are its body, and cannot be used once it has ended. Loops nest. A state
 * cannot be assigned to inside one: carry it. */
SPRAT_API sprat_loop *sprat_loop_begin(sprat_graph *graph, sprat_value *trips, sprat_value *condition);
SPRAT_API sprat_value *sprat_loop_trip(sprat_loop *loop); /* an int64 scalar, from 0 */

/* A value that each trip hands to the next. An axis keeps its size unless `most` has a number other than 0 for it:
 * then it may change, up to so many or, for SPRAT_END, up to the graph's room. */
SPRAT_API sprat_value *sprat_loop_carry(sprat_loop *loop, sprat_value *first, sprat_ints most);

/* Takes whether to go on, or NULL, and the next of each carried value. Gives each one's last. */
SPRAT_API void sprat_loop_end(sprat_loop *loop, sprat_value *condition, sprat_value *const *nexts, int count,
                              sprat_value **results);

/* ---- Reductions. With `keep`, the axes stay with size 1. Positions are int32, and the first of equals wins. ---- */

SPRAT_API sprat_value *sprat_sum(sprat_value *x, sprat_ints axes, bool keep);
SPRAT_API sprat_value *sprat_product(sprat_value *x, sprat_ints axes, bool keep);
SPRAT_API sprat_value *sprat_mean(sprat_value *x, sprat_ints axes, bool keep);
SPRAT_API sprat_value *sprat_min(sprat_value *x, sprat_ints axes, bool keep);
SPRAT_API sprat_value *sprat_max(sprat_value *x, sprat_ints axes, bool keep);
SPRAT_API sprat_value *sprat_log_sum_exp(sprat_value *x, sprat_ints axes, bool keep);
SPRAT_API sprat_value *sprat_argmin(sprat_value *x, int axis, bool keep);
SPRAT_API sprat_value *sprat_argmax(sprat_value *x, int axis, bool keep);
SPRAT_API sprat_value *sprat_argsort(sprat_value *x, int axis, bool descending);
SPRAT_API sprat_value *sprat_top(sprat_value *x, int axis, sprat_value *count, bool largest); /* argsort's first few */
SPRAT_API sprat_value *sprat_cumsum(sprat_value *x, int axis);
SPRAT_API sprat_value *sprat_running(sprat_value *x, int axis, sprat_combination how);
SPRAT_API sprat_value *sprat_running_log_sum_exp(sprat_value *x, int axis); /* its time grows with the length squared */

/* ---- Networks, in PyTorch's layouts. A bias or a scale may be NULL. ---- */

SPRAT_API sprat_value *sprat_matmul(sprat_value *a, sprat_value *b);
SPRAT_API sprat_value *sprat_einsum(const char *equation, sprat_value *const *operands, int count);
SPRAT_API sprat_value *sprat_linear(sprat_value *x, sprat_value *weight, sprat_value *bias); /* weight is [out, in] */

/* How a window moves over [batch, channels, spatial axes...]. Each list has a number for each spatial axis, one for
 * all, or none for the default. */
typedef struct {
    sprat_ints size;     /* a convolution's default is its weights' */
    sprat_ints stride;   /* default 1 */
    sprat_ints padding;  /* default 0; may also be all the amounts before, then all those after */
    sprat_ints dilation; /* default 1 */
} sprat_window;

static inline sprat_window sprat_square(int64_t size, int64_t stride, int64_t padding) {
    sprat_window window = {{1, {size}}, {1, {stride}}, {1, {padding}}, {1, {1}}};
    return window;
}

/* `weight` is [out, in / groups, size...], and for the transpose [in, out / groups, size...]. */
SPRAT_API sprat_value *sprat_conv(sprat_value *x, sprat_value *weight, sprat_value *bias, sprat_window window,
                                  int64_t groups);
SPRAT_API sprat_value *sprat_conv_transpose(sprat_value *x, sprat_value *weight, sprat_value *bias, sprat_window window,
                                            int64_t groups);
SPRAT_API sprat_value *sprat_max_pool(sprat_value *x, sprat_window window);
SPRAT_API sprat_value *sprat_average_pool(sprat_value *x, sprat_window window, bool counts_padding);

/* Any of the pools. A maximum's position is in the flattened x. With `rounds_up`, which is PyTorch's ceil_mode, a last
 * window may hang over the end. */
typedef enum { SPRAT_POOL_MAX, SPRAT_POOL_POSITION, SPRAT_POOL_MEAN, SPRAT_POOL_PADDED_MEAN } sprat_pooling;
SPRAT_API sprat_value *sprat_pool(sprat_value *x, sprat_window window, sprat_pooling what, bool rounds_up);

SPRAT_API sprat_value *sprat_softmax(sprat_value *x, int axis);
SPRAT_API sprat_value *sprat_log_softmax(sprat_value *x, int axis);

/* Both are over the last axis. */
SPRAT_API sprat_value *sprat_layer_norm(sprat_value *x, sprat_value *scale, sprat_value *bias, double epsilon);
SPRAT_API sprat_value *sprat_rms_norm(sprat_value *x, sprat_value *scale, double epsilon);

/* Both have parameters for each channel, which is axis 1. */
SPRAT_API sprat_value *sprat_group_norm(sprat_value *x, sprat_value *scale, sprat_value *bias, int64_t groups,
                                        double epsilon);
SPRAT_API sprat_value *sprat_batch_norm(sprat_value *x, sprat_value *scale, sprat_value *bias, sprat_value *mean,
                                        sprat_value *variance, double epsilon);

/* Over [batch, heads, positions, features]; keys and values may have fewer heads. `mask` is NULL, a bool that is true
 * where a query may see a key, or a float to add to the scores. With `causal`, the last query sees every key, and each
 * one before it a key less. A `scale` of 0 means 1 / sqrt(features). */
SPRAT_API sprat_value *sprat_attention(sprat_value *queries, sprat_value *keys, sprat_value *values, sprat_value *mask,
                                       bool causal, double scale);

/* One layer of PyTorch's RNN, GRU or LSTM over x [time, batch, features]. The parameters and the first states have a
 * leading axis of one direction, or of two for both ways. The last four may be NULL. The dictionary has "output"
 * [time, batch, directions * width], the last "hidden", and an LSTM's last "memory". */
typedef enum { SPRAT_RNN_TANH, SPRAT_RNN_RELU, SPRAT_GRU, SPRAT_LSTM } sprat_cell;
SPRAT_API sprat_dict *sprat_recurrent(sprat_cell cell, sprat_value *x, sprat_value *input_weight,
                                      sprat_value *state_weight, sprat_value *input_bias, sprat_value *state_bias,
                                      sprat_value *hidden, sprat_value *memory);

/* ---- Dictionaries: the tensors of a file, or the results of a model ---- */

/* Maps the file, which must not change while the graph lives. */
SPRAT_API sprat_dict *sprat_load_safetensors(sprat_graph *graph, const char *path);

typedef struct {
    const char *name;
    sprat_value *value;
} sprat_named;

/* Makes an ONNX model part of the graph, and gives its outputs. Every input is given, and sets the model's open sizes.
 * Floats are cast to the type that the model declares. If the inputs are fixed and the graph has no room set,
 * sprat_shape_of gives an output's largest shape where the data decides its size. */
SPRAT_API sprat_dict *sprat_call_onnx(sprat_graph *graph, const char *path, const sprat_named *inputs, int count);

SPRAT_API sprat_value *sprat_get(sprat_dict *dict, const char *name);

/* The entries whose names start with a prefix and a dot, without those: sprat_scope(weights, "layer%d", 2). */
SPRAT_API __attribute__((format(printf, 2, 3))) sprat_dict *sprat_scope(sprat_dict *dict, const char *format, ...);

/* NULL past the last, and for an unknown key. */
SPRAT_API const char *sprat_dict_name(const sprat_dict *dict, int index);
SPRAT_API const char *sprat_dict_metadata_key(const sprat_dict *dict, int index);
SPRAT_API const char *sprat_dict_metadata(const sprat_dict *dict, const char *key);

/* ---- Layers ----
 *
 * Each finds its parameters under PyTorch's names, such as `name`.weight, and checks their shapes. Those of a
 * linear layer or a convolution are cast to the type of x. */
SPRAT_API sprat_value *sprat_nn_linear(sprat_dict *weights, const char *name, sprat_value *x, int64_t out_features,
                                       bool has_bias);
SPRAT_API sprat_value *sprat_nn_conv2d(sprat_dict *weights, const char *name, sprat_value *x, int64_t out_channels,
                                       sprat_window window, int64_t groups, bool has_bias);
SPRAT_API sprat_value *sprat_nn_batch_norm(sprat_dict *weights, const char *name, sprat_value *x, double epsilon);
SPRAT_API sprat_value *sprat_nn_layer_norm(sprat_dict *weights, const char *name, sprat_value *x, double epsilon);
SPRAT_API sprat_value *sprat_nn_embedding(sprat_dict *weights, const char *name, sprat_value *indices, int64_t count,
                                          int64_t features);

#ifdef __cplusplus
}
#endif

#endif
