#include "compile/weights.h"

#include "graph/transplant.h"
#include "ops/packing.h"
#include "ops/shaping.h"
#include "ops/weights.h"

enum {
    LEAST_WEIGHTS = 32 << 10,
    LEAST_LENGTH = 64,
    LEAST_TABLE = 1 << 20, /* smaller or narrower ones hold positions and angles rather than embeddings */
    LEAST_TABLE_LENGTH = 256,
    MOST_STEPS = 8
};

/* A large matrix that is gathered from. It is tied if a product reads the same values. */
typedef struct {
    const Node *lines;
    bool is_tied;
} Embeddings;

typedef struct {
    Graph *g;
    int bits;
    Table *quantised;
    LIST(Embeddings) tables;
    const Node **found; /* by the reader's id: a PACKED node */
} Packer;

static int weights_source(const Node *reader) { return reader->op == OP_MATMUL; }

/* The same elements, before any cast from another float type. */
static const Node *without_casts(Graph *g, const Node *x) {
    if (x->op == OP_VIEW) return node_view(g, without_casts(g, x->sources[0]), x->shape, x->as.view);
    return x->op == OP_CAST && dtype_is_float(x->sources[0]->dtype) ? without_casts(g, x->sources[0]) : x;
}

/* The constant [lines, length] of which a node multiplies by or gathers whole lines, or NULL. */
static const Node *lines_read_by(Graph *g, const Node *reader) {
    bool multiplies = reader->op == OP_MATMUL && reader->shape.dims[0] == 1;
    bool gathers = reader->op == OP_GATHER && reader->as.axis == 0 && reader->shape.rank == 2;
    if (reader->constant || !(multiplies || gathers) || dtype_widened(reader->dtype) != DT_F32) return NULL;
    const Node *weights = reader->sources[weights_source(reader)];
    if (!weights->constant || reads_packed(reader, weights_source(reader))) return NULL;
    return without_casts(g, multiplies ? ops_transpose(g, ops_squeeze(g, weights, 1)) : weights);
}

/* ---- Codes that the model scales ---- */

/* A product of two quantised operands is one of integers, which the targets find for themselves. */
static bool is_quantised(const Node *x) {
    for (int steps = 0; steps < MOST_STEPS && !dtype_is_int(x->dtype); steps++) {
        bool moves = x->op == OP_VIEW || x->op == OP_RESHAPE || x->op == OP_ARRANGE || x->op == OP_CHECK;
        if (!moves && x->op != OP_CAST && x->op != OP_SUB && x->op != OP_MUL) return false;
        x = x->sources[0];
    }
    return dtype_is_int(x->dtype) && dtype_size(x->dtype) == 1;
}

/* An operand of an elementwise node, as `lines` shows that node. */
static const Node *operand_of(Graph *g, const Node *lines, int number) {
    if (lines->op != OP_VIEW) return without_casts(g, lines->sources[number]);
    return without_casts(g, node_view(g, lines->sources[0]->sources[number], lines->shape, lines->as.view));
}

static Op operation_of(const Node *lines) { return (lines->op == OP_VIEW ? lines->sources[0] : lines)->op; }

/* Of size 1 on an axis, if it is the same all along that; else NULL. */
static const Node *same_along(Graph *g, const Node *x, int axis) {
    return x->op == OP_VIEW && x->as.view.strides[axis] == 0 ? node_slice(g, x, axis, 0, 1, 1) : NULL;
}

/* Matches (codes - zero) * scale, where the zero and the scale do not change along `axis`. */
static const Node *as_scaled_codes(Graph *g, const Node *lines, DType t, int axis) {
    if (operation_of(lines) != OP_MUL) return NULL;
    const Node *scales = same_along(g, operand_of(g, lines, 1), axis), *codes = operand_of(g, lines, 0);
    const Node *zeros = node_float(g, DT_F32, 0);
    if (operation_of(codes) == OP_SUB) {
        zeros = same_along(g, operand_of(g, codes, 1), axis);
        codes = operand_of(g, codes, 0);
    }
    if (!scales || !zeros || operation_of(codes) != OP_CAST) return NULL;
    codes = operand_of(g, codes, 0);
    if (!dtype_is_int(codes->dtype) || dtype_size(codes->dtype) != 1) return NULL;
    Packed parts = ops_packed_matrix(g, codes, axis ? codes->shape.dims[1] : 1, scales, zeros);
    parts.lines_together = axis ? 0 : parts.lines;
    return node_packed(g, t, parts);
}

static bool is_transpose_of_packed(Graph *g, const Node *lines) {
    return lines->op == OP_VIEW && lines->sources[0]->op == OP_PACKED && ops_transpose(g, lines) == lines->sources[0];
}

/* ---- Floats ---- */

/* Exporters may write tied embeddings twice, once transposed, so they are known by their values. */
static Embeddings *table_like(Packer *p, const Node *lines) {
    for (int i = 0; i < p->tables.count; i++)
        if (ops_same_weights(p->g, p->tables.items[i].lines, lines)) return &p->tables.items[i];
    return NULL;
}

static bool is_large(const Node *lines) {
    return lines->count >= LEAST_WEIGHTS && lines->shape.dims[1] >= LEAST_LENGTH;
}

/* Embeddings suffer most from four bits, and so get eight. */
static const Node *as_quantised(Packer *p, const Node *reader, const Node *lines) {
    Embeddings *table = table_like(p, lines);
    if (!table) return ops_quantise_weights(p->g, reader->dtype, lines, p->bits, p->quantised);
    table->is_tied |= reader->op == OP_MATMUL;
    if (!table->is_tied && (lines->count < LEAST_TABLE || lines->shape.dims[1] < LEAST_TABLE_LENGTH)) return NULL;
    return ops_quantise_weights(p->g, reader->dtype, table->lines, 8, p->quantised);
}

/* ---- The whole function ---- */

static const Node *packed_for(Packer *p, const Node *reader, const Node *lines) {
    Graph *g = p->g;
    if (lines->op == OP_PACKED) return node_packed(g, reader->dtype, packed_parts(lines));
    if (reader->op == OP_MATMUL && is_quantised(reader->sources[0])) return NULL;
    const Node *packed = as_scaled_codes(g, lines, reader->dtype, 1);

    /* Scales that change along a line are slow to apply, which only a large matrix is worth. */
    if (!packed && is_large(lines))
        packed = is_transpose_of_packed(g, lines)
                     ? node_packed(g, reader->dtype, ops_packed_transpose(g, lines->sources[0]))
                     : as_scaled_codes(g, lines, reader->dtype, 0);
    return packed || !p->bits || !is_large(lines) ? packed : as_quantised(p, reader, lines);
}

static const Node *copy_with_packed(void *context, Graph *g, const Node *original, Node like) {
    const Node *found = ((const Packer *)context)->found[original->id];
    if (!found) return node_intern_like(g, like);
    Packed parts = packed_parts(found);
    const Node **constants[] = {&parts.codes, &parts.scales, &parts.zeros};
    for (int i = 0; i < COUNT(constants); i++)
        *constants[i] = node_const(g, (*constants[i])->dtype, (*constants[i])->shape, (*constants[i])->as.data);
    const Node *sources[] = {like.sources[0], like.sources[1]}, *packed = node_packed(g, found->dtype, parts);
    sources[weights_source(original)] =
        original->op == OP_MATMUL ? ops_unsqueeze(g, ops_transpose(g, packed), 0) : packed;
    like.sources = sources;
    return node_intern_like(g, like);
}

void pack_weights(Function *function, int bits, Table *quantised) {
    Graph *g = function->graph;
    NodeList roots = {0};
    for (int i = 0; i < function->outputs.count; i++) PUSH(g->job, roots, function->outputs.items[i].node);
    NodeList nodes = graph_reach(g, roots.items, roots.count, NULL);
    Packer p = {g, bits, quantised, .found = NEW(g->job, const Node *, g->nodes.count)};
    for (int i = 0; bits && i < nodes.count; i++) {
        const Node *lines = nodes.items[i]->op == OP_GATHER ? lines_read_by(g, nodes.items[i]) : NULL;
        if (lines && is_large(lines)) PUSH(g->job, p.tables, (Embeddings){lines});
    }

    /* Products come first, and so tell the gathers which tables are tied. */
    bool any = false;
    for (int i = 0; i < 2 * nodes.count; i++) {
        const Node *node = nodes.items[i % nodes.count];
        const Node *lines = node->op == (i < nodes.count ? OP_MATMUL : OP_GATHER) ? lines_read_by(g, node) : NULL;
        g->origin = node->origin;
        if (lines) any |= (p.found[node->id] = packed_for(&p, node, lines)) != NULL;
    }
    if (!any) return;
    function->graph = graph_create_like(g);
    function_transplant(function, g, copy_with_packed, &p);
}
