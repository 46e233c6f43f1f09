/* Quantised contractions on the integer tensor cores. Those multiply the codes as they are, and take padding as 0, so
 * the epilogue takes off what the zero point added. */
#include "backend/cuda/cuda.h"

#include "kernel/bytes.h"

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

Kernel *with_byte_operands(const Cuda *cuda, Kernel *given) {
    Exprs *x = given->exprs;
    ByteOperands operands = byte_operands(given);
    if (!operands.codes || !has_byte_cores(cuda) || given->product->channels % PIECE_BYTES) return given;
    bool has_zero = !expr_is_int(operands.zero, 0);
    if (has_zero && (!given->anchor || given->product->ends[0] || given->product->ends[1])) return given;
    Kernel *k = job_copy(x->job, given, sizeof *k);
    Contraction *c = k->product = job_copy(x->job, k->product, sizeof *c);
    c->dtype = operands.codes->dtype;
    c->a = operands.codes;
    c->weights = operands.weights;
    if (!has_zero) return k;
    const Expr *excess = expr_binary(x, OP_MUL, weights_inside(k, c->weights), operands.zero);
    k->value = expr_replace(x, k->value, c->sum, expr_binary(x, OP_SUB, c->sum, excess));
    return k;
}
