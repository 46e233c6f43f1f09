#include "support/random_graph.h"

#include "support/maker.h"
#include <math.h>

enum {
    MOST_ELEMENTS = 200000,
    MOST_PRODUCTS = 20000000,
    MOST_HALF_TERMS = 16000, /* a longer sum may overflow float16 in the evaluator, and not in a fused kernel */
    NETWORK_EVERY = 8
};

int64_t below(uint64_t *state, int64_t end) {
    *state = hash_mix(*state, 0x632be59bd9b4e019U) + 1;
    return (int64_t)(hash_mix(*state, 1) >> 8) % end;
}

static void *scaled_values(Job *job, DType t, int64_t count, uint64_t seed, double scale) {
    void *values = job_alloc(job, (size_t)count, (size_t)dtype_size(t));
    for (int64_t i = 0; i < count; i++) {
        Scalar value = {.i = below(&seed, 15) - 5};
        if (dtype_is_float(t)) value.f = (double)(below(&seed, 2001) - 1000) / 1000 * scale;
        scalar_store(t, values, i, value);
    }
    return values;
}

void *random_values(Job *job, DType t, int64_t count, uint64_t seed) { return scaled_values(job, t, count, seed, 1); }

int64_t some_size(Maker *m) { return ONE_OF(int, 1, 1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 16, 17, 24, 32, 33, 64, 70); }

static int64_t some_channels(Maker *m) { return ONE_OF(int, 8, 16, 20, 24, 32, 40, 64, 72, 96, 128, 130, 256); }

const Node *input(Maker *m, DType t, Shape shape) {
    const Node *node = node_input(m->g, m->function->inputs.count, t, shape);
    const char *name = job_format(m->g->job, "in%d", m->function->inputs.count);
    PUSH(m->g->job, m->function->inputs, (FunctionPort){.name = name, .type = dtype_info[t].public_type, .node = node});
    return node;
}

const Node *constant(Maker *m, Shape shape, double scale) {
    return node_const(m->g, m->type, shape,
                      scaled_values(m->g->job, m->type, shape_count(shape), (uint64_t)BELOW(1 << 30), scale));
}

/* An earlier node of the right size if there is one, so that nodes are shared. */
static const Node *operand(Maker *m, Shape shape) {
    for (int tries = 0; tries < 4; tries++) {
        const Node *old = m->made.items[BELOW(m->made.count)];
        if (old->count == shape_count(shape)) return node_reshape(m->g, old, shape);
    }
    return BELOW(2) ? constant(m, shape, 1) : input(m, m->type, shape);
}

const Node *scaled(Maker *m, const Node *x, double scale) {
    return dtype_is_float(m->type) ? node_binary(m->g, OP_MUL, x, node_float(m->g, m->type, scale)) : x;
}

int some_axis(Maker *m, const Node *x) { return (int)BELOW(x->shape.rank); }

const Node *unary(Maker *m, const Node *x) {
    Graph *g = m->g;
    if (!dtype_is_float(m->type)) {
        DType other = ONE_OF(DType, DT_BOOL, DT_I8, DT_U8, DT_I16, DT_U32, DT_I64, DT_F32, DT_F64);
        return BELOW(2) ? node_cast(g, node_cast(g, x, other), m->type)
                        : node_unary(g, ONE_OF(Op, OP_NEG, OP_ABS, OP_NOT), x);
    }
    switch (BELOW(4)) {
    case 0: return node_binary(g, OP_MAX, x, node_float(g, m->type, 0));
    case 1: return node_unary(g, OP_EXP, node_unary(g, OP_NEG, node_unary(g, OP_ABS, x)));
    case 2: return node_cast(g, node_unary(g, OP_TANH, node_cast(g, x, m->type == DT_F64 ? DT_F64 : DT_F32)), m->type);
    default: return node_unary(g, ONE_OF(Op, OP_TANH, OP_ERF, OP_SIN, OP_ATAN, OP_NEG), x);
    }
}

static const Node *binary(Maker *m, const Node *x) {
    Shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++)
        if (BELOW(4) == 0) shape.dims[i] = 1;
    const Node *y = operand(m, shape);
    if (BELOW(6) == 0) {
        const Node *test = dtype_is_float(m->type) ? input(m, m->type, shape) : x;
        return node_select(m->g, node_binary(m->g, ONE_OF(Op, OP_LT, OP_LE, OP_EQ), test, node_int(m->g, m->type, 0)),
                           x, y);
    }
    if (dtype_is_float(m->type) || BELOW(2))
        return node_binary(m->g, ONE_OF(Op, OP_ADD, OP_ADD, OP_SUB, OP_MUL, OP_MIN, OP_MAX), x, y);
    return node_binary(m->g, ONE_OF(Op, OP_DIV, OP_REM, OP_AND, OP_OR, OP_XOR, OP_SHL, OP_SHR), x, y);
}

const Node *permute(Maker *m, const Node *x) {
    int order[MAX_RANK] = {0};
    for (int i = 0; i < x->shape.rank; i++) {
        int j = (int)BELOW(i + 1);
        order[i] = order[j];
        order[j] = i;
    }
    return node_permute(m->g, x, order);
}

static const Node *with_rank(Maker *m, const Node *x, int rank) {
    if (x->shape.rank == rank && BELOW(4)) return x;
    Shape shape = {.rank = rank};
    int64_t rest = x->count;
    for (int i = rank - 1; i >= 0; i--) {
        shape.dims[i] = i ? some_size(m) : rest;
        while (rest % shape.dims[i]) shape.dims[i]--;
        rest /= shape.dims[i];
    }
    return node_reshape(m->g, x, shape);
}

static const Node *reshape(Maker *m, const Node *x) { return with_rank(m, x, 1 + (int)BELOW(4)); }

static const Node *slice(Maker *m, const Node *x) {
    int axis = some_axis(m, x);
    int64_t size = x->shape.dims[axis], start = BELOW(size), step = ONE_OF(int, 1, 1, 1, 2, 3, -1, -2);
    int64_t most = step > 0 ? ceil_div(size - start, step) : ceil_div(start + 1, -step);
    return node_slice(m->g, x, axis, start, BELOW(2) ? most : 1 + BELOW(most), step);
}

const Node *pad(Maker *m, const Node *x) {
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    before[some_axis(m, x)] = BELOW(4);
    after[some_axis(m, x)] = BELOW(4);
    return node_pad(m->g, x, before, after, scalar_cast(DT_I32, m->type, (Scalar){.i = BELOW(2)}));
}

static const Node *concat(Maker *m, const Node *x) {
    int axis = some_axis(m, x), count = 2 + (int)BELOW(4);
    const Node *parts[5];
    for (int i = 0; i < count; i++) {
        Shape shape = x->shape;
        if (BELOW(2)) shape.dims[axis] = 1 + BELOW(9);
        parts[i] = operand(m, shape);
    }
    parts[BELOW(count)] = x;
    return node_concat(m->g, parts, count, axis);
}

/* As in a dense block, each layer reads all the earlier ones. */
static const Node *growing_concat(Maker *m, const Node *x) {
    int axis = some_axis(m, x);
    const Node *parts[4] = {unary(m, x)}, *all = parts[0];
    bool nested = BELOW(2);
    for (int count = 2; count <= COUNT(parts); count++) {
        parts[count - 1] =
            unary(m, node_slice(m->g, all, axis, all->shape.dims[axis] - 1, 1 + BELOW(all->shape.dims[axis]), -1));
        all = nested ? node_concat(m->g, (const Node *[]){all, parts[count - 1]}, 2, axis)
                     : node_concat(m->g, parts, count, axis);
    }
    return all;
}

uint32_t some_axes(Maker *m, const Node *x) {
    return BELOW(2) ? 1U << (x->shape.rank - 1) : (uint32_t)BELOW(1 << x->shape.rank);
}

static const Node *reduce_over(Maker *m, const Node *x, uint32_t axes) {
    Op op = ONE_OF(Op, OP_ADD, OP_ADD, OP_MAX, OP_MIN);
    const Node *total = node_reduce(m->g, op, x, axes);
    if (op == OP_ADD && dtype_is_half(m->type) && x->count / total->count > MOST_HALF_TERMS) {
        const Node *wide = node_reduce(m->g, op, node_cast(m->g, x, DT_F32), axes);
        const Node *share = node_float(m->g, DT_F32, (double)total->count / (double)x->count);
        return node_cast(m->g, node_binary(m->g, OP_MUL, wide, share), m->type);
    }
    return op == OP_ADD ? scaled(m, total, (double)total->count / (double)x->count) : total;
}

static const Node *reduce(Maker *m, const Node *x) { return reduce_over(m, x, some_axes(m, x)); }

static const Node *normalise_over(Maker *m, const Node *x, uint32_t axes) {
    for (int64_t rounds = 1 + BELOW(2); rounds > 0; rounds--)
        x = unary(m, node_binary(m->g, OP_SUB, x, reduce_over(m, x, axes)));
    return x;
}

static const Node *normalise(Maker *m, const Node *x) { return normalise_over(m, x, some_axes(m, x)); }

static const Node *matmul(Maker *m, const Node *x) {
    x = with_rank(m, x, 3);
    if (BELOW(4) == 0) x = scaled(m, slice(m, x), 0.7);
    int64_t batch = BELOW(2) ? x->shape.dims[0] : 1, depth = x->shape.dims[2], columns = some_size(m);
    if (batch * depth * columns > MOST_ELEMENTS) return x;
    double scale = 1 / sqrt((double)depth);
    if (BELOW(2)) return node_matmul(m->g, x, constant(m, SHAPE(batch, depth, columns), scale));
    const Node *b = BELOW(2) ? operand(m, SHAPE(batch, depth, columns))
                             : node_permute(m->g, operand(m, SHAPE(batch, columns, depth)), (int[]){0, 2, 1});
    return scaled(m, node_matmul(m->g, x, b), scale);
}

/* The middle of an inverted residual block: a ReLU between two matmuls leaves zeros for the second to skip. */
static const Node *bottleneck(Maker *m, const Node *x) {
    x = with_rank(m, x, 2);
    int64_t depth = x->shape.dims[1], middle = 8 * (8 + BELOW(32)), columns = 16 + BELOW(100);
    if (max64(x->shape.dims[0], depth) * middle > MOST_ELEMENTS) return x;
    const Node *wide = node_matmul(m->g, x, constant(m, SHAPE(depth, middle), 1 / sqrt((double)depth)));
    const Node *weights = constant(m, SHAPE(middle, columns), 1 / sqrt((double)middle));
    return node_matmul(m->g, node_binary(m->g, OP_MAX, wide, node_int(m->g, m->type, 0)), weights);
}

static const Node *attention(Maker *m, const Node *x) {
    x = with_rank(m, x, 3);
    int64_t batch = x->shape.dims[0], depth = x->shape.dims[2], keys = some_size(m);
    if (batch * max64(x->shape.dims[1], depth) * keys > MOST_ELEMENTS) return x;
    const Node *turned = node_permute(m->g, input(m, m->type, SHAPE(batch, keys, depth)), (int[]){0, 2, 1});
    const Node *weights = normalise_over(m, scaled(m, node_matmul(m->g, x, turned), 1 / sqrt((double)depth)), 4);
    return scaled(m, node_matmul(m->g, weights, operand(m, SHAPE(batch, keys, depth))), 1 / sqrt((double)keys));
}

static const Node *conv(Maker *m, const Node *x) {
    x = with_rank(m, x, 4);
    Window window = {0};
    int64_t taps[2], channels = x->shape.dims[3],
                     groups = ONE_OF(int64_t, 1, 1, 1, channels, channels, channels % 2 ? 1 : 2);
    bool plain = BELOW(2);
    for (int i = 0; i < 2; i++) {
        taps[i] = plain ? 3 : ONE_OF(int, 1, 2, 3, 5, 7);
        window.stride[i] = plain ? 1 : 1 + BELOW(2);
        window.dilation[i] = plain || BELOW(4) ? 1 : 2;
        window.pad_before[i] = plain ? 1 : BELOW(taps[i]);
        int64_t missing = (taps[i] - 1) * window.dilation[i] + 1 - x->shape.dims[i + 1] - window.pad_before[i];
        window.pad_after[i] = max64(plain ? 1 : BELOW(taps[i]), missing);
    }
    Shape shape = SHAPE(groups, taps[0], taps[1], channels / groups, groups > 2 ? ONE_OF(int, 1, 1, 2) : some_size(m));
    if (shape_count(shape) > MOST_ELEMENTS) return x;
    double scale = 1 / sqrt((double)shape_span(shape, 1, 4));
    return node_conv(m->g, x, BELOW(8) ? constant(m, shape, scale) : scaled(m, input(m, m->type, shape), scale),
                     window);
}

/* A layer as networks have them, on an image large enough for Winograd, bands and chains. */
static const Node *layer(Maker *m, const Node *x) {
    int64_t channels = x->shape.dims[3], kind = BELOW(5), groups = kind < 2 ? channels : 1;
    int64_t taps = kind < 2 ? ONE_OF(int, 3, 3, 5, 7, 9) : kind < 4 ? 1 : 3, stride = BELOW(5) ? 1 : 2;
    int64_t most = min64(MOST_ELEMENTS / (x->count / channels), MOST_PRODUCTS / (x->count * taps * taps));
    int64_t columns = groups > 1 ? ONE_OF(int, 1, 1, 1, 2) : clamp64(some_channels(m), 1, max64(most, 1));
    int64_t before = BELOW(4) ? taps / 2 : BELOW(taps), after = taps - 1 - before;
    Window window = {{stride, stride}, {1, 1}, {before, after}, {after, before}};
    Shape shape = SHAPE(groups, taps, taps, channels / groups, columns);
    x = node_conv(m->g, x, constant(m, shape, 2 / sqrt((double)shape_span(shape, 1, 4))), window);
    if (BELOW(4)) x = node_binary(m->g, OP_ADD, x, constant(m, SHAPE(groups * columns), 1));
    return BELOW(2) ? node_binary(m->g, OP_MAX, x, node_int(m->g, m->type, 0)) : BELOW(2) ? unary(m, x) : x;
}

static const Node *pool(Maker *m, const Node *x) {
    x = pad(m, with_rank(m, x, 3));
    const int64_t *dims = x->shape.dims, taps = 1 + BELOW(min64(dims[1], 4)), stride = 1 + BELOW(2);
    View windows = {.strides = {dims[1] * dims[2], stride * dims[2], 1, dims[2]}};
    return reduce_over(m, node_view(m->g, x, SHAPE(dims[0], (dims[1] - taps) / stride + 1, dims[2], taps), windows), 8);
}

static const Node *indices_for(Maker *m, const Node *x, int axis) {
    Shape shape = x->shape;
    shape.dims[axis] = 1 + BELOW(6);
    Shape given = shape;
    for (int i = 0; i < shape.rank; i++)
        if (i != axis && BELOW(2)) given.dims[i] = 1;
    return node_expand(m->g, input(m, DT_I32, given), shape);
}

static const Node *gather(Maker *m, const Node *x) {
    int axis = some_axis(m, x);
    return node_gather(m->g, x, indices_for(m, x, axis), axis);
}

static const Node *along_a_line(Maker *m, const Node *x) {
    int axis = some_axis(m, x);
    if (BELOW(3) == 0)
        return scaled(m, node_scan(m->g, ONE_OF(Op, OP_ADD, OP_MAX), x, axis), 1 / (double)x->shape.dims[axis]);
    if (BELOW(2) == 0)
        return node_gather(m->g, x,
                           node_sort(m->g, dtype_is_float(m->type) ? input(m, m->type, x->shape) : x, axis, BELOW(2),
                                     x->shape.dims[axis]),
                           axis);
    const Node *indices = indices_for(m, x, axis);
    return node_scatter(m->g, ONE_OF(Op, OP_SELECT, OP_ADD, OP_MIN), x, indices, operand(m, indices->shape), axis);
}

void output(Maker *m, const Node *node) {
    const char *name = job_format(m->g->job, "out%d", m->function->outputs.count);
    PUSH(m->g->job, m->function->outputs,
         (FunctionPort){.name = name, .type = dtype_info[node->dtype].public_type, .node = node});
}

void random_graph(Function *function, uint64_t seed, int steps) {
    typedef const Node *Step(Maker *, const Node *);
    static Step *const kinds[] = {unary, unary,  binary,       binary,    binary,         permute,   reshape, slice,
                                  pad,   concat, reduce,       normalise, matmul,         matmul,    conv,    conv,
                                  pool,  gather, along_a_line, attention, growing_concat, bottleneck};
    static Step *const network_kinds[] = {layer, layer, layer, layer, layer, layer, unary, binary, normalise, pad};
    Maker maker = {.function = function, .g = function->graph, .state = seed}, *m = &maker;
    m->type = ONE_OF(DType, DT_F32, DT_F32, DT_F32, DT_F32, DT_F16, DT_F16, DT_F16, DT_F16, DT_F64, DT_I32, DT_I32,
                     DT_I64, DT_U8, DT_I16);
    Shape shape = {.rank = 1 + (int)BELOW(4)};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = some_size(m);
    while (shape_count(shape) > MOST_ELEMENTS / 8) shape.dims[BELOW(shape.rank)] = 1 + BELOW(3);
    bool is_network = seed % NETWORK_EVERY == NETWORK_EVERY - 1;
    if (is_network) {
        m->type = ONE_OF(DType, DT_F32, DT_F32, DT_F16);
        shape = SHAPE(ONE_OF(int, 1, 1, 2), 1, 5 + BELOW(40), some_channels(m));
        shape.dims[1] = 1 + BELOW(min64(MOST_ELEMENTS / shape_count(shape), 150));
    }
    PUSH(m->g->job, m->made, input(m, m->type, shape));
    for (int step = 0; step < steps; step++) {
        const Node *x = m->made.items[BELOW(5) ? m->made.count - 1 : BELOW(m->made.count)];
        const Node *y = (is_network ? network_kinds[BELOW(COUNT(network_kinds))] : kinds[BELOW(COUNT(kinds))])(m, x);
        if (y->count > MOST_ELEMENTS) continue;
        if (x != m->made.items[m->made.count - 1] || BELOW(12) == 0) output(m, m->made.items[m->made.count - 1]);
        PUSH(m->g->job, m->made, y);
    }
    output(m, m->made.items[m->made.count - 1]);
}
