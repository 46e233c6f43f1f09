/* The verifiers accept what the passes make, and name each kind of fault that is planted in it. */
#include "graph/intern.h"
#include "graph/size.h"
#include "graph/verify.h"
#include "kernel/verify.h"
#include "support/harness.h"
#include <string.h>

static const Node *matrix(Graph *g, int index, int64_t rows, int64_t columns) {
    return node_input(g, index, DT_F32, SHAPE(1, rows, columns));
}

static void verify_changed(Graph *g, Node node) {
    const Node *root = node_intern_like(g, node);
    graph_verify(g, &root, 1, true, "the test");
}

static void operand_of_another_shape(Graph *g) {
    Node sum = *node_binary(g, OP_ADD, matrix(g, 0, 2, 3), matrix(g, 1, 2, 3));
    sum.sources = (const Node *[]){matrix(g, 0, 2, 3), matrix(g, 2, 3, 2)};
    verify_changed(g, sum);
}

static void view_outside(Graph *g) {
    Node row = *node_slice(g, matrix(g, 0, 2, 3), 1, 1, 1, 1);
    row.as.view.offset++;
    verify_changed(g, row);
}

static void product_of_another_depth(Graph *g) {
    Node product = *node_matmul(g, matrix(g, 0, 2, 3), matrix(g, 1, 3, 4));
    product.sources = (const Node *[]){matrix(g, 0, 2, 3), matrix(g, 2, 5, 4)};
    verify_changed(g, product);
}

static void size_left_varying(Graph *g) { verify_changed(g, *matrix(g, 0, size_given(g, 0, 1, (Bounds){1, 9}), 3)); }

static void result_of_another_shape(Graph *g) {
    const Node *before = matrix(g, 0, 2, 3), *after = matrix(g, 0, 3, 2);
    graph_verify_rewrite(g, &before, &after, 1, "the test");
}

/* A reduction, and a map that reads it across its rows. */
static KernelList two_kernels(Graph *g) {
    static const Traits plain = {.argument_alignment = 1};
    const Node *x = matrix(g, 0, 4, 4), *sums = node_reshape(g, node_reduce(g, OP_ADD, x, 4), SHAPE(4));
    const Node *y = node_binary(g, OP_MUL, x, sums);
    KernelList kernels = kernels_lower(schedule_create(script_of_outputs(g, &y, 1), &plain));
    assert_int_equal(kernels.count, 2);
    kernels_verify(kernels.items[0]->schedule, kernels, "lowering");
    return kernels;
}

static void kernels_out_of_order(Graph *g) {
    Kernel **kernels = two_kernels(g).items;
    kernels_verify(kernels[0]->schedule, (KernelList){(Kernel *[]){kernels[1], kernels[0]}, 2}, "the test");
}

static void variable_outside_its_loop(Graph *g) {
    Kernel *k = two_kernels(g).items[0];
    k->value = k->reductions.items[0].term;
    kernel_verify(k, "the test");
}

static void store_outside(Graph *g) {
    Kernel *k = two_kernels(g).items[1];
    k->index = index_offset(k->exprs, k->index, 16);
    kernel_verify(k, "the test");
}

static void each_fault_is_named(UNUSED void **state) {
    static const struct {
        void (*plant)(Graph *g);
        const char *message;
    } faults[] = {{operand_of_another_shape, "an operand has another shape"},
                  {view_outside, "its view of shape [1, 1, 3] is wrong"},
                  {product_of_another_depth, "its matmul of shape [1, 2, 4] is wrong"},
                  {size_left_varying, "it was not fitted"},
                  {result_of_another_shape, "it replaces a result of another type or shape"},
                  {kernels_out_of_order, "it reads what nothing has written"},
                  {variable_outside_its_loop, "it uses a variable outside its loop"},
                  {store_outside, "its store is outside its tensor"}};
    for (int i = 0; i < COUNT(faults); i++) {
        sprat_error err;
        assert_int_equal(with_graph(faults[i].plant, &err), SPRAT_UNSUPPORTED);
        if (!strstr(err.message, "after the test") || !strstr(err.message, faults[i].message))
            fail_msg("%s", err.message);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_fault_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
