/* What shares a kernel, and what is never copied. */
#include "schedule/schedule.h"
#include "support/harness.h"
#include "support/random_graph.h"

static bool only_b_transposed(UNUSED const Node *matmul, int operand, UNUSED const void *target) {
    return operand == 1;
}

static const Traits plain = {.argument_alignment = 1, .reads_transposed = only_b_transposed};

static Schedule *schedule_of(Graph *g, const Node *output) {
    return schedule_create(script_of_outputs(g, &output, 1), &plain);
}

static const Node *weights(Graph *g, Shape shape) {
    return node_const(g, DT_F32, shape, random_values(g->job, DT_F32, shape_count(shape), (uint64_t)g->nodes.count));
}

static const Node *relu(Graph *g, const Node *x) { return node_binary(g, OP_MAX, x, node_float(g, DT_F32, 0)); }

/* Channels first, as a model has it. */
static const Node *conv(Graph *g, const Node *x, int64_t outputs) {
    Window same = {{1, 1}, {1, 1}, {1, 1}, {1, 1}};
    const Node *y = node_conv(g, node_permute(g, x, (int[]){0, 2, 3, 1}),
                              weights(g, SHAPE(1, 3, 3, x->shape.dims[1], outputs)), same);
    return relu(g, node_binary(g, OP_ADD, node_permute(g, y, (int[]){0, 3, 1, 2}), weights(g, SHAPE(outputs, 1, 1))));
}

GRAPH_TEST(a_network_is_transposed_once_and_each_layer_is_one_kernel) {
    const Node *first = conv(g, node_input(g, 0, DT_F32, SHAPE(1, 3, 20, 20)), 8);
    assert_int_equal(schedule_of(g, node_binary(g, OP_ADD, conv(g, conv(g, first, 8), 8), first))->groups.count, 1 + 3);
}

GRAPH_TEST(a_dense_block_copies_nothing) {
    const Node *parts[4] = {conv(g, node_input(g, 0, DT_F32, SHAPE(1, 3, 20, 20)), 8)};
    for (int i = 1; i < COUNT(parts); i++) parts[i] = conv(g, node_concat(g, parts, i, 1), 8);
    assert_int_equal(schedule_of(g, conv(g, node_concat(g, parts, COUNT(parts), 1), 8))->groups.count, 1 + 5);
}

GRAPH_TEST(softmax_is_one_kernel) {
    const Node *x = node_input(g, 0, DT_F32, SHAPE(4, 50, 6));
    const Node *powers = node_unary(g, OP_EXP, node_binary(g, OP_SUB, x, node_reduce(g, OP_MAX, x, 2)));
    Schedule *s = schedule_of(g, node_binary(g, OP_DIV, powers, node_reduce(g, OP_ADD, powers, 2)));
    assert_int_equal(s->groups.count, 1);
    assert_int_equal(s->groups.items[0]->reductions.count, 2);
}

GRAPH_TEST(scaled_queries_and_keys_are_read_in_place) {
    const Node *both = node_input(g, 0, DT_F32, SHAPE(10, 32)), *scale = node_float(g, DT_F32, 0.3);
    const Node *queries = node_binary(g, OP_MUL, node_slice(g, both, 1, 0, 16, 1), scale);
    const Node *keys = node_binary(g, OP_MUL, node_permute(g, node_slice(g, both, 1, 16, 16, 1), (int[]){1, 0}), scale);
    assert_int_equal(schedule_of(g, node_matmul(g, queries, keys))->groups.count, 1);
}

GRAPH_TEST(unread_rows_are_not_computed) {
    const Node *y = relu(g, node_matmul(g, node_input(g, 0, DT_F32, SHAPE(10, 32)), weights(g, SHAPE(32, 8))));
    assert_int_equal(schedule_of(g, node_slice(g, y, 0, 9, 1, 1))->groups.items[0]->anchor->count, 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_network_is_transposed_once_and_each_layer_is_one_kernel),
        cmocka_unit_test(a_dense_block_copies_nothing), cmocka_unit_test(softmax_is_one_kernel),
        cmocka_unit_test(scaled_queries_and_keys_are_read_in_place), cmocka_unit_test(unread_rows_are_not_computed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
