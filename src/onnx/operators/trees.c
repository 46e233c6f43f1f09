/* The tree ensembles of ai.onnx.ml, which list their nodes in parallel attributes. */
#include "graph/evaluate.h"
#include "onnx/operators/shared.h"
#include "ops/forest.h"

#include <inttypes.h>
#include <math.h>

/* In ONNX's order. */
enum { MEMBER = 6, LEAF };
static const struct {
    const char *name;
    int holds;
} modes[] = {{"BRANCH_LEQ", WHEN_BELOW | WHEN_EQUAL},
             {"BRANCH_LT", WHEN_BELOW},
             {"BRANCH_GTE", WHEN_ABOVE | WHEN_EQUAL},
             {"BRANCH_GT", WHEN_ABOVE},
             {"BRANCH_EQ", WHEN_EQUAL},
             {"BRANCH_NEQ", WHEN_BELOW | WHEN_ABOVE | WHEN_MISSING},
             {"BRANCH_MEMBER", WHEN_EQUAL},
             {"LEAF", 0}};

typedef enum { AVERAGE, SUM, SMALLEST, LARGEST } Aggregate;

static void require_length(const Call *c, const char *name, int length, int wanted) {
    REQUIRE(c->g, length == wanted, "attribute '%s' has %d values, but must have %d", name, length, wanted);
}

static const int64_t *ints_of_length(const Call *c, const char *name, int length) {
    require_length(c, name, attr_ints(c, name).count, length);
    return attr_ints(c, name).items;
}

/* A list of floats, or a tensor under the same name or with "_as_tensor" after it. Empty if there is none. */
static Floats numbers(const Call *c, const char *name) {
    const char *as_tensor = job_format(c->g->job, "%s_as_tensor", name);
    if (attr_find(c, as_tensor)) name = as_tensor;
    if (!attr_find(c, name)) return (Floats){0};
    const Node *x = attr_vector(c, name, DT_F64);
    REQUIRE(c->g, x->count <= INT32_MAX, "attribute '%s' is too long", name);
    if (!x->count) return (Floats){0};
    return (Floats){job_copy(c->g->job, node_values(c->g, x), (size_t)x->count * sizeof(double)), (int)x->count,
                    (int)x->count};
}

static const double *numbers_of_length(const Call *c, const char *name, int length) {
    Floats list = numbers(c, name);
    require_length(c, name, list.count, length);
    return list.items;
}

static int below(const Call *c, const char *what, int64_t position, int64_t count) {
    REQUIRE(c->g, position >= 0 && position < count, "it names %s %" PRId64 ", but there are %" PRId64, what, position,
            count);
    return (int)position;
}

/* The test that node i of `count` makes, without its threshold and its children. */
static TreeNode read_test(const Call *c, int i, int count, int mode) {
    static const char missing[] = "nodes_missing_value_tracks_true";
    bool if_missing = attr_ints(c, missing).count && ints_of_length(c, missing, count)[i];
    int64_t feature = ints_of_length(c, "nodes_featureids", count)[i];
    return (TreeNode){.feature = below(c, "feature", feature,
                                       size_fixed(c->g, input_rows(c, 0)->shape.dims[1], "the number of features")),
                      .holds = modes[mode].holds | (if_missing ? WHEN_MISSING : 0)};
}

static const Node *forest_scores(const Call *c, Forest *forest, Aggregate aggregate) {
    REQUIRE(c->g, forest->roots.count, "it has no trees");
    forest->combine = aggregate == SMALLEST ? OP_MIN : aggregate == LARGEST ? OP_MAX : OP_ADD;
    const Node *x = input_rows(c, 0);
    const Node *y = ops_forest(c->g, node_cast(c->g, x, x->dtype == DT_F64 ? DT_F64 : DT_F32), forest);
    return aggregate == AVERAGE ? divide(c->g, y, like(c->g, y, forest->roots.count)) : y;
}

/* ---- TreeEnsemble, which numbers its inner nodes and its leaves apart ---- */

static void read_inner_nodes(const Call *c, Forest *forest, int leaves) {
    Floats kinds = numbers(c, "nodes_modes"), members = numbers(c, "membership_values");
    int count = kinds.count;
    const double *splits = numbers_of_length(c, "nodes_splits", count);
    const int64_t *next[] = {ints_of_length(c, "nodes_falsenodeids", count),
                             ints_of_length(c, "nodes_truenodeids", count)};
    const int64_t *is_leaf[] = {ints_of_length(c, "nodes_falseleafs", count),
                                ints_of_length(c, "nodes_trueleafs", count)};
    for (int i = 0, member = 0; i < count; i++) {
        int mode = below(c, "mode", (int64_t)fmax(fmin(kinds.items[i], INT32_MAX), -1), LEAF);
        TreeNode node = read_test(c, i, count, mode);
        node.threshold = splits[i];
        for (int way = 0; way < 2; way++)
            node.next[way] = is_leaf[way][i] ? count + below(c, "leaf", next[way][i], leaves)
                                             : below(c, "node", next[way][i], count);
        if (mode == MEMBER) {
            node.set = &members.items[below(c, "membership value", member, members.count)];
            while (member < members.count && !isnan(members.items[member++])) node.set_size++;
        }
        PUSH(c->g->job, forest->nodes, node);
    }
}

static const Node *ensemble(Call *c) {
    Job *job = c->g->job;
    Forest forest = {.targets = attr_count(c, "n_targets", 0)};
    Ints targets = attr_ints(c, "leaf_targetids"), roots = attr_ints(c, "tree_roots");
    const double *weights = numbers_of_length(c, "leaf_weights", targets.count);
    read_inner_nodes(c, &forest, targets.count);
    for (int i = 0; i < roots.count; i++) PUSH(job, forest.roots, below(c, "node", roots.items[i], forest.nodes.count));
    for (int i = 0; i < targets.count; i++) {
        int leaf = forest.nodes.count;
        PUSH(job, forest.nodes, (TreeNode){.next = {leaf, leaf}});
        PUSH(job, forest.votes, (TreeVote){leaf, below(c, "target", targets.items[i], forest.targets), weights[i]});
    }
    int aggregate = below(c, "aggregate_function", attr_int(c, "aggregate_function", SUM), LARGEST + 1);
    int transform = below(c, "post_transform", attr_int(c, "post_transform", 0), SCORES_PROBIT + 1);
    const Node *y =
        ops_transform_scores(c->g, forest_scores(c, &forest, (Aggregate)aggregate), (ScoreTransform)transform);
    return node_cast(c->g, y, input_node(c, 0)->dtype);
}

/* ---- The older two, which name a node by its tree and its number there ---- */

static int mode_named(const Call *c, const char *name) {
    for (int mode = 0; mode < COUNT(modes); mode++)
        if (mode != MEMBER && same_name(modes[mode].name, name)) return mode;
    REFUSE(c, "a node has mode '%s', which is not supported", name);
}

/* `places` maps a tree and a number to where that number is in `numbers`. */
typedef struct {
    Table places;
    const int64_t *numbers;
} NodeIndex;

static int node_named(const Call *c, const NodeIndex *index, int64_t tree, int64_t number) {
    const int64_t key[] = {tree, number}, *place = table_get(&index->places, key, sizeof key);
    REQUIRE(c->g, place, "tree %" PRId64 " has no node %" PRId64, tree, number);
    return (int)(place - index->numbers);
}

static NodeIndex read_named_nodes(const Call *c, Forest *forest) {
    Job *job = c->g->job;
    Names kinds = attr_strings(c, "nodes_modes");
    int count = kinds.count;
    const int64_t *trees = ints_of_length(c, "nodes_treeids", count);
    NodeIndex index = {.numbers = ints_of_length(c, "nodes_nodeids", count)};
    Table started = {0};
    for (int i = 0; i < count; i++) {
        const int64_t key[] = {trees[i], index.numbers[i]};
        *table_slot(job, &index.places, key, sizeof key) = &index.numbers[i];
        const void **first = table_slot(job, &started, &trees[i], sizeof *trees);
        if (!*first) PUSH(job, forest->roots, i);
        *first = trees;
    }
    const double *thresholds = numbers_of_length(c, "nodes_values", count);
    const int64_t *next[] = {ints_of_length(c, "nodes_falsenodeids", count),
                             ints_of_length(c, "nodes_truenodeids", count)};
    for (int i = 0; i < count; i++) {
        int mode = mode_named(c, kinds.items[i]);
        TreeNode node = mode == LEAF ? (TreeNode){0} : read_test(c, i, count, mode);
        node.threshold = thresholds[i];
        for (int way = 0; way < 2; way++)
            node.next[way] = mode == LEAF ? i : node_named(c, &index, trees[i], next[way][i]);
        PUSH(job, forest->nodes, node);
    }
    return index;
}

/* The attributes of the votes start with `prefix`. */
static Forest read_named_forest(const Call *c, const char *prefix, int64_t target_count) {
    Job *job = c->g->job;
    Forest forest = {.targets = target_count};
    NodeIndex index = read_named_nodes(c, &forest);
    Ints targets = attr_ints(c, job_format(job, "%s_ids", prefix));
    const int64_t *trees = ints_of_length(c, job_format(job, "%s_treeids", prefix), targets.count);
    const int64_t *leaves = ints_of_length(c, job_format(job, "%s_nodeids", prefix), targets.count);
    const double *weights = numbers_of_length(c, job_format(job, "%s_weights", prefix), targets.count);
    for (int i = 0; i < targets.count; i++)
        PUSH(job, forest.votes,
             (TreeVote){node_named(c, &index, trees[i], leaves[i]), below(c, "target", targets.items[i], target_count),
                        weights[i]});
    return forest;
}

static const Node *plus_base(const Call *c, const Node *scores, Floats base) {
    if (!base.count) return scores;
    const Node *values = node_cast(c->g, node_const(c->g, DT_F64, SHAPE(base.count), base.items), scores->dtype);
    return add(c->g, scores, node_expand(c->g, values, scores->shape));
}

static const Node *regressor(Call *c) {
    Forest forest = read_named_forest(c, "target", attr_count(c, "n_targets", 1));
    Aggregate aggregate = (Aggregate)attr_choice(c, "aggregate_function", "AVERAGE|SUM|MIN|MAX", SUM);
    return transformed_scores(c, plus_base(c, forest_scores(c, &forest, aggregate), numbers(c, "base_values")));
}

/* With two classes, converters give all votes to the first and mean the second. The score is then its probability
 * if no weight is negative and nothing makes a probability of it, and otherwise a margin. */
static const Node *classifier(Call *c) {
    const Node *labels = read_labels(c, "classlabels_int64s");
    Forest forest = read_named_forest(c, "class", labels->count);
    Floats base = numbers(c, "base_values");
    bool one_score = labels->count == 2,
         is_chance = read_transform(c) == SCORES_AS_THEY_ARE || read_transform(c) == SCORES_PROBIT;
    for (int i = 0; i < forest.votes.count; i++) {
        one_score &= forest.votes.items[i].target == 0;
        is_chance &= forest.votes.items[i].weight >= 0;
    }
    if (one_score) {
        forest.targets = 1;
        if (base.count == 2) base = (Floats){base.items + 1, 1, 1};
    }
    const Node *scores = plus_base(c, forest_scores(c, &forest, SUM), base);
    if (one_score) scores = both_classes(c->g, scores, is_chance);
    set_output(c, 1, transformed_scores(c, scores));
    return best_label(c, labels, scores);
}

const Operator onnx_trees_operators[] = {
    {"ai.onnx.ml.TreeEnsemble", .handler = ensemble,
     .attributes = "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
                   "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes "
                   "nodes_splits nodes_trueleafs nodes_truenodeids post_transform tree_roots"},
    {"ai.onnx.ml.TreeEnsembleClassifier", classifier, .note = "Integer labels only.",
     .attributes = "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
                   "class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids "
                   "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
                   "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor "
                   "post_transform"},
    {"ai.onnx.ml.TreeEnsembleRegressor", .handler = regressor,
     .attributes = "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids "
                   "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
                   "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor "
                   "post_transform target_ids target_nodeids target_treeids target_weights target_weights_as_tensor"},
    {0},
};
