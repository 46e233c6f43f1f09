/* Sessions, on every device that is here. */
#include "compile/build.h"
#include "device/cpu/host.h"
#include "graph/size.h"
#include "support/sample.h"
#include <fenv.h>
#include <math.h>
#include <string.h>

static sprat_error err;

#define COMPILE(device, ...) compile(g, device, (const Function *const[]){__VA_ARGS__, NULL})

static sprat_session *compile(Graph *g, const char *device, const Function *const *functions) {
    Variants variants = {0};
    while (*functions) PUSH(g->job, variants, *functions++);
    sprat_model *model;
    sprat_session *session;
    OK(variants_load(variants, OPTIONS_OF(g->job, job_format(g->job, "device=%s", device)), &model, &err));
    OK(sprat_session_create(model, NULL, &session, &err));
    sprat_model_free(model);
    return session;
}

static const float *run_for_output(sprat_session *session, sprat_tensor *output) {
    OK(sprat_session_run(session, &err));
    OK(sprat_session_output(session, 0, output, &err));
    return output->data;
}

static Function *one_to_one(Graph *g, const Node *input, const Node *output) {
    Function *f = NEW(g->job, Function, 1);
    f->graph = g;
    PUSH(g->job, f->inputs, (FunctionPort){.name = "x", .type = dtype_info[input->dtype].public_type, .node = input});
    PUSH(g->job, f->outputs,
         (FunctionPort){.name = "y", .type = dtype_info[output->dtype].public_type, .node = output});
    return f;
}

/* ---- On each device ---- */

static void check_states(Graph *g, const char *device) {
    sprat_session *session = COMPILE(device, sample_function(g, SAMPLE_SIZE));
    OK(sample_exercise(session, &err));
    OK(sprat_session_run(session, &err)); /* so that the reset meets the other half */
    OK(sample_exercise(session, &err));

    sprat_tensor state = floats((float[]){7, 8, 9, 6}, 4), tensor;
    FAILS(sprat_session_bind_input(session, 1, &state, &err), SPRAT_INVALID, "state");
    OK(sprat_session_set_input(session, 1, &state, &err));
    OK(sprat_session_enqueue(session, &err)); /* x[0] is 5 */
    OK(sprat_session_enqueue(session, &err));
    OK(sprat_session_wait(session, &err));
    if (strcmp(device, "ref") != 0) OK(sprat_session_profile(session, 2, &err));
    OK(sprat_session_input(session, 1, SPRAT_HOST, &tensor, &err));
    assert_memory_equal(tensor.data, ((float[]){9, 6, 5, 5}), 4 * sizeof(float));
    sprat_session_free(session);
}

static void check_variants(Graph *g, const char *device) {
    sprat_session *session = COMPILE(device, sample_function(g, 3), sample_function(g, 2));
    float x[] = {1, 1, 1, 1};
    sprat_tensor output;
    for (int step = 0; step < 4; step++) { /* the state carries on from one variant to the other */
        int size = 2 + step % 2;
        sprat_tensor input = floats(x, size);
        OK(sprat_session_bind_input(session, 0, &input, &err));
        assert_true(run_for_output(session, &output)[size - 1] == (float)(size + 10 * (step + 1)));
        assert_int_equal(output.dims[0], size);
        assert_int_equal(sprat_session_plan(session)->variant, 3 - size);
    }
    sprat_tensor other = floats(x, 4), small = floats((float[2]){0}, 2), three = floats(x, 3);
    OK(sprat_session_set_input(session, 0, &other, &err));
    FAILS(sprat_session_run(session, &err), SPRAT_INVALID, "variant 1 expects input 'x' to have shape [2], got [4]");
    OK(sprat_session_set_input(session, 0, &three, &err));
    OK(sprat_session_bind_output(session, 0, &small, &err));
    FAILS(sprat_session_run(session, &err), SPRAT_INVALID, "needs room for shape [3]");
    sprat_session_free(session);
}

/* The output has as many elements as the input has positive ones. */
static void check_sizing_at_run_time(Graph *g, const char *device) {
    const Node *x = node_input(g, 0, DT_F32, SHAPE(4));
    const Node *positive = node_binary(g, OP_LT, node_float(g, DT_F32, 0), x);
    Size count = size_of_element(g, node_reduce(g, OP_ADD, node_cast(g, positive, DT_I64), 1), 0);
    Function *f = one_to_one(g, x, node_slice(g, node_unary(g, OP_NEG, x), 0, 0, count, 1));
    sprat_session *session = COMPILE(device, f);
    sprat_tensor input = floats((float[]){1, 2, -3, 4}, 4), output;
    OK(sprat_session_output(session, 0, &output, &err));
    assert_int_equal(output.dims[0], 4);
    run_for_output(session, &output);
    assert_int_equal(output.dims[0], 0);
    OK(sprat_session_set_input(session, 0, &input, &err));
    assert_true(run_for_output(session, &output)[1] == -2);
    assert_int_equal(output.dims[0], 3);
    sprat_session_free(session);
}

static void check_empty_ports(Graph *g, const char *device) {
    const Node *x = node_input(g, 0, DT_F32, SHAPE(0));
    sprat_session *session = COMPILE(device, one_to_one(g, x, node_unary(g, OP_NEG, x)));
    sprat_tensor input = floats(NULL, 0), output;
    OK(sprat_session_bind_input(session, 0, &input, &err));
    run_for_output(session, &output);
    assert_int_equal(output.dims[0], 0);
    sprat_session_free(session);
}

static void check_device(Graph *g, const char *device) {
    check_states(g, device);
    check_variants(g, device);
    check_sizing_at_run_time(g, device);
    check_empty_ports(g, device);
}

static void check_gpu(const DeviceOps *ops, void (*body)(Graph *)) {
    if (ops->count(&(int){0}, &(bool){false}, &err) != SPRAT_OK) {
        print_message("skipped: %s\n", err.message);
        skip();
    }
    sprat_error why;
    if (with_graph(body, &why)) fail_msg("%s", why.message);
}

/* Large ports are copied inside the graph, and each change of variant frees them and makes new ones. */
static void check_large_variants(Graph *g) {
    enum { LARGE = 1 << 20 };
    sprat_session *session = COMPILE("cuda", sample_function(g, LARGE), sample_function(g, LARGE / 2));
    float *x = NEW(g->job, float, LARGE);
    for (int step = 0; step < 4; step++) {
        int size = LARGE >> step % 2;
        x[size - 1] = (float)step;
        sprat_tensor input = floats(x, size), output;
        OK(sprat_session_set_input(session, 0, &input, &err));
        assert_true(run_for_output(session, &output)[size - 1] == (float)(step * size + 10 * (step + 1)));
    }
    sprat_session_free(session);
}

static void check_cuda(Graph *g) {
    check_device(g, "cuda");
    check_large_variants(g);
}

static void check_opencl(Graph *g) {
    check_device(g, "opencl");
    OK(sample_cycle(encoded(g, SAMPLE_ARTIFACT(g, "opencl:gpu")), NULL, &err));
}

GRAPH_TEST(on_the_evaluator) { check_device(g, "ref"); }
GRAPH_TEST(on_the_cpu) { check_device(g, "cpu"); }
static void on_cuda(UNUSED void **state) { check_gpu(&cuda_device, check_cuda); }
static void check_vulkan(Graph *g) { check_device(g, "vulkan"); }
static void on_vulkan(UNUSED void **state) { check_gpu(&vulkan_device, check_vulkan); }
static void on_opencl(UNUSED void **state) { check_gpu(&opencl_device, check_opencl); }

/* ---- What does not depend on the device ---- */

GRAPH_TEST(a_pinned_value_is_checked_on_each_step) {
    const Node *x = node_input(g, 0, DT_F32, SHAPE(1));
    Function *one = one_to_one(g, x, node_unary(g, OP_NEG, x)), *two = one_to_one(g, x, node_binary(g, OP_MUL, x, x));
    one->inputs.items[0].pinned = &(float){3};
    two->inputs.items[0].pinned = &(float){5};
    sprat_session *session = COMPILE("cpu", one, two);
    sprat_tensor input, output;
    assert_true(*run_for_output(session, &output) == -3);
    OK(sprat_session_input(session, 0, SPRAT_HOST, &input, &err));
    *(float *)input.data = 5;
    assert_true(*run_for_output(session, &output) == 25);
    *(float *)input.data = 4;
    FAILS(sprat_session_run(session, &err), SPRAT_INVALID, "one value of input 'x'");
    sprat_session_free(session);
}

GRAPH_TEST(mismatches_show_both_sides) {
    sprat_session *session = COMPILE("ref", sample_function(g, 2));
    float x[3] = {0};
    sprat_tensor tensor = floats(x, 3);
    FAILS(sprat_session_set_input(session, 0, &tensor, &err), SPRAT_INVALID, "input 'x': expected shape [2], got [3]");
    FAILS(sprat_session_set_input(session, 2, &tensor, &err), SPRAT_INVALID, "no input 2");
    tensor = floats(x, 2);
    tensor.dtype = SPRAT_FLOAT8_E5M2;
    FAILS(sprat_session_set_input(session, 0, &tensor, &err), SPRAT_INVALID, "expected type float32, got float8e5m2");
    FAILS(sprat_session_bind_output(session, 0, &tensor, &err), SPRAT_INVALID, "output 'y': expected type float32");
    tensor = floats(NULL, 2);
    FAILS(sprat_session_bind_input(session, 0, &tensor, &err), SPRAT_INVALID, "NULL");
    tensor.data = (char *)x + 1;
    FAILS(sprat_session_bind_input(session, 0, &tensor, &err), SPRAT_INVALID, "aligned");
    tensor.rank = 99;
    FAILS(sprat_session_set_input(session, 0, &tensor, &err), SPRAT_INVALID, "rank");
    OK(sprat_session_output(session, 0, &tensor, &err));
    OK(sprat_session_bind_input(session, 0, &tensor, &err));
    FAILS(sprat_session_run(session, &err), SPRAT_INVALID, "output 'y' overlaps input 'x'");
    assert_int_equal(sprat_session_run(session, NULL), SPRAT_INVALID);
    assert_int_equal(sprat_session_run(NULL, NULL), SPRAT_INVALID);
    sprat_session_free(session);
}

GRAPH_TEST(wide_inputs_are_converted) {
    enum { SIZE = 11 }; /* a whole vector, and a rest */
    const Node *x = node_input(g, 0, DT_F16, SHAPE(SIZE));
    sprat_session *session = COMPILE("ref", one_to_one(g, x, node_cast(g, x, DT_F32)));
    float given[SIZE] = {1, 2049, 2051, 1e6F, -0.1F, 0x1p-24F, 0x1p-26F, 65519, 2049, 2051, -1e6F};
    const float want[SIZE] = {1, 2048, 2052, INFINITY, -0.0999755859375F, 0x1p-24F, 0, 65504, 2048, 2052, -INFINITY};
    sprat_tensor input = floats(given, SIZE), output;
    OK(sprat_session_set_input(session, 0, &input, &err));
    assert_memory_equal(run_for_output(session, &output), want, sizeof want);

    input = (sprat_tensor){SPRAT_FLOAT64, 1, {SIZE}, (double[SIZE]){2049.0001}, SPRAT_HOST};
    OK(sprat_session_set_input(session, 0, &input, &err));
    assert_true(*run_for_output(session, &output) == 2050);
    input = (sprat_tensor){SPRAT_INT64, 1, {SIZE}, (int64_t[SIZE]){-2048}, SPRAT_HOST};
    OK(sprat_session_set_input(session, 0, &input, &err));
    input.data = (int64_t[SIZE]){1, 2049};
    FAILS(sprat_session_set_input(session, 0, &input, &err), SPRAT_INVALID, "2049, which does not fit");
    assert_true(*run_for_output(session, &output) == -2048);
    sprat_session_free(session);
}

GRAPH_TEST(a_step_has_its_own_float_mode) {
    const Node *x = node_input(g, 0, DT_F32, SHAPE(2));
    sprat_session *session = COMPILE("cpu", one_to_one(g, x, node_binary(g, OP_MUL, x, x)));
    sprat_tensor input = floats((float[]){0x1p-70F, 1 + 0x1p-23F}, 2), output;
    OK(sprat_session_set_input(session, 0, &input, &err));
    fesetround(FE_UPWARD);
    const float *y = run_for_output(session, &output);
    volatile float tiny = 0x1p-70F, one = 1;
    bool restored = tiny * tiny > 0 && one + tiny > 1;
    fesetround(FE_TONEAREST);
    assert_true(restored);
    assert_memory_equal(y, ((float[]){0, 1 + 0x1p-22F}), 2 * sizeof(float));
    sprat_session_free(session);
}

static void *exercise_often(void *model) {
    sprat_session *session;
    sprat_status status = sprat_session_create(model, NULL, &session, NULL);
    for (int i = 0; !status && i < 200; i++) status = sample_exercise(session, NULL);
    sprat_session_free(session);
    return status ? NULL : model;
}

GRAPH_TEST(sessions_share_a_model_across_threads) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, host_target()));
    sprat_model *model;
    OK(sprat_model_load_memory(file.data, file.size, NULL, &model, &err));
    pthread_t threads[4];
    for (int i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, exercise_often, model), 0);
    for (int i = 0; i < COUNT(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    sprat_model_free(model);
}

/* Both have the same kernel names, and their code is loaded through the same descriptor number. */
GRAPH_TEST(two_models_keep_their_own_code) {
    const Node *x = node_input(g, 0, DT_F32, SHAPE(1));
    sprat_session *negate = COMPILE("cpu", one_to_one(g, x, node_unary(g, OP_NEG, x)));
    sprat_session *square = COMPILE("cpu", one_to_one(g, x, node_binary(g, OP_MUL, x, x)));
    sprat_tensor input = floats(&(float){3}, 1), output;
    OK(sprat_session_set_input(negate, 0, &input, &err));
    OK(sprat_session_set_input(square, 0, &input, &err));
    assert_true(*run_for_output(negate, &output) == -3 && *run_for_output(square, &output) == 9);
    sprat_session_free(negate);
    sprat_session_free(square);
}

static void options_refuse_what_they_cannot_read(UNUSED void **state) {
    const char *const bad[][2] = {{"threads", "two"},
                                  {"threads", "-1"},
                                  {"threads", ""},
                                  {"fp16", "2"},
                                  {"wait", "nap"},
                                  {"device", "gpu"},
                                  {"device", "cpu:z80"},
                                  {"device", "cuda:sm_"},
                                  {"pin", "3-1"},
                                  {"pin", "99999"},
                                  {"shape", "x"},
                                  {"shape", "x=1x"},
                                  {"shape", "=1"},
                                  {"shape", "x=1x1x1x1x1x1x1x1x1x1x1x1x1"},
                                  {"dim", "n=99999999999999999999"},
                                  {"dim", "n=3..2"},
                                  {"dim", "n=1.."},
                                  {"shape", "x=1x..4"},
                                  {"shape", "x=1...4"},
                                  {"state", "a="},
                                  {"stream", "0"}};
    sprat_options *options = sprat_options_create();
    for (int i = 0; i < COUNT(bad); i++)
        FAILS(sprat_options_set(options, bad[i][0], bad[i][1], &err), SPRAT_INVALID, "expected");
    FAILS(sprat_options_set(options, "colour", "red", &err), SPRAT_INVALID, "no option 'colour'");
    OK(sprat_options_set(options, "shape", "a=b=2x3", &err));
    assert_string_equal(option_find(options, OPTION_SHAPE)->text, "a=b");
    assert_int_equal(option_find(options, OPTION_SHAPE)->tensor.dims[1], 3);
    OK(sprat_options_set(options, "shape", "a=2x0..9", &err));
    const Option *shape = option_find(options, OPTION_SHAPE);
    assert_true(shape->least[0] == 2 && shape->least[1] == 0 && shape->tensor.dims[1] == 9);
    sprat_options_free(options);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(on_the_evaluator),
        cmocka_unit_test(on_the_cpu),
        cmocka_unit_test(on_cuda),
        cmocka_unit_test(on_vulkan),
        cmocka_unit_test(on_opencl),
        cmocka_unit_test(a_pinned_value_is_checked_on_each_step),
        cmocka_unit_test(mismatches_show_both_sides),
        cmocka_unit_test(wide_inputs_are_converted),
        cmocka_unit_test(a_step_has_its_own_float_mode),
        cmocka_unit_test(sessions_share_a_model_across_threads),
        cmocka_unit_test(two_models_keep_their_own_code),
        cmocka_unit_test(options_refuse_what_they_cannot_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
