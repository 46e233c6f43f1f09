/* Branches and loops. Each is one node with no value of its own, and a RESULT for each thing that it gives.
 *
 *   BRANCH   the condition; `count` results if it holds; `count` if it does not
 *   LOOP     the most trips; `count` first values; their CARRIED leaves; their next values; then all that the body
 *            reads and that is the same at every trip. Value 0 is the trip's number, and value 1 whether to go on.
 *
 * A size that differs between the arms, or from trip to trip, is one more result or value. */
#pragma once

#include "graph/size.h"

/* Only the arm that is taken runs. Two results have one type and rank, but may differ in size. `condition` is a bool
 * scalar. */
void node_branch(Graph *g, const Node *condition, const Node *const *yes, const Node *const *no, int count,
                 const Node **results);

typedef struct Loop Loop;

/* Starts a loop of at most `limit` trips, which may be SIZE_ENDLESS. Nodes that are made from what it gives belong to
 * its body, and may be used only there. Loops close in the reverse of the order that they open in. */
Loop *loop_open(Graph *g, Size limit, const Node *first_condition);

/* From 0. */
Size loop_trip(const Loop *loop);
Size loop_limit(const Loop *loop);

/* Whether a node may differ from trip to trip. */
bool loop_changes(const Loop *loop, const Node *node);

/* A value that each trip hands to the next. If most[axis] is not 0, that size may change, up to so many or, for
 * SIZE_ENDLESS, up to the graph's room. `most` may be NULL. */
const Node *loop_carry(Loop *loop, const Node *first, const int64_t *most);

/* Is given the next of each carried value, and gives each one's last. Either condition may be NULL for true. */
void loop_close(Loop *loop, const Node *const *given, const Node *next_condition, const Node **results);

void loop_abandon(Loop *loop);

enum { LOOP_TRIP, LOOP_CONDITION };
static inline const Node *const *loop_firsts(const Node *loop) { return loop->sources + 1; }
static inline const Node *const *loop_leaves(const Node *loop) { return loop_firsts(loop) + loop->as.control.count; }
static inline const Node *const *loop_nexts(const Node *loop) { return loop_leaves(loop) + loop->as.control.count; }
static inline const Node *const *branch_arm(const Node *branch, bool taken) {
    return branch->sources + 1 + (taken ? 0 : branch->as.control.count);
}

/* The last of a value that keeps its size. */
const Node *loop_result(Graph *g, const Node *loop, int index);

/* Whether a source is worked out only inside the node's arms or body. */
bool source_is_inner(const Node *node, int source);

/* What must be worked out for the roots and is not `done` (a table by id) yet, sources first. It leaves out what only
 * arms and bodies need. */
NodeList graph_reach_outside(Job *job, const Graph *g, const Node *const *roots, int count, const Table *done);
