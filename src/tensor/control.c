/* Branches and loops. */
#include "graph/control.h"

#include "tensor/value.h"

static const Node *condition_of(Graph *g, const sprat_value *x) {
    const Node *node = node_of(g, x);
    REQUIRE(g, node->dtype == DT_BOOL && size_equal(g, node->count, 1), "the condition is %s %s, not one bool",
            dtype_name(node->dtype), shape_text(node->shape).text);
    return node_reshape(g, node, SCALAR_SHAPE);
}

static sprat_value **branch(sprat_value *condition, sprat_value *const *if_true, sprat_value *const *if_false,
                            int count) {
    ENTER_AS("branch", condition ? condition->graph : graph_among(if_true, count));
    const Node **yes = nodes_of(g, if_true, count), **no = nodes_of(g, if_false, count);
    for (int i = 0; i < count; i++) {
        yes[i] = node_beside(g, if_true[i], if_false[i]);
        no[i] = node_beside(g, if_false[i], if_true[i]);
    }
    const Node **results = NEW(g->job, const Node *, count);
    node_branch(g, condition_of(g, condition), yes, no, count, results);
    return values_wrap(g, results, count);
}

void sprat_branch(sprat_value *condition, sprat_value *const *if_true, sprat_value *const *if_false, int count,
                  sprat_value **results) {
    values_give(results, branch(condition, if_true, if_false, count), count);
}

sprat_loop *sprat_loop_begin(sprat_graph *graph, sprat_value *trips, sprat_value *condition) {
    ENTER(graph_in(graph));
    sprat_loop *loop = NEW(g->job, sprat_loop, 1);
    *loop = (sprat_loop){.graph = g, .outer = graph->loop, .depth = g->loop_depth};
    loop->loop =
        loop_open(g, trips ? size_from(g, trips) : SIZE_ENDLESS, condition ? condition_of(g, condition) : NULL);
    return graph->loop = loop;
}

static void require_innermost(Graph *g, const sprat_loop *loop) {
    REQUIRE(g, loop == owner_of(g)->loop, "%s", loop->has_ended ? "the loop has ended" : "an inner loop has not ended");
}

sprat_value *sprat_loop_trip(sprat_loop *loop) {
    ENTER(loop ? loop->graph : NULL);
    REQUIRE(g, !loop->has_ended, "the loop has ended");
    return value_wrap(g, size_node(g, loop_trip(loop->loop)));
}

sprat_value *sprat_loop_carry(sprat_loop *loop, sprat_value *first, sprat_ints most) {
    ENTER(loop ? loop->graph : GRAPH_OF(first));
    if (!loop) job_fail(g->job, SPRAT_INVALID, "the loop is NULL");
    require_innermost(g, loop);
    const Node *node = node_of(g, first);
    REQUIRE(g, !(node->loops >> loop->depth), "a first value depends on the loop's own trips");
    REQUIRE(g, most.count >= 0 && most.count <= node->shape.rank, "shape %s does not have %d axes",
            shape_text(node->shape).text, most.count);
    int64_t limits[MAX_RANK] = {0};
    for (int i = 0; i < most.count; i++) {
        limits[i] = number_from(g, most.at[i]);
        REQUIRE(g, !limits[i] || size_at_most(g, node->shape.dims[i], limits[i]),
                "axis %d of shape %s starts past its most", i, shape_text(node->shape).text);
    }
    sprat_value *carried = value_wrap(g, loop_carry(loop->loop, node, limits));
    PUSH(g->job, loop->carried, carried);
    return carried;
}

static sprat_value **end_loop(sprat_loop *loop, sprat_value *condition, sprat_value *const *nexts, int count) {
    ENTER_AS("loop_end", loop ? loop->graph : graph_among(nexts, count));
    if (!loop) job_fail(g->job, SPRAT_INVALID, "the loop is NULL");
    require_innermost(g, loop);
    REQUIRE(g, count == loop->carried.count, "the loop carries %d values, and is given %d", loop->carried.count, count);
    const Node **nodes = nodes_of(g, nexts, count), **results = NEW(g->job, const Node *, count);
    for (int i = 0; i < count; i++) nodes[i] = node_beside(g, nexts[i], loop->carried.items[i]);
    loop_close(loop->loop, nodes, condition ? condition_of(g, condition) : NULL, results);
    loop->has_ended = true;
    owner_of(g)->loop = loop->outer;
    return values_wrap(g, results, count);
}

void sprat_loop_end(sprat_loop *loop, sprat_value *condition, sprat_value *const *nexts, int count,
                    sprat_value **results) {
    values_give(results, end_loop(loop, condition, nexts, count), count);
}
