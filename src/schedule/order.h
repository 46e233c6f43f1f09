/* Where in a script each node is worked out. */
#pragma once

#include "graph/script.h"

/* Turns into STATEMENT_NONE each store to a variable that nothing reads. */
void drop_unread_variables(Script *script);

typedef struct {
    int *enclosing; /* by statement: the one that opens the block it is in, or -1 */
    int *before;    /* by node id: the statement just before which the node is worked out */
} Order;

/* A node comes as late as it can, so that only an arm that needs it pays for it. But it stays out of a loop that does
 * not change it. `nodes` is all that the statements need, sources first. */
Order order_nodes(const Script *script, NodeList nodes);
