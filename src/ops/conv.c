/* Convolutions of any rank, forward and transposed, as the two-dimensional channels-last primitive. */
#include "ops/arithmetic.h"
#include "ops/shaping.h"
#include "ops/window.h"

#include <inttypes.h>

static const Node *channels_last(Graph *g, const Node *x) { return ops_move_axis(g, x, 1, x->shape.rank - 1); }

/* x is [batch, spatial..., channels], and w is [groups, taps..., in, out]. Negative padding crops. */
static const Node *convolve(Graph *g, const Node *x, const Node *w, Sliding sliding);

static const Node *convolve_plane(Graph *g, const Node *x, const Node *w, const Slide *axes) {
    Window window = {0};
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    for (int i = 0; i < 2; i++) {
        Slide s = axes[i];
        window.stride[i] = s.stride;
        window.dilation[i] = s.dilation;
        if (!size_varies(s.before) && !size_varies(s.after)) {
            window.pad_before[i] = max64(s.before, 0);
            window.pad_after[i] = max64(s.after, 0);
        }
        before[1 + i] = size_sub(g, s.before, window.pad_before[i]);
        after[1 + i] = size_sub(g, s.after, window.pad_after[i]);
    }
    return node_conv(g, ops_pad(g, x, before, after, PAD_CONSTANT, NULL), w, window);
}

/* A sum over the first axis's taps, with that axis's positions as part of the batch. */
static const Node *convolve_by_layers(Graph *g, const Node *x, const Node *w, Sliding sliding) {
    Slide first = sliding.axes[0];
    x = ops_move_axis(g, x, x->shape.rank - 1, 1);
    Size batch = x->shape.dims[0], positions = sliding_positions(g, &sliding, 0, &x);
    sliding.rank--;
    for (int i = 0; i < sliding.rank; i++) sliding.axes[i] = sliding.axes[i + 1];
    x = ops_pad_axis(g, channels_last(g, x), 1, first.before, first.after, NULL);
    const Node *sum = node_int(g, dtype_widened(x->dtype), 0);
    for (int64_t tap = 0; tap < first.taps; tap++) {
        const Node *layers =
            ops_merge_axes(g, node_slice(g, x, 1, tap * first.dilation, positions, first.stride), 0, 2);
        sum = add(g, sum, widen(g, convolve(g, layers, ops_at(g, w, 1, tap), sliding)));
    }
    return node_cast(g, node_reshape(g, sum, shape_insert(g, shape_with(sum->shape, 0, positions), 0, batch)),
                     x->dtype);
}

static const Node *convolve(Graph *g, const Node *x, const Node *w, Sliding sliding) {
    if (sliding.rank > 2) return convolve_by_layers(g, x, w, sliding);
    if (sliding.rank == 2) return convolve_plane(g, x, w, sliding.axes);
    const Slide axes[] = {{.taps = 1, .stride = 1, .dilation = 1}, sliding.axes[0]};
    return ops_at(g, convolve_plane(g, ops_unsqueeze(g, x, 1), ops_unsqueeze(g, w, 1), axes), 1, 0);
}

static void require_weights(Graph *g, const Node *x, const Node *weights, const Sliding *sliding) {
    require_sliding(g, x->shape, sliding);
    size_fixed(g, weights->count, "the shape of a convolution's weights");
    bool fits = weights->shape.rank == x->shape.rank;
    for (int i = 0; fits && i < sliding->rank; i++) fits = weights->shape.dims[2 + i] == sliding->axes[i].taps;
    REQUIRE(g, fits, "conv: weights of shape %s do not fit the window or the input of shape %s",
            shape_text(weights->shape).text, shape_text(x->shape).text);
}

static const Node *add_bias_and_restore(Graph *g, const Node *y, const Node *bias) {
    int last = y->shape.rank - 1;
    REQUIRE(g, !bias || size_equal(g, bias->count, y->shape.dims[last]),
            "conv: a bias of shape %s does not fit %" PRId64 " channels", shape_text(bias->shape).text,
            y->shape.dims[last]);
    return ops_move_axis(g, bias ? add(g, y, node_reshape(g, bias, SHAPE(y->shape.dims[last]))) : y, last, 1);
}

const Node *ops_conv(Graph *g, const Node *x, const Node *weights, const Node *bias, int64_t groups, Sliding sliding) {
    require_weights(g, x, weights, &sliding);
    const Node *w = channels_last(g, ops_split_axis(g, ops_move_axis(g, weights, 1, x->shape.rank - 1), 0, groups));
    return add_bias_and_restore(g, convolve(g, channels_last(g, x), w, sliding), bias);
}

/* With stride s, the outputs whose positions leave the same remainder by s (a phase) all use the same taps. So one
 * stride-1 convolution makes every phase as channels of its own, and a view then interleaves them. */
const Node *ops_conv_transpose(Graph *g, const Node *x, const Node *weights, const Node *bias, int64_t groups,
                               Sliding sliding) {
    require_weights(g, x, weights, &sliding);
    const int rank = sliding.rank;
    REQUIRE_SIZES(g, x, size_equal, weights->shape.dims[0], x->shape.dims[1],
                  "conv: weight has {1} input channels, input has {2}");
    Sliding phased = {.rank = rank};
    int64_t skipped[MAX_SPATIAL_RANK];
    Size sizes[MAX_SPATIAL_RANK];
    const Node *w = ops_split_axis(g, weights, 0, groups);
    for (int i = 0; i < rank; i++) {
        Slide s = sliding.axes[i], *p = &phased.axes[i];
        int axis = 3 + 2 * i;
        if (s.stride > 1 && s.dilation > 1) w = ops_dilate(g, w, axis, s.dilation);
        *p = (Slide){ceil_div(w->shape.dims[axis], s.stride), 1, s.stride > 1 ? 1 : s.dilation, 0, 0};
        w = ops_pad_axis(g, w, axis, 0, p->taps * s.stride - w->shape.dims[axis], NULL);
        w = ops_flip(g, ops_split_axis(g, w, axis, p->taps), axis);

        int64_t first = floor_div(size_fixed(g, s.before, "the padding of a transposed convolution"), s.stride);
        Size size = x->shape.dims[2 + i];
        sizes[i] = size_add(g, size_mul(g, size, s.stride), size_sub(g, slide_reach(s) - s.stride - s.before, s.after));
        REQUIRE_SIZES(g, x, size_less, 0, sizes[i],
                      job_format(g->job, "conv: the padding leaves nothing of spatial axis %d", i));
        skipped[i] = s.before - first * s.stride;
        p->before = slide_reach(*p) - 1 - first;
        p->after = size_add(g, size_ceil_div(g, size_add(g, sizes[i], skipped[i]), s.stride), size_sub(g, first, size));
    }

    /* From [groups, in, out, (taps, phase)...] to [groups, taps..., in, (phase..., out)]. */
    int order[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        order[1 + i] = 3 + 2 * i;
        order[2 + rank + i] = 4 + 2 * i;
    }
    order[1 + rank] = 1;
    order[2 + 2 * rank] = 2;
    w = ops_merge_axes(g, node_permute(g, w, order), 2 + rank, 3 + 2 * rank);
    const Node *y = convolve(g, channels_last(g, x), w, phased);

    /* From [batch, position..., groups, phase..., out] to [batch, (position, phase)..., (groups, out)]. */
    y = ops_split_axis(g, y, 1 + rank, groups);
    for (int i = 0; i < rank; i++) {
        y = ops_split_axis(g, y, 2 + rank + i, sliding.axes[i].stride);
        order[1 + 2 * i] = 1 + i;
        order[2 + 2 * i] = 2 + rank + i;
    }
    order[1 + 2 * rank] = 1 + rank;
    order[2 + 2 * rank] = 2 + 2 * rank;
    y = node_permute(g, y, order);
    for (int i = 0; i <= rank; i++) y = ops_merge_axes(g, y, 1 + i, 3 + i);
    for (int i = 0; i < rank; i++) y = node_slice(g, y, 1 + i, skipped[i], sizes[i], 1);
    return add_bias_and_restore(g, y, bias);
}
