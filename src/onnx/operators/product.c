/* Matrix products, and attention. */
#include "ops/product.h"
#include "onnx/operators/shared.h"
#include "ops/attention.h"
#include "ops/indexing.h"

#include <inttypes.h>
#include <math.h>

static const Node *matmul(Call *c) { return ops_matmul(c->g, input_node(c, 0), input_node(c, 1)); }

const Node *import_gemm(const Call *c, const Node *a, const Node *b, const Node *addend) {
    Graph *g = c->g;
    REQUIRE(g, a->shape.rank == 2 && b->shape.rank == 2, "shapes %s and %s are not both matrices",
            shape_text(a->shape).text, shape_text(b->shape).text);
    const Node *y = node_matmul(g, attr_int(c, "transA", 0) ? ops_transpose(g, a) : a,
                                attr_int(c, "transB", 0) ? ops_transpose(g, b) : b);
    y = ops_scale(g, y, attr_float(c, "alpha", 1));
    double beta = attr_float(c, "beta", 1);
    return addend && addend->count && beta != 0 ? add(g, y, node_expand(g, ops_scale(g, addend, beta), y->shape)) : y;
}

static const Node *gemm(Call *c) { return import_gemm(c, input_node(c, 0), input_node(c, 1), input_or_null(c, 2)); }

static const Node *einsum(Call *c) {
    NodeList operands = {0};
    for (int i = 0; i < c->inputs.count; i++) PUSH(c->g->job, operands, input_node(c, i));
    return ops_einsum(c->g, attr_required(c, "equation")->string, operands.items, operands.count);
}

static const Node *determinant(Call *c) { return ops_determinant(c->g, input_node(c, 0)); }

static const Node *with_heads(const Call *c, int index, const char *head_count) {
    const Node *x = input_node(c, index);
    return x->shape.rank == 3 ? ops_split_heads(c->g, x, attr_count(c, head_count, 0)) : input_of_rank(c, index, 4);
}

static const Node *after_past(const Call *c, int past, const Node *x) {
    return has_input(c, past) ? CONCAT(c->g, 2, input_node(c, past), x) : x;
}

static void read_masks(const Call *c, int64_t queries, int64_t keys, Attention *options) {
    enum { MASK = 3, PAST_KEYS = 4, KEY_COUNTS = 6 };
    Graph *g = c->g;
    const Node *visible = NULL;
    if (has_input(c, MASK)) {
        const Node *given = input_from_rank(c, MASK, 1);
        bool is_bool = given->dtype == DT_BOOL;
        int last = given->shape.rank - 1;
        if (!is_bool) given = ops_to_float(g, given);
        if (c->opset >= 24 && given->shape.dims[last] < keys)
            given = ops_pad_axis(g, given, last, 0, keys - given->shape.dims[last],
                                 is_bool ? NULL : like(g, given, -INFINITY));
        *(is_bool ? &visible : &options->bias) = given;
    }
    if (attr_int(c, "is_causal", 0)) {
        const Node *causal =
            ops_causal_mask(g, queries, keys, has_input(c, PAST_KEYS) ? input_node(c, PAST_KEYS)->shape.dims[2] : 0);
        visible = visible ? both(g, visible, causal) : causal;
    }
    if (has_input(c, KEY_COUNTS)) {
        const Node *real =
            less(g, node_cast(g, ops_count(g, keys), DT_I64), ops_along(g, input_node(c, KEY_COUNTS), 4, 0));
        visible = visible ? both(g, visible, real) : real;
    }
    options->mask = visible;
}

static const Node *attention(Call *c) {
    const Node *queries = with_heads(c, 0, "q_num_heads");
    const Node *keys = after_past(c, 4, with_heads(c, 1, "kv_num_heads"));
    const Node *values = after_past(c, 5, with_heads(c, 2, "kv_num_heads"));
    Attention options = {.scale = attr_float(c, "scale", 1 / sqrt((double)queries->shape.dims[3])),
                         .cap = attr_float(c, "softcap", 0)};
    read_masks(c, queries->shape.dims[2], keys->shape.dims[2], &options);
    AttentionResult r = ops_attention(c->g, queries, keys, values, options);
    set_output(c, 1, keys);
    set_output(c, 2, values);
    const Node *stages[] = {r.scores, r.masked, r.capped, r.weights};
    int64_t stage = attr_int(c, "qk_matmul_output_mode", 0);
    REQUIRE(c->g, stage >= 0 && stage < COUNT(stages), "qk_matmul_output_mode cannot be %" PRId64, stage);
    set_output(c, 3, node_cast(c->g, stages[stage], queries->dtype));
    return input_node(c, 0)->shape.rank == 3 ? ops_join_heads(c->g, r.output) : r.output;
}

/* [batch, 1, positions, pairs] */
static const Node *rotation_table(const Call *c, int index, int64_t pairs) {
    const Node *table = input_of_rank(c, index, has_input(c, 3) ? 2 : 3);
    if (has_input(c, 3)) table = ops_take(c->g, table, input_of_rank(c, 3, 2), 0);
    return ops_unsqueeze(c->g, node_slice(c->g, table, 2, 0, pairs, 1), 1);
}

static const Node *rotary_embedding(Call *c) {
    const Node *x = with_heads(c, 0, "num_heads");
    int64_t rotated = attr_int(c, "rotary_embedding_dim", 0), pairs = (rotated ? rotated : x->shape.dims[3]) / 2;
    x = ops_rotate_pairs(c->g, x, rotation_table(c, 1, pairs), rotation_table(c, 2, pairs),
                         attr_int(c, "interleaved", 0));
    return input_node(c, 0)->shape.rank == 3 ? ops_join_heads(c->g, x) : x;
}

const Operator onnx_product_operators[] = {
    {"Attention", attention, .note = "The softmax is at least float32. `softcap` does not undo a mask."},
    {"Det", .handler = determinant},
    {"Einsum", einsum, .flags = CONTRACTS},
    {"Gemm", gemm, .flags = CONTRACTS},
    {"MatMul", matmul, .flags = CONTRACTS},
    {"RotaryEmbedding", .handler = rotary_embedding},
    {0},
};
