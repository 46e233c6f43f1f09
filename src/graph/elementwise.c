/* Makes elementwise nodes, and drops the work that plainly changes nothing. */
#include "graph/intern.h"

#include "graph/size.h"
#include <assert.h>

Shape shape_broadcast(Graph *g, const char *operation, Shape a, Shape b) {
    Shape result = a.rank >= b.rank ? a : b;
    for (int back = 1; back <= min64(a.rank, b.rank); back++) {
        int64_t x = a.dims[a.rank - back], y = b.dims[b.rank - back];
        REQUIRE(g, x == y || x == 1 || y == 1 || size_varies(x) || size_varies(y),
                "%s: shapes %s and %s do not broadcast", operation, shape_text(a).text, shape_text(b).text);
        result.dims[result.rank - back] = x == 1 ? y : y == 1 ? x : size_plainer(x, y);
    }
    return result;
}

static const Node *fold_uniform(Graph *g, Op op, DType t, const Node *const *operands) {
    int arity = op_info[op].arity;
    Scalar values[3];
    assert(arity > 0 && arity <= 3);
    for (int i = 0; i < arity; i++)
        if (!node_is_uniform(operands[i], &values[i])) return NULL;
    return node_full(g, t, operands[0]->shape, op_apply(op, operands[arity - 1]->dtype, t, values));
}

static bool is_number(const Node *node, double number) {
    Scalar value;
    return node_is_uniform(node, &value) && scalar_cast(node->dtype, DT_F64, value).f == number;
}

static const Node *drop_identity(Graph *g, Op op, const Node *const *operands) {
    const Node *a = operands[0], *b = operands[op_info[op].arity > 1];
    if (op == OP_SELECT) return is_number(a, 1) ? b : is_number(a, 0) || b == operands[2] ? operands[2] : NULL;
    if ((op == OP_MUL || op == OP_DIV || op == OP_POW) && is_number(b, 1)) return a;
    if (op == OP_MUL && is_number(a, 1)) return b;
    if (op == OP_SUB && is_number(b, 0)) return a;
    if (op == OP_ADD && dtype_is_int(a->dtype)) return is_number(b, 0) ? a : is_number(a, 0) ? b : NULL;
    if (op == OP_POW && is_number(b, 2)) return node_binary(g, OP_MUL, a, a);
    if (op == OP_POW && is_number(b, 3) && !dtype_is_half(a->dtype))
        return node_binary(g, OP_MUL, node_binary(g, OP_MUL, a, a), a);
    return NULL;
}

static bool repeats_along(const Node *node, int axis) {
    return node->op == OP_VIEW && node->as.view.strides[axis] == 0;
}

static const Node *make_with(Graph *g, Op op, DType t, const Attributes *as, const Node *const *given) {
    int arity = op_info[op].arity;
    REQUIRE(g, arity >= 1 && arity <= 3, "%s is not elementwise", op_info[op].name);
    DType operand = given[arity - 1]->dtype;
    int kind = operand == DT_BOOL ? ON_BOOL : dtype_is_float(operand) ? ON_FLOAT : ON_INT;
    REQUIRE(g, op_info[op].accepts & kind, "%s does not take %s", op_info[op].name, dtype_name(operand));
    Shape shape = given[0]->shape;
    for (int i = 1; i < arity; i++) shape = shape_broadcast(g, op_info[op].name, shape, given[i]->shape);
    const Node *operands[3] = {given[0], given[0], given[0]};
    for (int i = 0; i < arity; i++) operands[i] = node_expand(g, given[i], shape);

    const Node *simpler = fold_uniform(g, op, t, operands);
    if (!simpler) simpler = drop_identity(g, op, operands);
    if (simpler) return simpler;

    /* Along an axis where every operand repeats, compute once and repeat the result. */
    for (int axis = 0; axis < shape.rank; axis++) {
        bool repeats = shape.dims[axis] > 1;
        for (int i = 0; i < arity; i++) repeats &= repeats_along(operands[i], axis);
        for (int i = 0; repeats && i < arity; i++) operands[i] = node_slice(g, operands[i], axis, 0, 1, 1);
    }
    return node_expand(g, node_intern(g, op, t, operands[0]->shape, as, operands, arity), shape);
}

static const Node *make_elementwise(Graph *g, Op op, DType t, const Node *const *given) {
    return make_with(g, op, t, &no_attributes, given);
}

const Node *node_unary(Graph *g, Op op, const Node *x) { return make_elementwise(g, op, x->dtype, &x); }

const Node *node_binary(Graph *g, Op op, const Node *a, const Node *b) {
    require_same_type(g, op_info[op].name, a, b);
    return make_elementwise(g, op, op_is_comparison(op) ? DT_BOOL : a->dtype, (const Node *[]){a, b});
}

const Node *node_select(Graph *g, const Node *condition, const Node *if_true, const Node *if_false) {
    REQUIRE(g, condition->dtype == DT_BOOL, "select: the condition is %s, not bool", dtype_name(condition->dtype));
    require_same_type(g, "select", if_true, if_false);
    return make_elementwise(g, OP_SELECT, if_true->dtype, (const Node *[]){condition, if_true, if_false});
}

const Node *node_cast(Graph *g, const Node *x, DType t) {
    return x->dtype == t ? x : make_elementwise(g, OP_CAST, t, &x);
}

const Node *node_narrow(Graph *g, const Node *x, DType t) {
    if (x->dtype != DT_F32 || !dtype_is_half(t)) return node_cast(g, x, t);
    Attributes as = no_attributes;
    as.is_loose = true;
    return make_with(g, OP_CAST, t, &as, &x);
}

const Node *node_bitcast(Graph *g, const Node *x, DType t) {
    REQUIRE(g, dtype_size(x->dtype) == dtype_size(t) && t != DT_BOOL, "bitcast: cannot read %s as %s",
            dtype_name(x->dtype), dtype_name(t));
    return x->dtype == t ? x : make_elementwise(g, OP_BITCAST, t, &x);
}
