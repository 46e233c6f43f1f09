/* Matrix products. */
#include "ops/product.h"
#include "onnx/operators/shared.h"
#include "ops/indexing.h"

static const Node *matmul(Call *c) { return ops_matmul(c->g, input_node(c, 0), input_node(c, 1)); }

const Node *import_gemm(const Call *c, const Node *a, const Node *b, const Node *addend) {
    Graph *g = c->g;
    REQUIRE(g, (c->opset >= 29 ? a->shape.rank >= 1 : a->shape.rank == 2) && b->shape.rank == 2,
            "shapes %s and %s are not both matrices", shape_text(a->shape).text, shape_text(b->shape).text);
    const Node *y = ops_matmul(g, attr_int(c, "transA", 0) && a->shape.rank > 1 ? ops_transpose(g, a) : a,
                               attr_int(c, "transB", 0) ? ops_transpose(g, b) : b);
    y = ops_scale(g, y, attr_float(c, "alpha", 1));
    double beta = attr_float(c, "beta", 1);
    return addend && addend->count && beta != 0 ? add(g, y, node_expand(g, ops_scale(g, addend, beta), y->shape)) : y;
}

static const Node *gemm(Call *c) { return import_gemm(c, input_node(c, 0), input_node(c, 1), input_or_null(c, 2)); }

static const Node *einsum(Call *c) {
    NodeList operands = {0};
    for (int i = 0; i < c->inputs.count; i++) PUSH(c->g->job, operands, input_node(c, i));
    attr_required(c, "equation");
    return ops_einsum(c->g, attr_string(c, "equation", ""), operands.items, operands.count);
}

static const Node *determinant(Call *c) { return ops_determinant(c->g, input_node(c, 0)); }

static const Node *grouped_matmul(Call *c) {
    const Node *weights = input_of_rank(c, 1, 3), *groups = input_of_rank(c, 2, 2);
    const Node *y = ops_matmul_by_group(c->g, input_of_rank(c, 0, 2),
                                        attr_int(c, "transB", 0) ? ops_transpose(c->g, weights) : weights, groups);
    return has_input(c, 3) ? add(c->g, y, ops_take(c->g, input_of_rank(c, 3, 2), groups, 0)) : y;
}

const Operator onnx_product_operators[] = {
    {"Det", .handler = determinant},
    {"Einsum", einsum, .flags = CONTRACTS, .attributes = "equation"},
    {"Gemm", gemm, .flags = CONTRACTS, .attributes = "alpha beta broadcast transA transB"},
    {"GroupedMatMul", grouped_matmul, .flags = CONTRACTS, .attributes = "transB"},
    {"MatMul", matmul, .flags = CONTRACTS},
    {0},
};
