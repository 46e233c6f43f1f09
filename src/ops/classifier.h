/* What turns a classical model's scores into votes and probabilities. Scores are [rows, columns]. */
#pragma once

#include "graph/graph.h"

typedef enum {
    SCORES_AS_THEY_ARE,
    SCORES_SOFTMAX,
    SCORES_LOGISTIC,
    SCORES_SOFTMAX_OF_NONZERO,
    SCORES_PROBIT
} ScoreTransform;

const Node *ops_transform_scores(Graph *g, const Node *scores, ScoreTransform transform);

/* These two take a column for each pair of classes, in the order (0, 1), (0, 2), ... (1, 2), and give one for each
 * class. The first counts a positive score as a win for the lower class. The second takes the chance of that win. */
const Node *ops_count_wins(Graph *g, const Node *scores, int classes);
const Node *ops_couple_pairs(Graph *g, const Node *chances, int classes);

/* The column of the pair of two different classes. */
static inline int64_t pair_column(int64_t a, int64_t b, int64_t classes) {
    int64_t low = min64(a, b);
    return low * (2 * classes - low - 1) / 2 + max64(a, b) - low - 1;
}
