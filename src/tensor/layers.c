/* Layers: an operation, and the parameters that a dictionary has for it. */
#include "ops/arithmetic.h"
#include "tensor/dict.h"

typedef struct {
    const sprat_dict *weights;
    const char *name;
    sprat_value *x;
    bool keeps_type; /* of the parameters, which otherwise take x's */
} Layer;

static sprat_value *parameter(const Layer *layer, const char *part, sprat_ints shape) {
    ENTER_AS("layer", layer->weights ? layer->weights->graph : GRAPH_OF(layer->x));
    if (!layer->weights) job_fail(g->job, SPRAT_INVALID, "the weights are NULL");
    const char *name = job_format(g->job, "%s.%s", name_from(g, layer->name), part);
    const Node *x = node_of(g, layer->x), *found = node_of(g, dict_find(layer->weights, name));
    REQUIRE(g, shape_equal(found->shape, shape_of_ints(g, shape)),
            "tensor '%s%s' of '%s' has shape %s, but %s is needed for an input of shape %s", layer->weights->prefix,
            name, layer->weights->source, shape_text(found->shape).text, shape_text(shape_of_ints(g, shape)).text,
            shape_text(x->shape).text);
    if (layer->keeps_type) return value_wrap(g, found);
    REQUIRE(g, dtype_is_float(found->dtype) == dtype_is_float(x->dtype), "tensor '%s%s' is %s, but the input is %s",
            layer->weights->prefix, name, dtype_name(found->dtype), dtype_name(x->dtype));
    return value_wrap(g, node_cast(g, found, x->dtype));
}

sprat_value *sprat_nn_linear(sprat_dict *weights, const char *name, sprat_value *x, int64_t out_features,
                             bool has_bias) {
    const Layer layer = {weights, name, x, false};
    sprat_value *weight = parameter(&layer, "weight", SPRAT_INTS(out_features, sprat_size_of(x, -1)));
    return sprat_linear(x, weight, has_bias ? parameter(&layer, "bias", SPRAT_INTS(out_features)) : NULL);
}

sprat_value *sprat_nn_conv2d(sprat_dict *weights, const char *name, sprat_value *x, int64_t out_channels,
                             sprat_window window, int64_t groups, bool has_bias) {
    const Layer layer = {weights, name, x, false};
    int64_t channels = sprat_size_of(x, 1);
    if (channels != SPRAT_VARIES) channels /= max64(groups, 1);
    sprat_value *weight = parameter(
        &layer, "weight", SPRAT_INTS(out_channels, channels, window.size.at[0], window.size.at[window.size.count > 1]));
    return sprat_conv(x, weight, has_bias ? parameter(&layer, "bias", SPRAT_INTS(out_channels)) : NULL, window, groups);
}

sprat_value *sprat_nn_batch_norm(sprat_dict *weights, const char *name, sprat_value *x, double epsilon) {
    static const char *const parts[] = {"weight", "bias", "running_mean", "running_var"};
    sprat_value *found[COUNT(parts)];
    for (int i = 0; i < COUNT(parts); i++)
        found[i] = parameter(&(Layer){weights, name, x, true}, parts[i], SPRAT_INTS(sprat_size_of(x, 1)));
    return sprat_batch_norm(x, found[0], found[1], found[2], found[3], epsilon);
}

sprat_value *sprat_nn_layer_norm(sprat_dict *weights, const char *name, sprat_value *x, double epsilon) {
    const Layer layer = {weights, name, x, true};
    sprat_value *scale = parameter(&layer, "weight", SPRAT_INTS(sprat_size_of(x, -1)));
    return sprat_layer_norm(x, scale, parameter(&layer, "bias", sprat_shape_of(scale)), epsilon);
}

sprat_value *sprat_nn_embedding(sprat_dict *weights, const char *name, sprat_value *indices, int64_t count,
                                int64_t features) {
    const Layer layer = {weights, name, indices, true};
    return sprat_take(parameter(&layer, "weight", SPRAT_INTS(count, features)), 0, indices);
}
