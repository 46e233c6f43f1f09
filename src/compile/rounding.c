#include "compile/rounding.h"

#include "kernel/packed.h"
#include <math.h>

bool *rounded_operands(Job *job, const Graph *g) {
    bool *rounded = NULL;
    for (int i = 0; i < g->nodes.count; i++) {
        const Node *node = g->nodes.items[i];
        if (!reads_packed(node, 1) || !packed_parts(node->sources[1]).allows_rounding) continue;
        if (!rounded) rounded = NEW(job, bool, g->nodes.count);
        rounded[node->sources[0]->id] = true;
    }
    return rounded;
}

static void round_stretch(DType t, void *values, int64_t first, int64_t end, double coarseness) {
    double scale = 0;
    for (int64_t i = first; i < end; i++)
        scale = fmax(scale, fabs(scalar_load(t, values, i).f) / INT8_MAX * coarseness);
    for (int64_t i = first; isnormal(scale) && i < end; i++)
        scalar_store(t, values, i, (Scalar){.f = rint(scalar_load(t, values, i).f / scale) * scale});
}

void round_operand(void *context, const Node *node, void *values) {
    const Rounding *rounding = context;
    if (!rounding->operands[node->id]) return;
    const int64_t depth = node->shape.dims[2];
    for (int64_t row = 0; row < node->count; row += depth)
        for (int64_t k = 0; k < depth; k += LONG_STRETCH)
            round_stretch(node->dtype, values, row + k, row + min64(k + LONG_STRETCH, depth),
                          1 + rounding->trial / 256.0);
}
