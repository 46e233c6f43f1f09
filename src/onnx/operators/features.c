/* The operators of ai.onnx.ml that prepare features. */
#include "onnx/operators/shared.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

#include <math.h>

const Node *attr_vector(const Call *c, const char *name, DType t) {
    const OnnxAttribute *given = attr_required(c, name);
    if (given->tensor) return node_cast(c->g, ops_flatten(c->g, value_of_tensor(c->im, given->tensor)->node), t);
    if (given->ints.count) return node_cast(c->g, ops_int64s(c->g, given->ints.items, given->ints.count), t);
    Floats floats = attr_floats(c, name);
    return node_cast(c->g, node_const(c->g, DT_F64, SHAPE(floats.count), floats.items), t);
}

const Node *input_rows(const Call *c, int index) {
    const Node *x = input_from_rank(c, index, 1);
    return x->shape.rank == 1 ? ops_unsqueeze(c->g, x, 0) : input_of_rank(c, index, 2);
}

void refuse_strings(const Call *c, const char *name) {
    if (attr_strings(c, name).count) REFUSE(c, "attribute '%s' holds strings, which are not supported", name);
}

static const Node *scaler(Call *c) {
    Graph *g = c->g;
    const Node *x = ops_to_float(g, input_node(c, 0));
    if (attr_find(c, "offset")) x = sub(g, x, node_expand(g, attr_vector(c, "offset", x->dtype), x->shape));
    return ops_scale_and_shift(g, x, attr_find(c, "scale") ? attr_vector(c, "scale", x->dtype) : NULL, NULL, DT_F32);
}

static const Node *normaliser(Call *c) {
    static const Reduction norms[] = {REDUCE_MAX, REDUCE_L1, REDUCE_L2};
    Graph *g = c->g;
    const Node *x = ops_to_float(g, input_from_rank(c, 0, 1));
    const Node *norm = ops_reduce(g, norms[attr_choice(c, "norm", "MAX|L1|L2", 0)], x, 1U << (x->shape.rank - 1));
    return node_cast(g, node_select(g, equal(g, norm, like(g, x, 0)), x, divide(g, x, norm)), DT_F32);
}

static const Node *binariser(Call *c) {
    const Node *x = ops_to_float(c->g, input_node(c, 0));
    return node_cast(c->g, less(c->g, like(c->g, x, attr_float(c, "threshold", 0)), x), input_node(c, 0)->dtype);
}

/* Equal, or both NaN. */
static const Node *matches(Graph *g, const Node *a, const Node *b) {
    return either(g, equal(g, a, b), both(g, is_nan(g, a), is_nan(g, b)));
}

static const Node *imputer(Call *c) {
    Graph *g = c->g;
    const Node *x = input_node(c, 0);
    bool is_float = dtype_is_float(x->dtype);
    const Node *missing = is_float ? like(g, x, attr_float(c, "replaced_value_float", 0))
                                   : node_int(g, x->dtype, attr_int(c, "replaced_value_int64", 0));
    const Node *values = attr_vector(c, is_float ? "imputed_value_floats" : "imputed_value_int64s", x->dtype);
    return node_select(g, matches(g, x, missing), node_expand(g, values, x->shape), x);
}

static const Node *extractor(Call *c) {
    const Node *x = input_from_rank(c, 0, 1)->shape.rank == 1 ? input_rows(c, 0) : input_node(c, 0);
    return ops_take(c->g, x, ops_flatten(c->g, input_node(c, 1)), x->shape.rank - 1);
}

static const Node *vectoriser(Call *c) {
    Graph *g = c->g;
    Ints widths = attr_ints(c, "inputdimensions");
    REQUIRE(g, widths.count && widths.count == c->inputs.count, "there are %d inputdimensions for %d inputs",
            widths.count, c->inputs.count);
    NodeList parts = {0};
    for (int i = 0; i < widths.count; i++) {
        const Node *x = node_cast(g, input_rows(c, i), DT_F32);
        PUSH(g->job, parts,
             ops_pad_axis(g, x, 1, 0, size_sub(g, clamp64(widths.items[i], -1, SIZE_ENDLESS), x->shape.dims[1]), NULL));
    }
    return node_concat(g, parts.items, parts.count, 1);
}

static const Node *one_hot_encoder(Call *c) {
    Graph *g = c->g;
    refuse_strings(c, "cats_strings");
    int rank = input_node(c, 0)->shape.rank;
    const Node *x = ops_unsqueeze(g, node_cast(g, input_node(c, 0), DT_I64), rank);
    const Node *hot = equal(g, x, attr_vector(c, "cats_int64s", DT_I64)), *y = node_cast(g, hot, DT_F32);
    return attr_int(c, "zeros", 1) ? y : node_select(g, node_reduce(g, OP_MAX, hot, 1U << rank), y, like(g, y, NAN));
}

/* The keys or the values, from whichever of their three attributes is there. */
static const Node *label_list(const Call *c, const char *floats, const char *ints, const char *tensor) {
    if (attr_find(c, floats)) return attr_vector(c, floats, DT_F32);
    if (attr_find(c, ints)) return attr_vector(c, ints, DT_I64);
    return ops_flatten(c->g, value_of_tensor(c->im, attr_tensor(c, tensor))->node);
}

static const Node *label_encoder(Call *c) {
    Graph *g = c->g;
    refuse_strings(c, "classes_strings");
    refuse_strings(c, "keys_strings");
    refuse_strings(c, "values_strings");
    const Node *keys = label_list(c, "keys_floats", "keys_int64s", "keys_tensor");
    const Node *values = label_list(c, "values_floats", "values_int64s", "values_tensor");
    REQUIRE(g, keys->count == values->count, "its keys and values differ in number");
    const Node *otherwise = dtype_is_float(values->dtype)
                                ? like(g, values, attr_float(c, "default_float", -0.0))
                                : node_int(g, values->dtype, attr_int(c, "default_int64", -1));
    if (attr_find(c, "default_tensor")) otherwise = attr_vector(c, "default_tensor", values->dtype);
    int rank = input_node(c, 0)->shape.rank;
    const Node *found = matches(g, ops_unsqueeze(g, input_node(c, 0), rank), keys);
    const Node *last = node_reduce(g, OP_MAX, or_zero(g, found, plus(g, ops_count(g, keys->count), 1)), 1U << rank);
    return ops_take(g, CONCAT(g, 0, node_reshape(g, otherwise, SHAPE(1)), values), ops_at(g, last, rank, 0), 0);
}

const Operator onnx_features_operators[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", .handler = extractor},
    {"ai.onnx.ml.Binarizer", .handler = binariser, .attributes = "threshold"},
    {"ai.onnx.ml.FeatureVectorizer", .handler = vectoriser, .attributes = "inputdimensions"},
    {"ai.onnx.ml.Imputer", .handler = imputer,
     .attributes = "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
    {"ai.onnx.ml.LabelEncoder", label_encoder, .note = "Numbers only.",
     .attributes = "classes_strings default_float default_int64 default_string default_tensor keys_floats "
                   "keys_int64s keys_strings keys_tensor values_floats values_int64s values_strings values_tensor"},
    {"ai.onnx.ml.Normalizer", .handler = normaliser, .attributes = "norm"},
    {"ai.onnx.ml.OneHotEncoder", one_hot_encoder,
     .note = "Numbers only. Without `zeros`, an unknown category gives NaN.",
     .attributes = "cats_int64s cats_strings zeros"},
    {"ai.onnx.ml.Scaler", .handler = scaler, .attributes = "offset scale"},
    {0},
};
