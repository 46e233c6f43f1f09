/* The linear models and support vector machines of ai.onnx.ml. */
#include "onnx/operators/shared.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

#include <inttypes.h>

ScoreTransform read_transform(const Call *c) {
    return (ScoreTransform)attr_choice(c, "post_transform", "NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO|PROBIT", 0);
}

const Node *transformed_scores(const Call *c, const Node *scores) {
    return node_cast(c->g, ops_transform_scores(c->g, scores, read_transform(c)), DT_F32);
}

const Node *read_labels(const Call *c, const char *name) {
    refuse_strings(c, "classlabels_strings");
    return attr_vector(c, name, DT_I64);
}

const Node *best_label(const Call *c, const Node *labels, const Node *scores) {
    REQUIRE(c->g, labels->count == scores->shape.dims[1], "it has %" PRId64 " labels for %" PRId64 " classes",
            labels->count, scores->shape.dims[1]);
    return ops_take(c->g, labels, ops_at(c->g, ops_arg_extreme(c->g, OP_MAX, scores, 1, false), 1, 0), 0);
}

const Node *both_classes(Graph *g, const Node *score, double total) {
    return CONCAT(g, 1, sub(g, like(g, score, total), score), score);
}

static const Node *features(const Call *c) { return node_cast(c->g, input_rows(c, 0), DT_F32); }

/* An attribute that holds rows as long as those of x. */
static const Node *rows_like(const Call *c, const char *name, const Node *x) {
    const Node *all = attr_vector(c, name, x->dtype);
    int64_t width = size_fixed(c->g, x->shape.dims[1], "the number of features");
    REQUIRE(c->g, width && all->count && all->count % width == 0,
            "attribute '%s' has %" PRId64 " values, which are not rows of %" PRId64 " features", name, all->count,
            width);
    return ops_split_axis(c->g, all, 0, all->count / width);
}

static const Node *shifted_by(const Call *c, const char *name, const Node *scores) {
    if (!attr_floats(c, name).count) return scores;
    return ops_scale_and_shift(c->g, scores, NULL, attr_vector(c, name, scores->dtype), scores->dtype);
}

static const Node *linear_scores(const Call *c, const char *intercepts) {
    const Node *x = features(c);
    return shifted_by(c, intercepts, node_matmul(c->g, x, ops_transpose(c->g, rows_like(c, "coefficients", x))));
}

static const Node *linear_regressor(Call *c) {
    const Node *scores = linear_scores(c, "intercepts");
    REQUIRE(c->g, scores->shape.dims[1] == attr_count(c, "targets", 1), "its coefficients do not fit its targets");
    return transformed_scores(c, scores);
}

static const Node *linear_classifier(Call *c) {
    const Node *scores = linear_scores(c, "intercepts"), *labels = read_labels(c, "classlabels_ints");
    bool one_score = scores->shape.dims[1] == 1 && labels->count == 2;
    double total = read_transform(c) == SCORES_AS_THEY_ARE; /* as ONNX Runtime fills in the first class */
    set_output(c, 1, transformed_scores(c, one_score ? both_classes(c->g, scores, total) : scores));
    return best_label(c, labels, one_score ? both_classes(c->g, scores, 0) : scores);
}

/* [rows, support vectors] */
static const Node *kernel_values(const Call *c) {
    enum {
        LINEAR,
        POLYNOMIAL,
        RADIAL,
        SIGMOID
    } kind = attr_choice(c, "kernel_type", "LINEAR|POLY|RBF|SIGMOID", LINEAR);
    enum { GAMMA, OFFSET, DEGREE };
    Graph *g = c->g;
    Floats given = attr_floats(c, "kernel_params");
    REQUIRE(g, given.count == 0 || given.count == 3, "kernel_params must be gamma, coef0 and degree");
    const double *parameters = given.count ? given.items : (const double[3]){0};
    const Node *x = features(c), *vectors = rows_like(c, "support_vectors", x);
    if (kind == RADIAL) {
        const Node *distances = ops_reduce(g, REDUCE_SUM_SQUARE, sub(g, ops_unsqueeze(g, x, 1), vectors), 1U << 2);
        return node_unary(g, OP_EXP, times(g, ops_at(g, distances, 2, 0), -parameters[GAMMA]));
    }
    const Node *products = node_matmul(g, x, ops_transpose(g, vectors));
    if (kind == LINEAR) return products;
    products = plus(g, times(g, products, parameters[GAMMA]), parameters[OFFSET]);
    return kind == SIGMOID ? node_unary(g, OP_TANH, products) : ops_pow(g, products, like(g, x, parameters[DEGREE]));
}

static const Node *svm_regressor(Call *c) {
    Graph *g = c->g;
    const Node *score =
        attr_int(c, "n_supports", 0) > 0
            ? shifted_by(c, "rho",
                         node_matmul(g, kernel_values(c), ops_unsqueeze(g, attr_vector(c, "coefficients", DT_F32), 1)))
            : linear_scores(c, "rho");
    if (attr_int(c, "one_class", 0))
        score = node_select(g, less(g, like(g, score, 0), score), like(g, score, 1), like(g, score, -1));
    return transformed_scores(c, score);
}

/* [rows, pairs of classes]. The vectors come by class, and each has a coefficient against every other class. */
static const Node *pair_scores(const Call *c, Ints per_class) {
    Graph *g = c->g;
    const Node *kernels = kernel_values(c);
    Floats coefficients = attr_floats(c, "coefficients");
    int64_t classes = per_class.count, pairs = classes * (classes - 1) / 2, vectors = kernels->shape.dims[1],
            listed = 0;
    for (int i = 0; i < classes; i++)
        listed += per_class.items[i] < 0 ? vectors + 1 : min64(per_class.items[i], vectors + 1);
    REQUIRE(g,
            listed == vectors && coefficients.count == (classes - 1) * vectors && attr_floats(c, "rho").count == pairs,
            "its vectors_per_class, support_vectors, coefficients and rho do not fit each other");
    require_shape(g, SHAPE(vectors, pairs));
    float *weights = NEW(g->job, float, vectors *pairs);
    for (int64_t own = 0, v = 0; own < classes; own++)
        for (int64_t end = v + per_class.items[own]; v < end; v++)
            for (int64_t row = 0; row < classes - 1; row++)
                weights[v * pairs + pair_column(own, row + (row >= own), classes)] =
                    (float)coefficients.items[row * vectors + v];
    return shifted_by(c, "rho", node_matmul(g, kernels, node_const(g, DT_F32, SHAPE(vectors, pairs), weights)));
}

static const Node *svm_classifier(Call *c) {
    Graph *g = c->g;
    const Node *labels = read_labels(c, "classlabels_ints");
    Ints per_class = attr_ints(c, "vectors_per_class");
    if (!attr_floats(c, "support_vectors").count) {
        const Node *scores = linear_scores(c, "rho");
        set_output(c, 1, transformed_scores(c, scores));
        return best_label(c, labels, scores);
    }
    const Node *pairs = pair_scores(c, per_class), *scores = per_class.count == 2 ? both_classes(g, pairs, 0) : pairs;
    if (attr_floats(c, "prob_a").count) {
        const Node *odds =
            ops_scale_and_shift(g, pairs, attr_vector(c, "prob_a", DT_F32), attr_vector(c, "prob_b", DT_F32), DT_F32);
        scores = ops_couple_pairs(g, ops_transform_scores(g, times(g, odds, -1), SCORES_LOGISTIC), per_class.count);
    }
    set_output(c, 1, transformed_scores(c, scores));
    return best_label(c, labels, ops_count_wins(g, pairs, per_class.count));
}

const Operator onnx_predictors_operators[] = {
    {"ai.onnx.ml.LinearClassifier", linear_classifier, .note = "Integer labels only.",
     .attributes = "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform"},
    {"ai.onnx.ml.LinearRegressor", .handler = linear_regressor,
     .attributes = "coefficients intercepts post_transform targets"},
    {"ai.onnx.ml.SVMClassifier", svm_classifier,
     .note = "Integer labels only. Probabilities are refined at most 12 times.",
     .attributes = "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform "
                   "prob_a prob_b rho support_vectors vectors_per_class"},
    {"ai.onnx.ml.SVMRegressor", .handler = svm_regressor,
     .attributes = "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors"},
    {0},
};
