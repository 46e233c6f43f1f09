#include "graph/custom.h"

#include "graph/intern.h"
#include "graph/size.h"

const Node *node_custom(Graph *g, const CustomKernel *kernel, const Node *const *operands, int count, DType t,
                        Shape shape) {
    for (int i = 0; i < count; i++)
        REQUIRE(g, size_fixed(g, operands[i]->count, "a custom kernel's operand"), "custom: operand %d has no elements",
                i);
    Attributes as = no_attributes;
    as.data = kernel;
    return node_intern(g, OP_CUSTOM, t, shape, &as, operands, count);
}
