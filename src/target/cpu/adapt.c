/* Rewrites of the graph that suit the CPU's templates. */
#include "target/cpu/cpu.h"

enum { FEW_CHANNELS = 12 };

/* With few channels, a tap is too short a run for a tile to set up its pointers for. In an image that is stored with
 * its padding, each row of the window is one run. */
static const Node *pad_beforehand(Graph *g, const Node *conv) {
    const Node *x = conv->sources[0], *weights = conv->sources[1];
    Window window = conv->as.window;
    if (weights->shape.dims[0] > 1 || x->shape.dims[3] > FEW_CHANNELS || window.dilation[1] > 1) return conv;
    if (!window.pad_before[1] && !window.pad_after[1]) return conv;
    int64_t before[4] = {0}, after[4] = {0};
    for (int i = 0; i < 2; i++) {
        before[i + 1] = window.pad_before[i];
        after[i + 1] = window.pad_after[i];
        if (before[i + 1] < 0 || after[i + 1] < 0 || before[i + 1] + after[i + 1] > 4 * x->shape.dims[i + 1])
            return conv;
        window.pad_before[i] = window.pad_after[i] = 0;
    }
    return node_conv(g, node_pad(g, x, before, after, (Scalar){0}), weights, window);
}

const Node *cpu_adapt(Graph *g, const Node *node, const void *target) {
    (void)target;
    return node->op == OP_CONV ? pad_beforehand(g, node) : node;
}
