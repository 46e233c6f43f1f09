/* Matrix products, attention, and the operations that slide a window. */
#include "ops/product.h"

#include "ops/arithmetic.h"
#include "ops/attention.h"
#include "ops/shaping.h"
#include "ops/window.h"
#include "tensor/value.h"
#include <inttypes.h>
#include <math.h>

static void require_fit(Graph *g, bool fits, const char *role, const Node *part, const Node *x) {
    REQUIRE(g, fits, "%s of shape %s does not fit an input of shape %s", role, shape_text(part->shape).text,
            shape_text(x->shape).text);
}

static Size size_from_end(Shape shape, int back) { return shape.dims[max64(shape.rank - back, 0)]; }

sprat_value *sprat_matmul(sprat_value *a, sprat_value *b) {
    ENTER(GRAPH_OF(a, b));
    Shape left = node_of(g, a)->shape, right = node_of(g, b)->shape;
    bool fits = left.rank && right.rank && size_equal(g, size_from_end(left, 1), size_from_end(right, 2));
    for (int back = 3; back <= min64(left.rank, right.rank); back++) {
        Size x = size_from_end(left, back), y = size_from_end(right, back);
        fits &= size_equal(g, x, y) || size_equal(g, x, 1) || size_equal(g, y, 1);
    }
    REQUIRE(g, fits, "shapes %s and %s do not multiply", shape_text(left).text, shape_text(right).text);
    return value_wrap(g, ops_matmul(g, a->node, b->node));
}

sprat_value *sprat_einsum(const char *equation, sprat_value *const *operands, int count) {
    ENTER(graph_among(operands, count));
    return value_wrap(g, ops_einsum(g, name_from(g, equation), nodes_of(g, operands, count), count));
}

sprat_value *sprat_linear(sprat_value *x, sprat_value *weight, sprat_value *bias) {
    ENTER(GRAPH_OF(x, weight, bias));
    const Node *in = node_of(g, x), *w = node_of(g, weight), *b = node_or_null(g, bias);
    require_fit(g, w->shape.rank == 2 && in->shape.rank && size_equal(g, size_from_end(in->shape, 1), w->shape.dims[1]),
                "a weight", w, in);
    REQUIRE(g, !b || shapes_may_match(g, b->shape, SHAPE(w->shape.dims[0])),
            "a bias of shape %s does not fit a weight of shape %s", shape_text(b->shape).text,
            shape_text(w->shape).text);
    return value_wrap(g, accumulate(g, ops_matmul(g, in, ops_transpose(g, w)), b));
}

sprat_value *sprat_attention(sprat_value *queries, sprat_value *keys, sprat_value *values, sprat_value *mask,
                             bool causal, double scale) {
    ENTER(GRAPH_OF(queries, keys, values));
    Shape q = node_of(g, queries)->shape, k = node_of(g, keys)->shape, v = node_of(g, values)->shape;
    Shape key_shape =
        SHAPE(size_plainer(q.dims[0], k.dims[0]), k.dims[1], k.dims[2], size_plainer(q.dims[3], k.dims[3]));
    Shape value_shape = shape_with(key_shape, 3, v.dims[3]);
    Shape query_shape = shape_with(shape_with(key_shape, 1, q.dims[1]), 2, q.dims[2]);
    bool fits = shapes_may_match(g, q, query_shape) && shapes_may_match(g, k, key_shape) &&
                shapes_may_match(g, v, value_shape) && k.dims[1] && size_equal(g, size_mod(g, q.dims[1], k.dims[1]), 0);
    REQUIRE(g, fits, "queries %s, keys %s and values %s do not fit [batch, heads, positions, features]",
            shape_text(q).text, shape_text(k).text, shape_text(v).text);
    REQUIRE(g, dtype_is_float(queries->node->dtype), "the queries are %s", dtype_name(queries->node->dtype));
    const Node *query_node = node_assume(g, queries->node, query_shape);
    Size features = key_shape.dims[3];
    if (scale == 0 && size_varies(features)) {
        const Node *root = node_unary(g, OP_SQRT, size_as(g, features, DT_F32));
        query_node = node_binary(g, OP_DIV, query_node, node_cast(g, root, query_node->dtype));
    }
    if (scale == 0) scale = size_varies(features) ? 1 : 1 / sqrt((double)features);
    AttentionOptions options = {.scale = scale};
    if (mask) *(node_of(g, mask)->dtype == DT_BOOL ? &options.mask : &options.bias) = mask->node;
    if (causal) {
        const Node *earlier = ops_causal_mask(g, q.dims[2], k.dims[2], size_sub(g, k.dims[2], q.dims[2]));
        options.mask = options.mask ? both(g, options.mask, earlier) : earlier;
    }
    const Node *key_node = node_assume(g, keys->node, key_shape),
               *value_node = node_assume(g, values->node, value_shape);
    return value_wrap(g, ops_attention(g, query_node, key_node, value_node, options).output);
}

/* ---- Windows ---- */

static int64_t setting(Graph *g, const char *name, sprat_ints list, int axis, int rank, int64_t otherwise) {
    REQUIRE(g, list.count == 0 || list.count == 1 || list.count == rank, "the %s %s is not for %d spatial axes", name,
            shape_text(shape_of_ints(g, list)).text, rank);
    return list.count ? number_from(g, list.at[list.count > 1 ? axis : 0]) : otherwise;
}

/* `weight` is NULL for a pool. */
static Sliding sliding_from(Graph *g, const sprat_window *window, const Node *x, const Node *weight) {
    const int rank = x->shape.rank - 2;
    REQUIRE(g, rank >= 1 && rank <= MAX_SPATIAL_RANK, "shape %s is not [batch, channels] and 1 to %d spatial axes",
            shape_text(x->shape).text, MAX_SPATIAL_RANK);
    REQUIRE(g, weight || window->size.count, "the window has no size");
    Sliding sliding = {.rank = rank};
    for (int i = 0; i < rank; i++) {
        Slide *s = &sliding.axes[i];
        s->taps = setting(g, "size", window->size, i, rank, weight ? weight->shape.dims[2 + i] : 0);
        s->stride = setting(g, "stride", window->stride, i, rank, 1);
        s->dilation = setting(g, "dilation", window->dilation, i, rank, 1);
        bool uneven = window->padding.count == 2 * rank;
        s->before = uneven ? number_from(g, window->padding.at[i]) : setting(g, "padding", window->padding, i, rank, 0);
        s->after = uneven ? number_from(g, window->padding.at[rank + i]) : s->before;
    }
    return sliding;
}

static bool splits_into_groups(Graph *g, const Node *x, const Node *weight, int64_t groups) {
    size_fixed(g, weight->count, "the shape of a weight");
    size_fixed(g, x->shape.dims[1], "the number of channels");
    return weight->shape.rank == x->shape.rank && groups > 0 && groups <= INT32_MAX &&
           weight->shape.dims[0] % groups == 0;
}

sprat_value *sprat_conv(sprat_value *x, sprat_value *weight, sprat_value *bias, sprat_window window, int64_t groups) {
    ENTER(GRAPH_OF(x, weight, bias));
    const Node *in = node_of(g, x), *w = node_of(g, weight);
    require_fit(g, splits_into_groups(g, in, w, groups) && w->shape.dims[1] * groups == in->shape.dims[1],
                groups == 1 ? "a weight" : job_format(g->job, "with %" PRId64 " groups, a weight", groups), w, in);
    return value_wrap(g, ops_conv(g, in, w, node_or_null(g, bias), groups, sliding_from(g, &window, in, w)));
}

sprat_value *sprat_conv_transpose(sprat_value *x, sprat_value *weight, sprat_value *bias, sprat_window window,
                                  int64_t groups) {
    ENTER(GRAPH_OF(x, weight, bias));
    const Node *in = node_of(g, x), *w = node_of(g, weight);
    require_fit(g, splits_into_groups(g, in, w, groups) && w->shape.dims[0] == in->shape.dims[1], "a weight", w, in);
    return value_wrap(g, ops_conv_transpose(g, in, w, node_or_null(g, bias), groups, sliding_from(g, &window, in, w)));
}

sprat_value *sprat_max_pool(sprat_value *x, sprat_window window) {
    ENTER(GRAPH_OF(x));
    const Node *in = node_of(g, x);
    return value_wrap(g, ops_max_pool(g, in, sliding_from(g, &window, in, NULL)));
}

sprat_value *sprat_average_pool(sprat_value *x, sprat_window window, bool counts_padding) {
    ENTER(GRAPH_OF(x));
    const Node *in = node_of(g, x);
    return value_wrap(g, ops_average_pool(g, in, sliding_from(g, &window, in, NULL), counts_padding));
}

sprat_value *sprat_pool(sprat_value *x, sprat_window window, sprat_pooling what, bool rounds_up) {
    ENTER(GRAPH_OF(x));
    REQUIRE(g, (unsigned)what <= SPRAT_POOL_PADDED_MEAN, "%d is no kind of pool", (int)what);
    const Node *in = node_of(g, x);
    Sliding sliding = sliding_from(g, &window, in, NULL);
    sliding.keeps_partial = rounds_up;
    if (what == SPRAT_POOL_MAX) return value_wrap(g, ops_max_pool(g, in, sliding));
    if (what == SPRAT_POOL_POSITION) return value_wrap(g, ops_max_pool_positions(g, in, sliding, false));
    return value_wrap(g, ops_average_pool(g, in, sliding, what == SPRAT_POOL_PADDED_MEAN));
}
