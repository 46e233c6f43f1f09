/* Quantised contractions on the integer tensor cores. Those multiply the codes as they are, and take padding as 0, so
 * the epilogue takes off what the zero point added. */
#include "backend/cuda/cuda.h"

#include "kernel/bytes.h"

enum { WORD = 4 };

/* Along one axis of a convolution's result, all positions whose windows meet no padding are alike. `cut` of them go,
 * and one stays. */
typedef struct {
    const Expr *position; /* among those that stay */
    int64_t cut;
} Border;

static Border border_of(Exprs *x, const Contraction *c, int axis, int64_t size, const Expr *position) {
    const Window *w = &c->window;
    int64_t positions = axis ? c->width : c->height, reach = (c->taps[axis] - 1) * w->dilation[axis];
    int64_t first = ceil_div(max64(w->pad_before[axis], 0), w->stride[axis]);
    int64_t end = min64(ceil_div(max64(size + w->pad_before[axis] - reach, 0), w->stride[axis]), positions);
    int64_t cut = max64(end - first - 1, 0);
    const Expr *passed = index_below_extent(x, index_offset(x, position, -first), cut + 1);
    return (Border){first || end < positions ? index_scale_add(x, passed, -1, position) : index_const(x, 0), cut};
}

/* The total of the weights that meet codes, and not padding. */
static const Expr *weights_inside(const Kernel *k, const Node *weights) {
    Exprs *x = k->exprs;
    Graph *g = k->schedule->graph;
    const Contraction *c = k->product;
    const Node *totals = node_cast(g, weights, DT_I32);
    const Expr *column = index_scale_add(x, c->g.variable, c->n.extent, c->n.variable);
    if (k->anchor->op != OP_CONV) return kernel_load_constant(k, node_reduce(g, OP_ADD, totals, 1U << 1), column);

    const int64_t *image = k->anchor->sources[0]->shape.dims, *stride = c->window.stride;
    Border down = border_of(x, c, 0, image[1], index_mod(x, index_div(x, c->m.variable, c->width), c->height));
    Border across = border_of(x, c, 1, image[2], index_mod(x, c->m.variable, c->width));
    Shape small = SHAPE(1, image[1] - down.cut * stride[0], image[2] - across.cut * stride[1], c->g.extent);
    totals = node_reshape(g, totals, SHAPE(c->g.extent, c->taps[0], c->taps[1], c->channels, c->n.extent));
    totals =
        node_conv(g, node_full(g, DT_I32, small, (Scalar){.i = 1}), node_reduce(g, OP_ADD, totals, 1U << 3), c->window);
    const Expr *pixel = index_scale_add(x, down.position, totals->shape.dims[2], across.position);
    return kernel_load_constant(k, totals, index_scale_add(x, pixel, totals->shape.dims[3], column));
}

static const Expr *word_const(Exprs *x, uint32_t value) { return expr_const(x, DT_U32, (Scalar){.u = value}); }

/* The weights of four taps, one below the other, in each word. They lie as [column, word of the depth, group]. */
static const Expr *weights_in_words(const Kernel *k) {
    static const uint32_t places[WORD] = {1, 1 << 8, 1 << 16, 1 << 24};
    Graph *g = k->schedule->graph;
    const Contraction *c = k->product;
    int64_t rest = c->weights->count / c->g.extent / c->taps[0], words = ceil_div(c->taps[0], WORD);
    const Node *w = node_reshape(g, c->weights, SHAPE(c->g.extent, c->taps[0], rest));
    w = node_pad(g, w, (int64_t[3]){0}, (int64_t[3]){[1] = WORD * words - c->taps[0]}, (Scalar){0});
    w = node_reshape(g, node_cast(g, node_cast(g, w, DT_U8), DT_U32), SHAPE(c->g.extent, words, WORD, rest));
    w = node_reduce(g, OP_ADD, node_binary(g, OP_MUL, w, node_const(g, DT_U32, SHAPE(WORD, 1), places)), 1U << 2);
    w = node_permute(g, node_reshape(g, w, SHAPE(c->g.extent, c->k.extent, c->n.extent)), (int[]){2, 1, 0});
    const Expr *row = index_scale_add(k->exprs, c->n.variable, c->k.extent, c->k.variable);
    return kernel_load_constant(k, w, index_scale_add(k->exprs, row, c->g.extent, c->g.variable));
}

/* A code, cut from the word that it shares with its neighbours if the tensor is whole words. */
static const Expr *widened_code(Exprs *x, const Expr *code) {
    if (code->op != OP_LOAD || (code->buffer.base | code->buffer.tensor->count) % WORD)
        return expr_convert(x, OP_CAST, expr_convert(x, OP_CAST, code, DT_U8, DT_U8), DT_U32, DT_U32);
    const Expr *bits = index_scale_add(x, index_mod(x, code->sources[0], WORD), 8, index_const(x, 0));
    const Expr *shifted = expr_binary(x, OP_SHR, load_word(x, code), expr_convert(x, OP_CAST, bits, DT_U32, DT_U32));
    return expr_binary(x, OP_AND, shifted, word_const(x, UINT8_MAX));
}

/* For gpu_contract's dot products. A word is a column of the window, so neighbouring pixels share it. */
static void join_taps_in_words(Kernel *k) {
    Exprs *x = k->exprs;
    Contraction *c = k->product, of_bytes = *c;
    int64_t row = c->taps[1] * c->channels, depth = ceil_div(c->taps[0], WORD) * row;
    const Expr *wide = widened_code(x, c->a);
    c->k = (Axis){index_variable(x, depth), depth};
    for (int i = WORD - 1; i >= 0; i--) {
        const Expr *tap = index_scale_add(x, index_div(x, c->k.variable, row), WORD, index_const(x, i));
        const Expr *at = index_scale_add(x, index_min(x, tap, c->taps[0] - 1), row, index_mod(x, c->k.variable, row));
        const Expr *code = expr_replace(x, wide, of_bytes.k.variable, at);
        c->a = i == WORD - 1 ? code : expr_binary(x, OP_OR, expr_binary(x, OP_SHL, c->a, word_const(x, 8)), code);
    }
    c->b = weights_in_words(k);
    c->weights = NULL;
}

Kernel *with_byte_operands(const Cuda *cuda, Kernel *given) {
    Exprs *x = given->exprs;
    ByteOperands operands = byte_operands(given);
    if (!operands.codes || !has_byte_cores(cuda)) return given;
    bool is_narrow = given->product->channels % PIECE_BYTES;
    if (is_narrow && given->product->channels % WORD == 0) return (Kernel *)in_words(given);
    bool has_zero = !expr_is_int(operands.zero, 0);
    if (has_zero && (!given->anchor || given->product->ends[0] || given->product->ends[1])) return given;
    Kernel *k = job_copy(x->job, given, sizeof *k);
    Contraction *c = k->product = job_copy(x->job, k->product, sizeof *c);
    c->dtype = operands.codes->dtype;
    c->a = operands.codes;
    c->weights = operands.weights;
    if (has_zero) {
        const Expr *excess = expr_binary(x, OP_MUL, weights_inside(k, c->weights), operands.zero);
        k->value = expr_replace(x, k->value, c->sum, expr_binary(x, OP_SUB, c->sum, excess));
    }
    if (is_narrow) join_taps_in_words(k);
    return k;
}
