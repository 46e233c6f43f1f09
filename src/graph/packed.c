#include "graph/packed.h"

#include "base/narrow.h"
#include "graph/evaluate.h"
#include "graph/intern.h"

static const Node *evaluated(Graph *g, const Node *constant) {
    return node_const(g, constant->dtype, constant->shape, node_values(g, constant));
}

const Node *node_packed(Graph *g, DType t, Packed p) {
    Shape blocks = SHAPE(packed_rows(&p), ceil_div(p.length, p.block));
    REQUIRE(g,
            p.codes->dtype == DT_U8 && p.codes->shape.rank == 2 && p.codes->shape.dims[0] == p.lines &&
                p.codes->shape.dims[1] * 8 >= p.length * p.bits,
            "%s %s does not hold the codes of %s", dtype_name(p.codes->dtype), shape_text(p.codes->shape).text,
            shape_text(SHAPE(p.lines, p.length)).text);
    Scalar zero;
    p.zeros = node_is_uniform(p.zeros, &zero) ? node_scalar(g, p.zeros->dtype, zero) : node_expand(g, p.zeros, blocks);
    const Node *sources[] = {evaluated(g, p.codes), evaluated(g, node_expand(g, p.scales, blocks)),
                             evaluated(g, p.zeros)};
    Attributes as = no_attributes;
    as.packed.bits = p.bits;
    as.packed.block = min64(p.block, p.length);
    as.packed.allows_rounding = p.allows_rounding;
    as.packed.lines_together = p.lines_together;
    as.packed.float_type = p.float_type;
    return node_intern(g, OP_PACKED, t, SHAPE(p.lines, p.length), &as, sources, COUNT(sources));
}

const Node *packed_columns(const Node *operand) {
    if (operand->op != OP_VIEW || operand->sources[0]->op != OP_PACKED) return NULL;
    const Node *packed = operand->sources[0];
    const int64_t *dims = packed->shape.dims, *strides = operand->as.view.strides;
    return shape_equal(operand->shape, SHAPE(1, dims[1], dims[0])) && strides[1] == 1 && strides[2] == dims[1] ? packed
                                                                                                               : NULL;
}

Packed packed_parts(const Node *node) {
    if (node->op == OP_VIEW) node = node->sources[0];
    return (Packed){node->shape.dims[0],
                    node->shape.dims[1],
                    node->as.packed.block,
                    (int)node->as.packed.bits,
                    node->sources[0],
                    node->sources[1],
                    node->sources[2],
                    node->as.packed.allows_rounding,
                    node->as.packed.lines_together,
                    (sprat_dtype)node->as.packed.float_type};
}

/* ---- Evaluating ---- */

static float number_at(const Node *constant, int64_t index) {
    Scalar value = scalar_load(constant->dtype, constant->as.data, constant->shape.rank ? index : 0);
    return dtype_is_float(constant->dtype) ? (float)value.f : (float)value.i;
}

static double decoded(const Packed *p, DType t, int code, float zero, float scale) {
    const double value =
        ((p->float_type ? (float)narrow_float_value(p->float_type, code) : (float)code) - zero) * scale;
    return dtype_is_half(t) ? scalar_narrow(t, (Scalar){.f = value}).f : value;
}

/* A block of narrow codes has few distinct values, so each is worked out once. */
static void decode_line(const Packed *p, DType t, int64_t line, double *values) {
    const uint8_t *codes = packed_line(p, line);
    const bool has_levels = p->bits < 8 && p->block >= 1 << p->bits;
    int64_t place = line / max64(p->lines_together, 1) * p->scales->shape.dims[1];
    for (int64_t start = 0; start < p->length; start += p->block, place++) {
        float scale = number_at(p->scales, place), zero = number_at(p->zeros, place);
        int64_t end = min64(start + p->block, p->length);
        double levels[16];
        for (int code = 0; has_levels && code < 1 << p->bits; code++) levels[code] = decoded(p, t, code, zero, scale);
        for (int64_t i = start; has_levels && p->bits == 2 && i < end; i++) values[i] = levels[code_at(codes, 2, i)];
        for (int64_t i = start; has_levels && p->bits == 4 && i < end; i++) values[i] = levels[code_at(codes, 4, i)];
        for (int64_t i = start; !has_levels && i < end; i++)
            values[i] = decoded(p, t, code_at(codes, p->bits, i), zero, scale);
    }
}

void packed_expand(Job *job, const Node *node, void *result) {
    Packed p = packed_parts(node);
    double *values = job_borrow(job, (size_t)p.length * sizeof *values);
    for (int64_t line = 0; line < p.lines; line++) {
        decode_line(&p, node->dtype, line, values);
        for (int64_t i = 0; i < p.length; i++)
            scalar_store(node->dtype, result, node->op == OP_VIEW ? i * p.lines + line : line * p.length + i,
                         (Scalar){.f = values[i]});
    }
    job_return(job, values);
}

bool reads_packed(const Node *node, int source) {
    if (node->op == OP_MATMUL) return source == 1 && packed_columns(node->sources[1]);
    return node->op == OP_GATHER && source == 0 && node->as.axis == 0 && node->sources[0]->op == OP_PACKED;
}

/* Several totals, so that each addition need not wait for the last. */
static double dot(const double *a, const double *b, int64_t count) {
    double totals[8] = {0}, total = 0;
    int64_t i = 0;
    for (; i + COUNT(totals) <= count; i += COUNT(totals))
        _Pragma("GCC unroll 8") for (int j = 0; j < COUNT(totals); j++) totals[j] += a[i + j] * b[i + j];
    for (; i < count; i++) total += a[i] * b[i];
    for (int j = 0; j < COUNT(totals); j++) total += totals[j];
    return total;
}

static void multiply(Job *job, const Packed *p, DType t, int64_t rows, const void *left, double *values, void *result) {
    double *wide = job_borrow(job, (size_t)(rows * p->length) * sizeof *wide);
    for (int64_t i = 0; i < rows * p->length; i++) wide[i] = scalar_load(t, left, i).f;
    for (int64_t line = 0; line < p->lines; line++) {
        decode_line(p, t, line, values);
        for (int64_t row = 0; row < rows; row++)
            scalar_store(t, result, row * p->lines + line,
                         (Scalar){.f = dot(wide + row * p->length, values, p->length)});
    }
    job_return(job, wide);
}

static void gather(const Packed *p, DType t, int64_t count, const void *indices, double *values, void *result) {
    for (int64_t i = 0, last = -1; i < count; i++) {
        int64_t line = clamp64(scalar_load(DT_I32, indices, i).i, 0, p->lines - 1);
        if (line != last) decode_line(p, t, last = line, values);
        scalar_store(t, result, i, (Scalar){.f = values[i % p->length]});
    }
}

void packed_compute(Job *job, const Node *node, int64_t count, const void *other, void *result) {
    Packed p = packed_parts(node->sources[node->op == OP_MATMUL]);
    double *values = job_borrow(job, (size_t)p.length * sizeof *values);
    if (node->op == OP_MATMUL)
        multiply(job, &p, node->dtype, count / p.lines, other, values, result);
    else
        gather(&p, node->dtype, count, other, values, result);
    job_return(job, values);
}
