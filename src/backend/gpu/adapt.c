/* Rewrites that suit the shared templates. */
#include "backend/gpu/part.h"

enum { HALVES_IN_A_PIECE = 8 };

/* Fragments are filled 16 bytes at a time, so a first layer's three channels are padded to that. */
static const Node *fill_pieces(Graph *g, const Node *conv) {
    int64_t channels = conv->sources[0]->shape.dims[3];
    const int64_t none[5] = {0}, after[5] = {[3] = round_up(channels, HALVES_IN_A_PIECE) - channels};
    return node_conv(g, node_pad(g, conv->sources[0], none, after, (Scalar){0}),
                     node_pad(g, conv->sources[1], none, after, (Scalar){0}), conv->as.window);
}

const Node *gpu_adapt(Graph *g, const Node *node, const void *target) {
    const Gpu *gpu = target;
    if (node->op == OP_REDUCE) return split_long_rows(g, node, gpu);
    if (node->op == OP_MATMUL) return split_deep_matmul(g, node, gpu);
    bool by_fragments = node->op == OP_CONV && node->dtype == DT_F16 && gpu->fragment.rows;
    return by_fragments && node->sources[1]->shape.dims[0] == 1 ? fill_pieces(g, node) : node;
}

bool gpu_reads_transposed(const Node *matmul, UNUSED int operand, const void *target) {
    return matmul->dtype == DT_F16 && ((const Gpu *)target)->fragment.rows;
}
