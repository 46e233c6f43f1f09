/* Which of a model's initializers are learned. */
#include "onnx/call.h"

/* From which input on these operators read floats that describe the work, or that training only measures. */
static const struct {
    const char *type;
    int first;
} settings[] = {{"BatchNormalization", 3},
                {"Resize", 1},
                {"Upsample", 1},
                {"Clip", 1},
                {"Pad", 1},
                {"Pow", 1},
                {"Range", 0},
                {"NonMaxSuppression", 2},
                {"OneHot", 1},
                {"DequantizeLinear", 1},
                {"QuantizeLinear", 1}};

static bool is_setting(const OnnxNode *node, const char *name) {
    for (int i = 0; i < COUNT(settings); i++)
        for (int at = settings[i].first; same_name(node->type, settings[i].type) && at < node->inputs.count; at++)
            if (same_name(node->inputs.items[at], name)) return true;
    return false;
}

OnnxWeights onnx_weights(Graph *g, const OnnxModel *model) {
    const OnnxGraph *graph = &model->graph;
    Table seen = {0};
    OnnxWeights weights = {0};
    for (int n = 0; n < graph->nodes.count; n++) {
        const OnnxNode *node = &graph->nodes.items[n];
        for (int i = 0; i < node->reads.count; i++) {
            const char *name = node->reads.items[i];
            const OnnxTensor *tensor = name_get(&graph->initializers, name);
            if (!tensor || name_get(&seen, name) || is_setting(node, name)) continue;
            *name_slot(g->job, &seen, name) = tensor;
            FunctionPort weight = {name};
            weight.node = onnx_tensor_node(g, tensor, &weight.type);
            if (dtype_is_float(weight.node->dtype) && weight.node->shape.rank) PUSH(g->job, weights, weight);
        }
    }
    return weights;
}
