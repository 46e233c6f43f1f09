#include "graph/verify.h"

#include "graph/live.h"

static bool same_but_axes(Shape a, Shape b, uint32_t axes) {
    bool same = a.rank == b.rank;
    for (int i = 0; same && i < a.rank; i++) same = axes >> i & 1 || a.dims[i] == b.dims[i];
    return same;
}

static const char *elementwise_fault(const Node *node) {
    if (node->source_count != op_info[node->op].arity) return "it has the wrong number of operands";
    const Node *last = node->sources[node->source_count - 1];
    for (int s = 0; s < node->source_count; s++) {
        if (!shape_equal(node->sources[s]->shape, node->shape)) return "an operand has another shape";
        if (node->sources[s]->dtype != (node->op == OP_SELECT && s == 0 ? DT_BOOL : last->dtype))
            return "its operands differ in type";
    }
    bool converts = node->op == OP_CAST || node->op == OP_BITCAST;
    return converts || node->dtype == (op_is_comparison(node->op) ? DT_BOOL : last->dtype) ? NULL
                                                                                           : "it has the wrong type";
}

static bool view_is_inside(const Node *view) {
    int64_t low = view->as.view.offset, high = low;
    for (int i = 0; i < view->shape.rank; i++)
        *(view->as.view.strides[i] < 0 ? &low : &high) += view->as.view.strides[i] * (view->shape.dims[i] - 1);
    return low >= 0 && high < view->sources[0]->count;
}

static bool parts_fill(const Node *concat) {
    int64_t total = 0;
    bool varies = shape_varies(concat->shape);
    for (int s = 0; s < concat->source_count; s++) {
        const Node *part = concat->sources[s];
        if (part->dtype != concat->dtype || !same_but_axes(part->shape, concat->shape, 1U << concat->as.axis))
            return false;
        if (!(varies |= shape_varies(part->shape))) total += part->shape.dims[concat->as.axis];
    }
    return varies || total == concat->shape.dims[concat->as.axis];
}

static bool shapes_fit(const Node *node) {
    const Node *const *sources = node->sources;
    const Size *own = node->shape.dims;
    switch (node->op) {
    case OP_VIEW: return !shape_varies(node->shape) && !shape_varies(sources[0]->shape) && view_is_inside(node);
    case OP_CONCAT: return parts_fill(node);
    case OP_GATHER:
        return shape_equal(sources[1]->shape, node->shape) &&
               same_but_axes(sources[0]->shape, node->shape, 1U << node->as.axis);
    case OP_REDUCE: return node->as.axes && same_but_axes(sources[0]->shape, node->shape, (uint32_t)node->as.axes);
    case OP_MATMUL:
        return node->shape.rank == 3 &&
               shape_equal(sources[0]->shape, SHAPE(own[0], own[1], sources[1]->shape.dims[1])) &&
               shape_equal(sources[1]->shape, SHAPE(own[0], sources[0]->shape.dims[2], own[2]));
    case OP_CONV: {
        const Size *in = sources[0]->shape.dims, *weights = sources[1]->shape.dims;
        return in[0] == own[0] && in[3] == weights[0] * weights[3] && own[3] == weights[0] * weights[4];
    }
    case OP_SCATTER:
        return shape_equal(sources[0]->shape, node->shape) && shape_equal(sources[1]->shape, sources[2]->shape);
    case OP_SCAN:
    case OP_SORT:
    case OP_SUPPRESS:
    case OP_UPDATE: return shape_equal(sources[0]->shape, node->shape);
    default: return true;
    }
}

static bool keeps_type(Op op) {
    return (op >= OP_VIEW && op <= OP_SCAN) || op == OP_CHECK || op == OP_RESHAPE || op == OP_ARRANGE ||
           op == OP_UPDATE || op == OP_ASSEMBLE;
}

static bool digits_fit(const Live *live, int64_t count) {
    for (int i = 0; live && i < live->count; count = live->digits[i++].stride)
        if (count % (live->digits[i].stride * live->digits[i].extent) || live->digits[i].size->op != OP_VARIABLE)
            return false;
    return true;
}

static const char *fault_in(const Node *node, bool is_fitted) {
    if (node->op >= OP_VAR) return "it belongs in a kernel";
    if (is_fitted && (op_is_varying(node->op) || shape_varies(node->shape))) return "it was not fitted";
    if (!is_fitted && (node->op > OP_RESULT || node->live || node->counted)) return "it is fitted already";
    for (int s = 0; s < node->source_count; s++) {
        if (node->sources[s]->id >= node->id) return "it comes before its source";
        if (node->constant && !node->sources[s]->constant) return "it is a constant, and its source is not";
    }
    if (!digits_fit(node->live, node->count) ||
        (node->counted && !digits_fit(node->counted, node->sources[node->op == OP_SCATTER]->count)))
        return "its live counts do not fit its shape";
    if (op_is_elementwise(node->op)) return elementwise_fault(node);
    if (keeps_type(node->op) && node->dtype != node->sources[0]->dtype) return "it has the wrong type";
    return shapes_fit(node) ? NULL : "its shape does not follow from its sources'";
}

static _Noreturn void report(Graph *g, const Node *node, const char *pass, const char *fault) {
    job_fail(g->job, SPRAT_UNSUPPORTED, "node '%.120s': a fault in sprat: after %s, its %s of shape %s is wrong: %s",
             node->origin, pass, op_info[node->op].name, shape_text(node->shape).text, fault);
}

void graph_verify(Graph *g, const Node *const *roots, int count, bool is_fitted, const char *pass) {
    bool *reached = job_borrow(g->job, (size_t)g->nodes.count);
    for (int i = 0; i < count; i++) {
        if (roots[i]->loops) report(g, roots[i], pass, "it uses a value of a loop's body outside the loop");
        reached[roots[i]->id] = true;
    }
    for (int id = g->nodes.count - 1; id >= 0; id--) {
        const Node *node = g->nodes.items[id];
        const char *fault = reached[id] ? fault_in(node, is_fitted) : NULL;
        if (fault) report(g, node, pass, fault);
        for (int s = 0; reached[id] && s < node->source_count; s++) reached[node->sources[s]->id] = true;
    }
    job_return(g->job, reached);
}

void graph_verify_rewrite(Graph *g, const Node *const *before, const Node *const *after, int count, const char *pass) {
    for (int i = 0; i < count; i++)
        if (before[i]->dtype != after[i]->dtype || !shape_equal(before[i]->shape, after[i]->shape))
            report(g, after[i], pass, "it replaces a result of another type or shape");
    graph_verify(g, after, count, true, pass);
}
