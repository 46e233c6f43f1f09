/* Deciding which stage of a pipeline works out each node: by the tensor API's moves, by named cuts, or by memory. */
#pragma once

#include "graph/function.h"

/* A node comes no earlier than its operands. Stages may be empty. */
typedef struct {
    const Function *function;
    NodeList nodes;    /* that the outputs need, sources first */
    LIST(int) members; /* the device of each stage */

    /* By id. A node that is not `shared` is made again by each stage that needs it: inputs, sizes, broadcasts, what
     * depends on no input's elements, and the insides of branches and loops. */
    int *stage;
    bool *shared;
} Placement;

/* A node's sources and then its sizes. `*at` starts at 0, and the result is NULL past the last. */
const Node *next_operand(const Graph *g, const Node *node, int *at);

/* For a function that has kept its moves. `member_of` is given each one's device, and the rest starts on member 0. */
Placement place_by_moves(const Function *function, int (*member_of)(void *context, const char *device), void *context);

/* What each of the function's cuts needs comes before it, and what else reads it comes after. */
Placement place_by_cuts(const Function *function);

/* Fills each member in turn with at most so many bytes of weights and states. */
Placement place_by_memory(const Function *function, const int64_t *capacities, int member_count);
