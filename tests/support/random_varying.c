/* Random graphs whose sizes and control flow vary. Every step is valid at every size in range, 0 included. */
#include "graph/control.h"
#include "support/maker.h"
#include "support/random_graph.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_ELEMENTS = 100000, NETWORK_EVERY = 5 };

typedef const Node *Step(Maker *m, const Node *x);

static int64_t most_of(const Maker *m, Size size) { return size_bounds(m->g, size).high; }

static int64_t most_elements(const Maker *m, Shape shape) {
    int64_t count = 1;
    for (int i = 0; i < shape.rank; i++) count = min64(count * max64(most_of(m, shape.dims[i]), 1), INT32_MAX);
    return count;
}

/* Something of any shape, and different at each place. */
static const Node *operand(Maker *m, Shape shape) {
    Graph *g = m->g;
    for (int tries = 0; tries < 6; tries++) {
        const Node *old = m->made.items[BELOW(m->made.count)];
        if (old->count == size_span(g, shape, 0, shape.rank)) return node_reshape(g, old, shape);
    }
    if (!shape_varies(shape)) return constant(m, shape, 1);
    const Node *mixed = node_int(g, DT_I32, BELOW(9));
    for (int i = 0; i < shape.rank; i++)
        mixed = node_binary(g, OP_ADD, mixed,
                            node_binary(g, OP_MUL, node_iota(g, shape, i), node_int(g, DT_I32, 1 + BELOW(6))));
    return scaled(m, node_cast(g, node_binary(g, OP_REM, mixed, node_int(g, DT_I32, 7)), m->type), 0.125);
}

/* From 0 to `most`: a number, something that the inputs' shapes give, or something that the data decides. */
static Size size_up_to(Maker *m, Size most) {
    Graph *g = m->g;
    switch (BELOW(4)) {
    case 0: return size_min(g, most, BELOW(6));
    case 1: return size_div(g, most, 2 + BELOW(2));
    case 2: return size_max(g, size_sub(g, most, BELOW(4)), 0);
    default: return size_clamp(g, size_of_element(g, input(m, DT_I32, SHAPE(1)), 0), 0, most);
    }
}

static const Node *per_term(Maker *m, const Node *sum, Size terms) {
    if (!dtype_is_float(m->type)) return sum;
    return node_cast(
        m->g, node_binary(m->g, OP_DIV, node_cast(m->g, sum, DT_F32), size_as(m->g, size_max(m->g, terms, 1), DT_F32)),
        m->type);
}

/* ---- Movement ---- */

static const Node *binary(Maker *m, const Node *x) {
    Shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++)
        if (BELOW(4) == 0) shape.dims[i] = 1;
    return node_binary(m->g, ONE_OF(Op, OP_ADD, OP_SUB, OP_MUL, OP_MAX), x, operand(m, shape));
}

/* Deals the sizes, and the factors of the fixed ones, out to `rank` axes: mostly in order, as models do. */
static const Node *with_rank(Maker *m, const Node *x, int rank) {
    if (x->shape.rank == rank && BELOW(3)) return x;
    Shape shape = {rank, {1, 1, 1, 1}};
    bool in_order = BELOW(5);
    for (int i = 0, axis = 0; i < x->shape.rank; i++) {
        Size size = x->shape.dims[i];
        bool splits = !size_varies(size) && size % 2 == 0 && BELOW(2);
        for (int part = 0; part <= splits; part++) {
            shape.dims[axis] = size_mul(m->g, shape.dims[axis], !splits ? size : part ? size / 2 : 2);
            axis = (int)(in_order ? min64(axis + (BELOW(4) > 0), rank - 1) : BELOW(rank));
        }
    }
    return node_reshape(m->g, x, shape);
}

static const Node *reshape(Maker *m, const Node *x) { return with_rank(m, x, 1 + (int)BELOW(4)); }

static const Node *slice(Maker *m, const Node *x) {
    Graph *g = m->g;
    int axis = some_axis(m, x);
    Size size = x->shape.dims[axis], start = BELOW(2) ? 0 : size_up_to(m, size),
         rest = size_max(g, size_sub(g, size, start), 0);
    int64_t step = ONE_OF(int, 1, 1, 1, 2, 3, -1, -2);
    Size count = size_ceil_div(g, BELOW(2) ? rest : size_up_to(m, rest), llabs(step));
    if (count == 0) return x;
    return node_slice(g, x, axis, step > 0 ? start : size_sub(g, rest, 1), count, step);
}

static const Node *pad_by_sizes(Maker *m, const Node *x) {
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    int axis = some_axis(m, x);
    before[axis] = BELOW(2) ? 0 : size_up_to(m, 5);
    after[axis] = BELOW(2) ? size_sub(m->g, most_of(m, x->shape.dims[axis]), x->shape.dims[axis])
                           : size_up_to(m, x->shape.dims[axis]);
    return node_pad(m->g, x, before, after, scalar_cast(DT_I32, m->type, (Scalar){.i = BELOW(2)}));
}

static const Node *concat(Maker *m, const Node *x) {
    int axis = some_axis(m, x), count = 2 + (int)BELOW(2);
    const Node *parts[3];
    for (int i = 0; i < count; i++) {
        Shape shape = x->shape;
        if (BELOW(2)) shape.dims[axis] = BELOW(2) ? 1 + BELOW(9) : size_up_to(m, shape.dims[axis]);
        parts[i] = operand(m, shape);
    }
    parts[BELOW(count)] = x;
    return node_concat(m->g, parts, count, axis);
}

static const Node *update(Maker *m, const Node *x) {
    Shape shape = x->shape;
    Size starts[MAX_RANK] = {0};
    int axis = some_axis(m, x);
    starts[axis] = size_up_to(m, shape.dims[axis]);
    shape.dims[axis] = size_up_to(m, size_max(m->g, size_sub(m->g, shape.dims[axis], starts[axis]), 0));
    return node_update(m->g, x, operand(m, shape), starts);
}

/* ---- Combining ---- */

static const Node *reduce_over(Maker *m, const Node *x, uint32_t axes) {
    Graph *g = m->g;
    Size terms = 1;
    for (int i = 0; i < x->shape.rank; i++)
        if (axes >> i & 1) terms = size_mul(g, terms, x->shape.dims[i]);
    if (BELOW(2)) return node_binary(g, OP_MAX, node_reduce(g, OP_MAX, x, axes), node_int(g, m->type, -9));
    return per_term(m, node_reduce(g, OP_ADD, node_cast(g, x, dtype_widened(m->type)), axes), terms);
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
    Size depth = x->shape.dims[2],
         columns = BELOW(4) ? ONE_OF(int64_t, some_size(m), some_size(m), 1100) : x->shape.dims[1];
    Shape shape = SHAPE(BELOW(3) ? 1 : x->shape.dims[0], depth, columns);
    if (most_elements(m, shape) > 4 * MOST_ELEMENTS || most_of(m, depth) > 2000) return x;
    return scaled(m, node_matmul(m->g, x, operand(m, shape)), 1 / sqrt((double)max64(most_of(m, depth), 1)));
}

static const Node *attention(Maker *m, const Node *x) {
    x = with_rank(m, x, 3);
    const Size *sizes = x->shape.dims;
    if (most_elements(m, SHAPE(sizes[0], sizes[1], sizes[1])) > MOST_ELEMENTS || most_of(m, sizes[2]) > 2000) return x;
    const Node *scores = per_term(m, node_matmul(m->g, x, node_permute(m->g, unary(m, x), (int[]){0, 2, 1})), sizes[2]);
    return per_term(m, node_matmul(m->g, normalise_over(m, scores, 4), x), sizes[1]);
}

static const Node *conv(Maker *m, const Node *x) {
    if (x->shape.rank != 4 || size_varies(x->shape.dims[3])) {
        x = with_rank(m, x, 3);
        x = node_binary(m->g, OP_MUL,
                        node_reshape(m->g, x, SHAPE(x->shape.dims[0], x->shape.dims[1], x->shape.dims[2], 1)),
                        constant(m, SHAPE(ONE_OF(int, 1, 3, 8)), 1));
    }
    int64_t channels = x->shape.dims[3], taps = ONE_OF(int, 1, 1, 3, 3, 3, 5, 7), groups = BELOW(3) ? 1 : channels;
    Window window = {0};
    for (int i = 0; i < 2; i++) {
        window.stride[i] = BELOW(5) ? 1 : 2;
        window.dilation[i] = BELOW(8) ? 1 : 2;
        window.pad_before[i] = BELOW(4) ? taps / 2 : BELOW(taps);
        int64_t missing =
            (taps - 1) * window.dilation[i] + 1 - size_bounds(m->g, x->shape.dims[i + 1]).low - window.pad_before[i];
        window.pad_after[i] = max64(BELOW(4) ? taps / 2 : 0, missing);
    }
    Shape shape = SHAPE(groups, taps, taps, channels / groups, groups > 1 ? 1 : ONE_OF(int, 3, 16, 20, 32, 48));
    if (!channels || shape_count(shape) > MOST_ELEMENTS || most_of(m, x->count) > MOST_ELEMENTS) return x;
    x = node_conv(m->g, x, constant(m, shape, 1 / sqrt((double)shape_span(shape, 1, 4))), window);
    return BELOW(2) ? node_binary(m->g, OP_ADD, x, constant(m, SHAPE(x->shape.dims[3]), 1)) : x;
}

static const Node *pool(Maker *m, const Node *x) {
    Graph *g = m->g;
    int64_t taps = 2 + BELOW(3), stride = 1 + BELOW(2);
    x = node_pad(g, with_rank(m, x, 3), (Size[]){0, 1, 0}, (Size[]){0, taps - 1, 0}, (Scalar){0});
    const Size *sizes = x->shape.dims;
    Shape shape = SHAPE(sizes[0], size_div(g, size_add(g, sizes[1], stride - taps), stride), sizes[2], taps);
    return reduce_over(m, node_arrange(g, x, shape, (Stride[]){{1, 1}, {(int32_t)stride, 2}, {1, 4}, {1, 2}}, NULL), 8);
}

static const Node *indices_for(Maker *m, const Node *x, int axis, Size count) {
    Shape shape = x->shape;
    shape.dims[axis] = count;
    const Node *scattered = node_binary(m->g, OP_MUL, node_iota(m->g, shape, axis), input(m, DT_I32, SHAPE(1)));
    return node_binary(m->g, OP_REM, node_binary(m->g, OP_ADD, scattered, node_iota(m->g, shape, some_axis(m, x))),
                       node_int(m->g, DT_I32, 11));
}

static const Node *along_a_line(Maker *m, const Node *x) {
    Graph *g = m->g;
    int axis = some_axis(m, x);
    Size size = x->shape.dims[axis], some = size_up_to(m, size);
    switch (most_of(m, size) > 1000 ? 0 : BELOW(4)) {
    case 0: return node_gather(g, x, indices_for(m, x, axis, some), axis);
    case 1: return per_term(m, node_scan(g, ONE_OF(Op, OP_ADD, OP_MAX), x, axis), size);
    case 2: return node_gather(g, x, node_sort(g, indices_for(m, x, axis, size), axis, BELOW(2), size), axis);
    default: break;
    }
    const Node *indices = indices_for(m, x, axis, some);
    return node_scatter(g, ONE_OF(Op, OP_SELECT, OP_MIN), x, indices, operand(m, indices->shape), axis);
}

/* ---- Control flow ---- */

static Step branch, loop;

/* What an arm or a body makes is not offered to later steps. */
static const Node *keeping_shape(Maker *m, const Node *x) {
    const Node *y = ONE_OF(Step *, unary, binary, normalise, update, update, loop, branch)(m, x);
    return shape_equal(y->shape, x->shape) ? y : unary(m, x);
}

static const Node *some_condition(Maker *m, const Node *x) {
    Size size = size_up_to(m, size_add(m->g, x->shape.dims[some_axis(m, x)], 3));
    return size_as(m->g, size_mod(m->g, size, 2), DT_BOOL);
}

static const Node *branch(Maker *m, const Node *x) {
    const Node *arms[2][2], *results[2];
    for (int i = 0; i < 2; i++) {
        arms[i][0] = BELOW(2) ? unary(m, x) : ONE_OF(Step *, binary, normalise, slice, concat, pad, reduce)(m, x);
        arms[i][1] = reduce_over(m, arms[i][0], (1U << x->shape.rank) - 1);
    }
    node_branch(m->g, some_condition(m, x), arms[0], arms[1], 2, results);
    return node_binary(m->g, OP_ADD, results[0], results[1]);
}

/* Two values that change places, and a third that gains a slice at each trip. */
static const Node *loop(Maker *m, const Node *x) {
    Graph *g = m->g;
    if (g->loop_depth == 2 || most_elements(m, x->shape) > MOST_ELEMENTS / 8) return x;
    int axis = some_axis(m, x);
    Size limit = BELOW(2) ? 3 : size_up_to(m, size_min(g, size_add(g, x->shape.dims[axis], 1), 4));
    Loop *l = loop_open(g, limit, BELOW(4) ? NULL : some_condition(m, x));
    int64_t most[MAX_RANK] = {0};
    most[axis] = most_of(m, x->shape.dims[axis]) + 4;
    const Node *a = loop_carry(l, x, NULL), *b = loop_carry(l, unary(m, x), NULL), *all = loop_carry(l, x, most);
    bool swaps = BELOW(2);
    const Node *next = keeping_shape(m, swaps ? node_binary(g, OP_SUB, b, a) : a);
    const Node *slice = node_binary(g, OP_ADD, reduce_over(m, next, 1U << axis), size_as(g, loop_trip(l), m->type));
    const Node *nexts[] = {next, swaps ? a : b, node_concat(g, (const Node *[]){all, slice}, 2, axis)}, *results[3];
    loop_close(l, nexts, BELOW(2) ? NULL : size_as(g, size_less(g, loop_trip(l), size_up_to(m, 3)), DT_BOOL), results);
    return BELOW(3) ? node_binary(g, OP_ADD, results[0], results[1]) : results[2];
}

static Size some_range(Maker *m, int axis, int64_t most) {
    return size_given(m->g, m->function->inputs.count, axis, (Bounds){min64(ONE_OF(int, 0, 0, 1, 1, 3), most), most});
}

void random_varying_graph(Function *function, uint64_t seed, int steps) {
    static Step *const kinds[] = {unary,  binary,    binary,       permute, permute,      reshape, reshape,   slice,
                                  slice,  pad,       pad_by_sizes, concat,  update,       reduce,  normalise, matmul,
                                  matmul, attention, conv,         pool,    along_a_line, branch,  loop};
    static Step *const network_kinds[] = {conv, conv, conv, conv, conv, unary, binary, normalise, pad};
    Maker maker = {.function = function, .g = function->graph, .state = ~seed}, *m = &maker;
    m->type = ONE_OF(DType, DT_F32, DT_F32, DT_F32, DT_F32, DT_F16, DT_F16, DT_I32, DT_I64, DT_I16);
    bool is_network = seed % NETWORK_EVERY == NETWORK_EVERY - 1;
    Shape shape = {.rank = 1 + (int)BELOW(4)};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = some_size(m);
    while (shape_count(shape) > MOST_ELEMENTS / 16) shape.dims[BELOW(shape.rank)] = 1 + BELOW(3);
    if (is_network) {
        m->type = ONE_OF(DType, DT_F32, DT_F32, DT_F16);
        shape = SHAPE(ONE_OF(int, 1, 2), 2 + BELOW(24), 5 + BELOW(30), ONE_OF(int, 3, 8, 16, 24, 32));
    }
    for (int i = 0; i < shape.rank - is_network; i++)
        if (BELOW(3)) shape.dims[i] = some_range(m, i, shape.dims[i]);
    PUSH(m->g->job, m->made, input(m, m->type, shape));
    for (int step = 0; step < steps; step++) {
        const Node *x = m->made.items[BELOW(5) ? m->made.count - 1 : BELOW(m->made.count)];
        const Node *y = (is_network ? network_kinds[BELOW(COUNT(network_kinds))] : kinds[BELOW(COUNT(kinds))])(m, x);
        if (most_elements(m, y->shape) > MOST_ELEMENTS || y->count == 0) continue;
        if (x != m->made.items[m->made.count - 1] || BELOW(12) == 0) output(m, m->made.items[m->made.count - 1]);
        PUSH(m->g->job, m->made, y);
    }
    output(m, m->made.items[m->made.count - 1]);
}
