/* Casts, and operators on quantised tensors. */
#include "onnx/operators/shared.h"

static const Node *cast(Call *c) {
    sprat_dtype to = attr_type(c, "to", 0);
    if (to > SPRAT_BFLOAT16) REFUSE(c, "it cannot make %s", sprat_dtype_name(to));
    return node_cast(c->g, input_node(c, 0), dtype_holding(to));
}

const Operator onnx_quantised_operators[] = {
    {"Cast", cast, .flags = ELEMENTWISE, .oldest_opset = 6},
    {0},
};
