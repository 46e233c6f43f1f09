/* Quantised contractions by dot products of four bytes. One becomes a contraction of words, with a quarter of the
 * depth, which the plain template takes. */
#include "backend/gpu/part.h"

#include "kernel/bytes.h"
#include "schedule/bytes.h"

enum { WORD = 4 };

const Node *contract_in_bytes(Graph *g, const Node *node) {
    ByteProduct product;
    if (node->op != OP_MATMUL && node->op != OP_CONV) return quantise_early(g, node, NULL);
    if (!byte_product_of(g, node, &product)) return node;
    if (node->op == OP_MATMUL || node->sources[1]->shape.dims[0] == 1) byte_product_fill(g, &product, WORD);
    return byte_product_build(g, &product);
}

const Expr *load_word(Exprs *x, const Expr *bytes) {
    Tensor *words = job_copy(x->job, bytes->buffer.tensor, sizeof *words);
    words->dtype = DT_U32;
    words->count /= WORD;
    return expr_load(x, (Buffer){words, bytes->buffer.base / WORD}, index_div(x, bytes->sources[0], WORD),
                     bytes->sources[1]);
}

/* Padding is read as the zero point. */
static const Expr *codes_in_words(Exprs *x, ByteOperands bytes, const Expr *k, const Expr *word) {
    const Expr *lane = index_variable(x, WORD), *start;
    const Expr *load = expr_replace(x, bytes.codes, k, index_scale_add(x, word, WORD, lane));
    int64_t stride;
    if (load->op != OP_LOAD || load->buffer.base % WORD || expr_depends(load->sources[1], lane) ||
        !index_split(x, load->sources[0], lane, &start, &stride) || stride != 1 || !index_is_multiple(start, WORD))
        return NULL;
    const Expr *zero = expr_convert(x, OP_CAST, expr_convert(x, OP_CAST, bytes.zero, DT_U8, DT_U8), DT_U32, DT_U32);
    return expr_select(x, load->sources[1], load_word(x, expr_load(x, load->buffer, start, load->sources[1])),
                       expr_binary(x, OP_MUL, zero, expr_const(x, DT_U32, (Scalar){.u = 0x01010101})));
}

/* They lie as [group, word of the depth, column, byte]. */
static const Expr *weights_in_words(const Kernel *k, const Node *weights) {
    Graph *g = k->schedule->graph;
    Exprs *x = k->exprs;
    const Contraction *c = k->product;
    weights = node_reshape(g, weights, SHAPE(c->g.extent, c->k.extent, WORD, c->n.extent));
    const Expr *line = index_scale_add(x, c->g.variable, c->k.extent, c->k.variable);
    const Expr *at = index_scale_add(x, index_scale_add(x, line, c->n.extent, c->n.variable), WORD, index_const(x, 0));
    Buffer packed = {schedule_constant(k->schedule, node_permute(g, weights, (int[]){0, 1, 3, 2}))};
    return load_word(x, expr_load(x, packed, at, NULL));
}

const Kernel *in_words(const Kernel *given) {
    Graph *g = given->schedule->graph;
    Exprs *x = given->exprs;
    ByteOperands bytes = byte_operands(given);
    if (!bytes.codes || given->product->channels % WORD) return given;
    Kernel *k = job_copy(x->job, given, sizeof *k);
    Contraction *c = k->product = job_copy(x->job, given->product, sizeof *c);
    c->k = (Axis){index_variable(x, c->k.extent / WORD), c->k.extent / WORD};
    if (!(c->a = codes_in_words(x, bytes, given->product->k.variable, c->k.variable))) return given;
    c->b = weights_in_words(k, bytes.weights);
    c->channels /= WORD;
    c->weights = NULL;
    c->dtype = bytes.codes->dtype;
    const Node *totals = node_reduce(g, OP_ADD, node_cast(g, bytes.weights, DT_I32), 1 << 1);
    const Expr *total = kernel_load_constant(k, totals, index_scale_add(x, c->g.variable, c->n.extent, c->n.variable));
    const Expr *raw = expr_variable(x, DT_I32);
    k->value =
        expr_replace(x, k->value, c->sum, expr_binary(x, OP_SUB, raw, expr_binary(x, OP_MUL, bytes.zero, total)));
    c->sum = raw;
    return k;
}
