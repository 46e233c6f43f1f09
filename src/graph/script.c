#include "graph/script.h"

#include "graph/intern.h"

Script script_of_outputs(Graph *g, const Node *const *outputs, int count) {
    Script script = {.graph = g};
    for (int i = 0; i < count; i++) PUSH(g->job, script.statements, (Statement){STORE_OUTPUT, i, outputs[i]});
    return script;
}

const Node *node_variable(Graph *g, VariableRead read, DType t, Shape shape) {
    Attributes as = no_attributes;
    as.variable.index = read.index, as.variable.offset = read.offset, as.variable.version = read.version;
    as.variable.low = read.low, as.variable.high = read.high;
    return node_intern(g, OP_VARIABLE, t, shape, &as, NULL, 0);
}

const Node *node_assemble(Graph *g, Assembly assembly, NodeList sources, DType t, Shape shape, const Live *live) {
    Node like = {OP_ASSEMBLE, t, shape, .as = no_attributes, .source_count = sources.count, .sources = sources.items,
                 .live = live};
    like.as.data = job_copy(g->job, &assembly, sizeof assembly);
    return node_intern_like(g, like);
}

bool node_is_in_place(const Node *node) {
    if (node->op == OP_SCATTER) return node->as.in_place;
    return node->op == OP_ASSEMBLE && ((const Assembly *)node->as.data)->in_place;
}

bool piece_reads_anywhere(const Piece *piece) {
    bool varies = !piece->from_offset->constant;
    for (int i = 0; i < piece->axes.count; i++) varies |= !piece->axes.items[i].from_stride->constant;
    return varies;
}

static bool is_number(const Node *scalar, int64_t number) {
    return scalar->constant && scalar_load(DT_I64, scalar->as.data, 0).i == number;
}

bool piece_reads_in_order(const Piece *piece, const Node *source) {
    int64_t stride = 1;
    for (int i = piece->axes.count - 1; i >= 0; stride *= piece->axes.items[i--].extent)
        if (!is_number(piece->axes.items[i].from_stride, stride)) return false;
    return stride == source->count && is_number(piece->from_offset, 0);
}

int64_t piece_run(const Piece *piece) {
    const PieceAxis *last = piece->axes.count ? &piece->axes.items[piece->axes.count - 1] : NULL;
    return last && is_number(last->size, last->extent) && is_number(last->to_stride, 1) ? last->extent : 1;
}

static void add_if_variable(Graph *g, NodeList *found, const Node *node) {
    if (node && node->op == OP_VARIABLE) PUSH(g->job, *found, node);
}

static void add_sizes_of_piece(Graph *g, NodeList *found, const Piece *piece) {
    const Node *const own[] = {piece->from_offset, piece->to_offset, piece->wanted};
    for (int i = 0; i < COUNT(own); i++) add_if_variable(g, found, own[i]);
    for (int i = 0; i < piece->axes.count; i++) {
        add_if_variable(g, found, piece->axes.items[i].size);
        add_if_variable(g, found, piece->axes.items[i].from_stride);
        add_if_variable(g, found, piece->axes.items[i].to_stride);
    }
}

NodeList variables_of(Graph *g, const Node *node) {
    NodeList found = {0};
    add_if_variable(g, &found, node);
    const Live *const lives[] = {node->live, node->counted};
    for (int i = 0; i < COUNT(lives); i++)
        for (int d = 0; lives[i] && d < lives[i]->count; d++) add_if_variable(g, &found, lives[i]->digits[d].size);
    for (int i = 0; node->op == OP_CONV && i < 2; i++) add_if_variable(g, &found, node->as.window.ends[i]);
    const Assembly *assembly = node->op == OP_ASSEMBLE ? node->as.data : NULL;
    for (int s = 0; assembly && s < node->source_count; s++) add_sizes_of_piece(g, &found, &assembly->pieces[s]);
    return found;
}
