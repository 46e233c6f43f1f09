#include "onnx/extents.h"

#include "graph/evaluate.h"
#include "onnx/sizes.h"
#include "ops/indexing.h"

const Value *value_counted(Importer *im, const Value *value, int axis, const Node *count) {
    Graph *g = im->g;
    Value *result = job_copy(im->job, value, sizeof *value);
    Extents extents = value->extents ? *value->extents : (Extents){0};
    int64_t room = value->node->shape.dims[axis];
    extents.of[axis] = NULL;
    if (count && count->constant) {
        int64_t size = scalar_load(count->dtype, node_values(g, count), 0).i;
        result->node = fold_if_small(g, node_slice(g, value->node, axis, 0, size, 1));
    } else if (count && room > 0) {
        extents.of[axis] = node_cast(g, count, DT_I64);
        size_declare(im, extents.of[axis], room);
    }
    result->extents = NULL;
    for (int i = 0; i < MAX_RANK && !result->extents; i++)
        if (extents.of[i]) result->extents = job_copy(im->job, &extents, sizeof extents);
    return result;
}

const Node *true_size(Graph *g, const Value *value, int axis) {
    return extent_of(value, axis) ? extent_of(value, axis) : node_int(g, DT_I64, value->node->shape.dims[axis]);
}

const Node *true_count(Graph *g, const Value *value) {
    REQUIRE(g, value->kind == VALUE_TENSOR, "the input is not a tensor");
    const Node *count = node_int(g, DT_I64, 1);
    for (int axis = 0; axis < value->node->shape.rank; axis++) count = mul(g, count, true_size(g, value, axis));
    return count;
}

const Node *true_shape(Graph *g, const Value *value) {
    REQUIRE(g, value->kind == VALUE_TENSOR, "the input is not a tensor");
    const Shape *shape = &value->node->shape;
    if (!value->extents) return node_const(g, DT_I64, SHAPE(shape->rank), shape->dims);
    const Node *sizes[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) sizes[axis] = true_size(g, value, axis);
    return ops_stack(g, sizes, shape->rank, 0);
}

const Node *true_or(Graph *g, const Value *value, const Node *x, uint32_t axes, Scalar fill) {
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!(axes >> axis & 1) || !extent_of(value, axis)) continue;
        const Node *is_true = less(g, ops_positions(g, x->shape, axis), node_cast(g, extent_of(value, axis), DT_I32));
        x = node_select(g, is_true, x, node_scalar(g, x->dtype, fill));
    }
    return x;
}

const Node *pack_true_elements(Graph *g, const Value *value) {
    Shape shape = value->node->shape;
    bool has_gaps = false;
    for (int axis = 0; axis < shape.rank; axis++) has_gaps |= extent_of(value, axis) && shape_span(shape, 0, axis) > 1;
    if (!has_gaps) return value->node;
    View padded = view_identity(shape);
    const Node *rest = ops_count(g, value->node->count), *from = NULL;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        const Node *size = node_cast(g, true_size(g, value, axis), DT_I32);
        from = accumulate(g, from, times(g, node_binary(g, OP_REM, rest, size), (double)padded.strides[axis]));
        rest = divide(g, rest, size);
    }
    return node_reshape(g, node_gather(g, ops_flatten(g, value->node), from, 0), shape);
}
