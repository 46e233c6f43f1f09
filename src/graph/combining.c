/* Makes the nodes in which many elements meet: reductions, contractions, and ordered work along an axis. */
#include "graph/intern.h"

#include "graph/size.h"

static Attributes combining(Graph *g, const char *operation, Op combine, const Node *x) {
    bool arithmetic = combine == OP_ADD || combine == OP_MUL;
    REQUIRE(g, combine == OP_MIN || combine == OP_MAX || (arithmetic && x->dtype != DT_BOOL), "%s: cannot %s %s",
            operation, op_info[combine].name, dtype_name(x->dtype));
    Attributes as = no_attributes;
    as.combine = combine;
    return as;
}

const Node *node_reduce(Graph *g, Op combine, const Node *x, uint32_t axes) {
    Attributes as = combining(g, "reduce", combine, x);
    Shape shape = x->shape;
    REQUIRE(g, axes >> shape.rank == 0, "reduce: an axis is outside shape %s", shape_text(shape).text);
    for (int i = 0; i < shape.rank; i++)
        if (axes >> i & 1 && shape.dims[i] != 1) {
            as.axes |= 1 << i;
            shape.dims[i] = 1;
        }
    if (!as.axes) return x;
    if (x->count == 0) return node_full(g, x->dtype, shape, op_identity(combine, x->dtype));
    return node_intern(g, OP_REDUCE, x->dtype, shape, &as, &x, 1);
}

static Shape with_matrix(Shape batch, int64_t rows, int64_t columns) {
    batch.dims[batch.rank++] = rows;
    batch.dims[batch.rank++] = columns;
    return batch;
}

const Node *node_matmul(Graph *g, const Node *a, const Node *b) {
    require_same_type(g, "matmul", a, b);
    Shape left = a->shape, right = b->shape;
    REQUIRE(g, left.rank >= 2 && right.rank >= 2 && size_equal(g, left.dims[left.rank - 1], right.dims[right.rank - 2]),
            "matmul: shapes %s and %s do not multiply", shape_text(left).text, shape_text(right).text);
    REQUIRE(g, a->dtype != DT_BOOL, "matmul does not take bool");
    Size m = left.dims[left.rank - 2], n = right.dims[right.rank - 1];
    Size k = size_plainer(left.dims[left.rank - 1], right.dims[right.rank - 2]);
    left.rank -= 2;
    right.rank -= 2;
    Shape batch = shape_broadcast(g, "matmul's batch", left, right), result = with_matrix(batch, m, n);
    require_shape(g, result);
    a = node_assume(g, a, with_matrix(left, m, k));
    b = node_assume(g, b, with_matrix(right, k, n));
    if (k == 0 || size_span(g, result, 0, result.rank) == 0)
        return node_full(g, a->dtype, result, op_identity(OP_ADD, a->dtype));

    /* The primitive is always [batch, M, K] by [batch, K, N]. One matrix on the right makes the batch into rows. */
    Size count = size_in_room(g, size_span(g, batch, 0, batch.rank));
    if (size_span(g, right, 0, right.rank) == 1) {
        m = size_in_room(g, size_mul(g, m, count));
        count = 1;
    } else {
        a = node_expand(g, a, with_matrix(batch, m, k));
        b = node_expand(g, b, with_matrix(batch, k, n));
    }
    count = size_in_room(g, count), m = size_in_room(g, m);
    const Node *sources[] = {node_reshape(g, a, SHAPE(count, m, k)), node_reshape(g, b, SHAPE(count, k, n))};
    return node_reshape(g, node_intern(g, OP_MATMUL, a->dtype, SHAPE(count, m, n), &no_attributes, sources, 2), result);
}

static Size window_positions(Graph *g, const Window *w, int axis, const Node **x, int64_t taps) {
    int64_t least =
        min64(min64(w->stride[axis], w->dilation[axis]) - 1, min64(w->pad_before[axis], w->pad_after[axis]));
    int64_t most = max64(max64(w->stride[axis], w->dilation[axis]), max64(w->pad_before[axis], w->pad_after[axis]));
    REQUIRE(g, least >= 0 && most < 1 << 24 && taps > 0, "conv: a stride, dilation, pad or window is out of range");
    Size padded = size_add(g, (*x)->shape.dims[axis + 1], w->pad_before[axis] + w->pad_after[axis]);
    int64_t reach = (taps - 1) * w->dilation[axis] + 1;
    REQUIRE_SIZES(g, *x, size_at_most, reach, padded, "conv: a window of {1} does not fit a padded input of {2}");
    return size_div(g, size_add(g, padded, w->stride[axis] - reach), w->stride[axis]);
}

const Node *node_conv(Graph *g, const Node *x, const Node *weights, Window window) {
    require_same_type(g, "conv", x, weights);
    const int64_t *in = x->shape.dims, *w = weights->shape.dims;
    REQUIRE(g, x->shape.rank == 4 && weights->shape.rank == 5 && x->dtype != DT_BOOL,
            "conv: cannot take %s shapes %s and %s", dtype_name(x->dtype), shape_text(x->shape).text,
            shape_text(weights->shape).text);
    size_fixed(g, weights->count, "the shape of a convolution's weights");
    REQUIRE(g, size_equal(g, in[3], w[0] * w[3]), "%s",
            check_message(g->job, "conv: weight has {1} input channels, input has {2}", w[0] * w[3], in[3]));
    x = node_assume(g, x, SHAPE(in[0], in[1], in[2], w[0] * w[3]));
    Shape shape = SHAPE(in[0], 0, 0, w[0] * w[4]);
    for (int i = 0; i < 2; i++) shape.dims[i + 1] = window_positions(g, &window, i, &x, w[i + 1]);
    if (x->count == 0) return node_full(g, x->dtype, shape, op_identity(OP_ADD, x->dtype));
    Attributes as = no_attributes;
    as.window = window;
    return node_intern(g, OP_CONV, x->dtype, shape, &as, (const Node *[]){x, weights}, 2);
}

const Node *node_scatter(Graph *g, Op combine, const Node *x, const Node *indices, const Node *updates, int axis) {
    Attributes as = combining(g, "scatter", combine == OP_SELECT ? OP_MAX : combine, x);
    as.combine = combine;
    as.axis = axis;
    require_same_type(g, "scatter", x, updates);
    updates = require_same_but_axis(g, "scatter", x, updates, axis);
    REQUIRE(g, indices->dtype == DT_I32 && shapes_may_match(g, indices->shape, updates->shape),
            "scatter: indices are %s %s, not int32 %s", dtype_name(indices->dtype), shape_text(indices->shape).text,
            shape_text(updates->shape).text);
    if (updates->count == 0) return x;
    indices = node_assume(g, indices, updates->shape);
    return node_intern(g, OP_SCATTER, x->dtype, x->shape, &as, (const Node *[]){x, indices, updates}, 3);
}

const Node *node_scan(Graph *g, Op combine, const Node *x, int axis) {
    Attributes as = combining(g, "scan", combine, x);
    require_axis(g, "scan", x, axis);
    as.axis = axis;
    return x->shape.dims[axis] == 1 ? x : node_intern(g, OP_SCAN, x->dtype, x->shape, &as, &x, 1);
}

const Node *node_sort(Graph *g, const Node *x, int axis, bool descending, Size wanted) {
    require_axis(g, "sort", x, axis);
    Attributes as = no_attributes;
    as.axis = axis;
    as.descending = descending;
    return node_intern(g, OP_SORT, DT_I32, x->shape, &as, (const Node *[]){x, size_node(g, wanted)}, 2);
}

const Node *node_suppress(Graph *g, const Node *scores, Size wanted, const Node *boxes, const Node *lowest,
                          const Node *overlap) {
    Shape expected = SHAPE(scores->shape.dims[0], scores->shape.dims[2], boxes->shape.dims[2] == 5 ? 5 : 4);
    REQUIRE(g, scores->shape.rank == 3 && shapes_may_match(g, boxes->shape, expected),
            "suppress: boxes %s do not match %s", shape_text(boxes->shape).text, shape_text(scores->shape).text);
    REQUIRE(g, scores->dtype == DT_F32 && boxes->dtype == DT_F32 && lowest->dtype == DT_F32 && overlap->dtype == DT_F32,
            "suppress: an operand has the wrong type");
    Attributes as = no_attributes;
    as.axis = 2;
    as.descending = true;
    const Node *sources[] = {scores, size_node(g, wanted), node_assume(g, boxes, expected),
                             node_reshape(g, lowest, SCALAR_SHAPE), node_reshape(g, overlap, SCALAR_SHAPE)};
    return node_intern(g, OP_SUPPRESS, DT_I32, scores->shape, &as, sources, COUNT(sources));
}
