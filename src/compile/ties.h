/* A comparison, a rounding or a sort jumps where its operands tie. Near a tie, an error that is well within the
 * tolerance may then change an index, swap two rows or move a quantised value by a whole step. */
#pragma once

#include "graph/function.h"

/* A float tensor that carries rounding errors, and that decides such a jump with no further rounding. */
typedef struct {
    const Node *node;
    const void *found; /* the device's values */
    double distance;   /* of those from the evaluator's, as tensor_distance has it */
    double furthest;   /* the largest difference of one element */
} Decider;

typedef struct {
    LIST(Decider) deciders; /* sources first */
    Decider **by_id;
    int node_count;
    uint64_t seed;
    double direction;
    double least_noise; /* as a part of a decider's mean magnitude */
} Ties;

Ties ties_find(Job *job, const Function *function);

/* The function with each decider as a further output. */
const Function *ties_expose(const Ties *ties, const Function *function);

/* Two amendments for the evaluator (graph.h), whose context is the Ties. The first measures each decider and then
 * takes the device's values, so that both break every tie alike. The second adds noise to each, somewhat more than
 * the first measured, so that the near ties fall otherwise. `direction` is its sign. */
void ties_follow(void *context, const Node *node, void *values);
void ties_shake(void *context, const Node *node, void *values);
