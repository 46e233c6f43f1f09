/* The primitives mean what graph.h says. */
#include "graph/evaluate.h"
#include "support/harness.h"
#include <math.h>
#include <string.h>

static void expect(Graph *g, const Node *node, const double *want, int count) {
    assert_int_equal(node->count, count);
    const void *got = node_values(g, node_cast(g, node, DT_F64));
    for (int i = 0; i < count; i++) assert_true(scalar_load(DT_F64, got, i).f == want[i]);
}
#define EXPECT(node, ...) expect(g, node, (double[]){__VA_ARGS__}, COUNT(((double[]){__VA_ARGS__})))

static const Node *counting(Graph *g, Shape shape) {
    return node_reshape(g, node_cast(g, node_iota(g, SHAPE(shape_count(shape)), 0), DT_F32), shape);
}

static void every_half_survives_a_round_trip(void **state) {
    (void)state;
    for (int bits = 0; bits < 1 << 16; bits++)
        if (!isnan(half_to_float((uint16_t)bits)))
            assert_int_equal(half_from_double(half_to_float((uint16_t)bits)), bits);
    assert_int_equal(half_from_double(2049), half_from_double(2048));
    assert_int_equal(half_from_double(2051), half_from_double(2052));
    assert_int_equal(half_from_double(65520), 0x7c00);
    assert_int_equal(half_from_double(0x1p-25), 0);
}

GRAPH_TEST(transposes_cancel) {
    const Node *x = node_input(g, 0, DT_F32, SHAPE(2, 3, 4, 5));
    assert_ptr_equal(node_permute(g, node_permute(g, x, (int[]){0, 2, 3, 1}), (int[]){0, 3, 1, 2}), x);
}

GRAPH_TEST(views_move_elements) {
    const Node *turned = node_permute(g, counting(g, SHAPE(2, 3)), (int[]){1, 0});
    EXPECT(node_slice(g, node_reshape(g, turned, SHAPE(6)), 0, 5, 3, -2), 5, 4, 3);
    EXPECT(node_pad(g, counting(g, SHAPE(2)), (int64_t[]){1}, (int64_t[]){2}, (Scalar){.f = 7}), 7, 0, 1, 7, 7);
}

GRAPH_TEST(contractions_sum_products) {
    EXPECT(node_matmul(g, counting(g, SHAPE(2, 3)), counting(g, SHAPE(3, 2))), 10, 13, 28, 40);
    Window window = {.stride = {1, 1}, .dilation = {1, 1}, .pad_before = {0, 1}};
    EXPECT(node_conv(g, counting(g, SHAPE(1, 1, 2, 2)), counting(g, SHAPE(2, 1, 2, 1, 1)), window), 0, 3, 2, 11);
}

GRAPH_TEST(ordered_work_follows_the_axis) {
    const Node *x = node_const(g, DT_F32, SHAPE(4), (float[]){2, NAN, 2, -1});
    EXPECT(node_sort(g, x, 0, false, 4), 3, 0, 2, 1);
    EXPECT(node_sort(g, x, 0, true, 4), 1, 0, 2, 3);
    EXPECT(node_scan(g, OP_ADD, counting(g, SHAPE(2, 2)), 0), 0, 1, 2, 4);
    const Node *indices = node_const(g, DT_I32, SHAPE(3), (int32_t[]){1, 9, 1});
    EXPECT(node_scatter(g, OP_ADD, counting(g, SHAPE(2)), indices, counting(g, SHAPE(3)), 0), 0, 3);
    EXPECT(node_gather(g, counting(g, SHAPE(4)), indices, 0), 1, 3, 1);
}

static void add_mismatched(Graph *g) { node_binary(g, OP_ADD, counting(g, SHAPE(2, 3)), counting(g, SHAPE(4))); }

static void a_shape_error_shows_both_sides(void **state) {
    (void)state;
    sprat_error err;
    assert_int_equal(with_graph(add_mismatched, &err), SPRAT_INVALID);
    assert_string_equal(err.message, "add: shapes [2, 3] and [4] do not broadcast");
}

#ifdef SPRAT_SANITIZE
#include <sanitizer/asan_interface.h>

GRAPH_TEST(the_sanitizer_sees_the_end_of_a_jobs_allocation) {
    char *bytes = NEW(g->job, char, 5);
    assert_false(__asan_address_is_poisoned(bytes + 4));
    assert_true(__asan_address_is_poisoned(bytes + 5));
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_half_survives_a_round_trip),
        cmocka_unit_test(transposes_cancel),
        cmocka_unit_test(views_move_elements),
        cmocka_unit_test(contractions_sum_products),
        cmocka_unit_test(ordered_work_follows_the_axis),
        cmocka_unit_test(a_shape_error_shows_both_sides),
#ifdef SPRAT_SANITIZE
        cmocka_unit_test(the_sanitizer_sees_the_end_of_a_jobs_allocation),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
