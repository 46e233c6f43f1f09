/* What is particular to the tensor API in C. tests/python/test_tensor.py checks each operation's values. */
#include "base/file.h"
#include "base/shape.h"
#include "sprat/training.h"
#include "sprat/vision.h"
#include "support/harness.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static sprat_error err;

static int make_graph(void **state) { return !(*state = sprat_graph_create()); }
static int free_graph(void **state) {
    sprat_graph_free(*state);
    return 0;
}

/* Checks the graph's error, and starts a new graph. */
static sprat_graph *assert_error(void **state, sprat_status status, const char *words) {
    assert_int_equal(sprat_graph_check(*state, &err), status);
    if (!strstr(err.message, words)) fail_msg("'%s' is not in: %s", words, err.message);
    sprat_graph_free(*state);
    return *state = sprat_graph_create();
}

static void assert_floats(sprat_value *x, const float *want, int count) {
    assert_non_null(x);
    const float *got = sprat_elements_of(sprat_reshape(x, SPRAT_INTS(count)));
    assert_non_null(got);
    for (int i = 0; i < count; i++) assert_true(fabs(scalar_load(DT_F32, got, i).f - want[i]) < 1e-4);
}

static sprat_value *ones(sprat_graph *g, sprat_ints shape) { return sprat_full(g, SPRAT_FLOAT32, shape, 1); }

static void the_first_error_sticks(void **state) {
    sprat_graph *g = *state;
    sprat_value *x = sprat_input(g, "x", SPRAT_FLOAT32, SPRAT_INTS(2, 3));
    sprat_value *y = sprat_softmax(sprat_linear(sprat_add(x, ones(g, SPRAT_INTS(4))), x, NULL), 9);
    assert_null(y);
    assert_null(sprat_relu(x));
    sprat_output(g, "y", y);
    sprat_model *model = (sprat_model *)g;
    assert_int_equal(sprat_graph_compile(g, NULL, &model, &err), SPRAT_INVALID);
    assert_null(model);
    assert_string_equal(err.message, "add: shapes [2, 3] and [4] do not broadcast");
    assert_int_equal(sprat_graph_save(NULL, "unused", NULL, NULL), SPRAT_NO_MEMORY);
}

static void misuse_is_an_error(void **state) {
    sprat_graph *g = *state, *other = sprat_graph_create();
    sprat_add(ones(g, SPRAT_SCALAR), ones(other, SPRAT_SCALAR));
    sprat_graph_free(other);
    g = assert_error(state, SPRAT_INVALID, "another graph");
    sprat_mul(NULL, ones(g, SPRAT_SCALAR));
    g = assert_error(state, SPRAT_INVALID, "mul: an operand is NULL");
    sprat_output(g, "y", NULL);
    g = assert_error(state, SPRAT_INVALID, "'y' is NULL");
    sprat_input(g, "x", SPRAT_INT8, SPRAT_SCALAR);
    sprat_state(g, "x", ones(g, SPRAT_SCALAR));
    g = assert_error(state, SPRAT_INVALID, "'x' is taken");
    sprat_state(g, "s", sprat_input(g, "x", SPRAT_INT8, SPRAT_SCALAR));
    g = assert_error(state, SPRAT_INVALID, "first value of 's'");
    sprat_assign(ones(g, SPRAT_SCALAR), sprat_number(g, 2));
    g = assert_error(state, SPRAT_INVALID, "sprat_state");
    sprat_mul(sprat_arange(g, 3), sprat_number(g, 0.5));
    g = assert_error(state, SPRAT_INVALID, "int32 cannot hold the number 0.5");
    sprat_add(sprat_arange(g, 3), ones(g, SPRAT_SCALAR));
    g = assert_error(state, SPRAT_INVALID, "int32 and float32");
    ones(g, (sprat_ints){.count = 13});
    g = assert_error(state, SPRAT_INVALID, "13 numbers");
    ones(g, SPRAT_INTS(INT64_MAX, 2));
    g = assert_error(state, SPRAT_LIMIT, "limit");
    sprat_input(g, "x", SPRAT_INT4, SPRAT_SCALAR);
    g = assert_error(state, SPRAT_UNSUPPORTED, "int4");
    sprat_pad(ones(g, SPRAT_INTS(2)), 0, INT64_MIN, INT64_MAX, 0);
    g = assert_error(state, SPRAT_INVALID, "pad");
    sprat_max_pool(ones(g, SPRAT_INTS(1, 1, 4, 4)), sprat_square(2, 0, 0));
    g = assert_error(state, SPRAT_INVALID, "max_pool");
    sprat_call_onnx(g, "/nonexistent/model.onnx", NULL, 0);
    assert_error(state, SPRAT_IO, "/nonexistent/model.onnx");
}

static void a_model_outlives_its_graph_and_keeps_its_state(void **state) {
    sprat_graph *g = *state;
    sprat_value *count = sprat_state(g, "count", sprat_add(sprat_arange(g, 100), sprat_number(g, 5)));
    sprat_value *before = sprat_at(count, 0, -1);
    sprat_assign(count, sprat_add(count, sprat_number(g, 1)));
    sprat_output(g, "both", sprat_add(sprat_mul(before, sprat_number(g, 1000)), sprat_at(count, 0, 0)));
    sprat_graph_set_metadata(g, "key", "old");
    sprat_graph_set_metadata(g, "key", "new");

    sprat_options *options = sprat_options_create();
    sprat_model *model;
    assert_int_equal(sprat_options_set(options, "device", "ref", &err), SPRAT_OK);
    assert_int_equal(sprat_graph_compile(g, options, &model, &err), SPRAT_OK);
    assert_int_equal(sprat_options_set(options, "state", "a=b", &err), SPRAT_OK);
    assert_int_equal(sprat_graph_save(g, "unused", options, &err), SPRAT_INVALID);
    assert_int_equal(sprat_graph_check(g, &err), SPRAT_OK);
    sprat_options_free(options);
    sprat_graph_free(g);
    *state = NULL;

    assert_string_equal(sprat_model_metadata(model, "key"), "new");
    assert_string_equal(sprat_model_output(model, sprat_model_input(model, 0)->state)->name, "count.next");
    sprat_session *session;
    assert_int_equal(sprat_session_create(model, NULL, &session, &err), SPRAT_OK);
    for (int step = 0; step < 4; step++) {
        sprat_tensor both;
        if (step == 3) assert_int_equal(sprat_session_reset(session, &err), SPRAT_OK);
        assert_int_equal(sprat_session_run(session, &err), SPRAT_OK);
        assert_int_equal(sprat_session_output(session, 0, &both, &err), SPRAT_OK);
        assert_int_equal(*(int32_t *)both.data, 104006 + 1001 * (step % 3));
    }
    sprat_session_free(session);
    sprat_model_free(model);
}

static void an_export_starts_from_the_first_state(void **state) {
    sprat_graph *g = *state;
    sprat_value *letters = sprat_state(g, "letters", sprat_add(sprat_arange(g, 3), sprat_number(g, 'a')));
    sprat_output(g, "text", sprat_cast(sprat_assign(letters, sprat_add(letters, sprat_number(g, 1))), SPRAT_UINT8));
    char folder[] = "/tmp/sprat-test-XXXXXX", command[256], printed[8] = {0};
    assert_non_null(mkdtemp(folder));
    assert_int_equal(sprat_graph_export(g, folder, NULL, NULL, &err), SPRAT_OK);
    snprintf(command, sizeof command, "cc %1$s/*.c -lm -o %1$s/run && %1$s/run /dev/stdout; rm -r %1$s", folder);
    FILE *output = popen(command, "r"); // NOLINT(cert-env33-c): the command is fixed
    assert_non_null(output);
    assert_int_equal(fread(printed, 1, sizeof printed - 1, output), 3);
    pclose(output);
    assert_string_equal(printed, "bcd");
}

static void the_last_causal_query_sees_every_key(void **state) {
    sprat_graph *g = *state;
    sprat_value *values = sprat_reshape(sprat_cast(sprat_arange(g, 4), SPRAT_FLOAT32), SPRAT_INTS(1, 1, 4, 1));
    sprat_value *queries = ones(g, SPRAT_INTS(1, 1, 2, 3)), *keys = ones(g, SPRAT_INTS(1, 1, 4, 3));
    assert_floats(sprat_attention(queries, keys, values, NULL, true, 0), (float[]){1, 1.5F}, 2);
}

/* The data is the floats 0, 1, 2, ... */
static sprat_dict *load_header(sprat_graph *g, const char *header) {
    char file[1024] = {0}, path[] = "/tmp/sprat-test-XXXXXX";
    size_t size = strlen(header), floats = 12;
    scalar_store(DT_U64, file, 0, (Scalar){.u = size});
    char *data = mempcpy(file + 8, header, size);
    for (size_t i = 0; i < floats; i++) scalar_store(DT_F32, data, (int64_t)i, (Scalar){.f = (double)i});
    int descriptor = mkstemp(path);
    assert_true(descriptor >= 0 && write_fully(descriptor, file, 8 + size + 4 * floats));
    close(descriptor);
    sprat_dict *dict = sprat_load_safetensors(g, path);
    unlink(path);
    return dict;
}

static void layers_find_their_parameters(void **state) {
    sprat_graph *g = *state;
    sprat_dict *file =
        load_header(g, "{\"a.1.table.weight\": {\"dtype\": \"F32\", \"shape\": [3, 2], \"data_offsets\": [0, 24]},"
                       "\"a.1.norm.weight\": {\"shape\": [2], \"more\": [{\"x\": \"}\"}, null], \"dtype\": \"F32\", "
                       "\"data_offsets\": [24, 32]},"
                       "\"a.1.norm.bias\": {\"dtype\": \"F32\", \"shape\": [2], \"data_offsets\": [32, 40]},"
                       "\"a.10.\\u0062\": {\"dtype\": \"C64\", \"shape\": [], \"data_offsets\": [40, 48]},"
                       "\"__metadata__\": {\"format\": \"p\\t\"}}  ");
    sprat_dict *inner = sprat_scope(sprat_scope(file, "a"), "%d", 1);
    assert_string_equal(sprat_dict_name(inner, 2), "norm.bias");
    assert_null(sprat_dict_name(inner, 3));
    assert_string_equal(sprat_dict_metadata(file, sprat_dict_metadata_key(file, 0)), "p\t");
    sprat_value *rows =
        sprat_nn_embedding(inner, "table", sprat_slice(sprat_arange(g, 3), 0, SPRAT_END, -SPRAT_END, -2), 3, 2);
    assert_floats(rows, (float[]){4, 5, 0, 1}, 4);
    assert_floats(sprat_nn_layer_norm(inner, "norm", rows, 0), (float[]){2, 16, 2, 16}, 4);
    assert_floats(sprat_nn_linear(inner, "table", sprat_at(rows, 0, 0), 3, false), (float[]){5, 23, 41}, 3);
    sprat_get(file, "a.10.b");
    assert_error(state, SPRAT_UNSUPPORTED, "'a.10.b' of '/tmp/sprat-test-");
}

static sprat_value *rows(sprat_graph *g, const char *name, int64_t most) {
    return sprat_input_ranged(g, name, SPRAT_FLOAT32, (sprat_range[]){{1, most, "rows"}, {2, 2}}, 2);
}

static void a_size_that_varies_is_no_number(void **state) {
    sprat_graph *g = *state;
    sprat_value *x = rows(g, "x", 9), *p = sprat_input(g, "p", SPRAT_INT32, SPRAT_SCALAR);
    assert_true(sprat_size_of(x, 0) == SPRAT_VARIES && sprat_size_of(x, 1) == 2);
    sprat_range doubled = sprat_range_of(sprat_size(sprat_reshape(x, SPRAT_INTS(-1)), 0));
    assert_true(doubled.least == 2 && doubled.most == 18);
    assert_true(sprat_range_of(p).least == -SPRAT_END && sprat_range_of(p).most == SPRAT_END);
    assert_int_equal(sprat_range_of(sprat_size(sprat_slice_by(x, 0, p, sprat_add(p, sprat_number(g, 1)), 1), 0)).most,
                     1);
    sprat_slice(x, 0, 0, sprat_size_of(x, 0), 1);
    g = assert_error(state, SPRAT_UNPINNED, "slice: a size varies");
    ones(g, sprat_shape_of(rows(g, "x", 9)));
    g = assert_error(state, SPRAT_UNPINNED, "full: a size varies");

    const int64_t forged = size_with_id(0); /* the handle of the first size that a graph makes */
    rows(g, "x", 9);
    ones(g, SPRAT_INTS(forged));
    g = assert_error(state, SPRAT_LIMIT, "limit");
    rows(g, "x", 9);
    sprat_arange(g, forged);
    g = assert_error(state, SPRAT_LIMIT, "limit");
    sprat_pad(rows(g, "x", 9), 1, 0, forged, 0);
    g = assert_error(state, SPRAT_INVALID, "pad");
    rows(g, "x", 9);
    assert_int_equal(sprat_size_of(sprat_slice(sprat_arange(g, 20), 0, 0, forged, 1), 0), 20);

    rows(g, "y", 8);
    g = assert_error(state, SPRAT_INVALID, "'rows' is given two ranges");
    rows(g, "x", 0);
    g = assert_error(state, SPRAT_INVALID, "from 1 to 0");
    sprat_state_ranged(g, "s", ones(g, SPRAT_INTS(2)), &(sprat_range){0, 4});
    g = assert_error(state, SPRAT_INVALID, "least size");
    sprat_arange_by(sprat_input(g, "n", SPRAT_INT64, SPRAT_SCALAR));
    assert_error(state, SPRAT_UNPINNED, "room");
}

static void a_loop_keeps_its_body_to_itself(void **state) {
    sprat_graph *g = *state;
    sprat_loop *loop = sprat_loop_begin(g, sprat_number(g, 3), NULL);
    sprat_value *inner = sprat_loop_carry(loop, ones(g, SPRAT_SCALAR), SPRAT_SCALAR), *last = inner;
    sprat_loop_end(loop, NULL, &inner, 1, &last);
    sprat_loop_begin(g, last, NULL);
    g = assert_error(state, SPRAT_INVALID, "not one integer");

    loop = sprat_loop_begin(g, sprat_number(g, 3), NULL);
    inner = sprat_loop_trip(loop);
    sprat_loop_end(loop, NULL, NULL, 0, NULL);
    sprat_loop_begin(g, sprat_number(g, 3), NULL);
    sprat_neg(inner);
    g = assert_error(state, SPRAT_INVALID, "a loop that has ended");

    loop = sprat_loop_begin(g, NULL, NULL);
    sprat_loop_begin(g, NULL, NULL);
    assert_int_equal(sprat_graph_save(g, "unused", NULL, &err), SPRAT_INVALID);
    assert_string_equal(err.message, "a loop has not ended");
    sprat_loop_end(loop, NULL, &last, 1, &last);
    assert_null(last);
    g = assert_error(state, SPRAT_INVALID, "an inner loop has not ended");

    sprat_value *count = sprat_state(g, "count", ones(g, SPRAT_SCALAR));
    sprat_loop_begin(g, NULL, NULL);
    sprat_assign(count, sprat_add(count, count));
    assert_error(state, SPRAT_INVALID, "inside a loop");
}

/* A log of the square roots of all the rows so far, by Newton's method. */
static void a_state_grows_by_what_a_loop_gives(void **state) {
    sprat_graph *g = *state;
    sprat_value *x = rows(g, "x", 3), *root;
    sprat_value *log = sprat_state_ranged(g, "log", ones(g, SPRAT_INTS(0, 2)), (sprat_range[]){{0, 4}, {2, 2}});
    sprat_loop *loop = sprat_loop_begin(g, sprat_number(g, 100), NULL);
    sprat_value *guess = sprat_loop_carry(loop, x, SPRAT_SCALAR);
    sprat_value *next = sprat_mul(sprat_add(guess, sprat_div(x, guess)), sprat_number(g, 0.5));
    sprat_value *change = sprat_max(sprat_abs(sprat_sub(next, guess)), SPRAT_ALL_AXES, false);
    sprat_loop_end(loop, sprat_less(sprat_number(g, 1e-6), change), &next, 1, &root);
    sprat_output(g, "all", sprat_assign(log, sprat_concat((sprat_value *[]){log, root}, 2, 0)));

    sprat_options *options = sprat_options_create();
    sprat_model *model;
    sprat_session *session;
    assert_int_equal(sprat_options_set(options, "device", "cpu", &err), SPRAT_OK);
    if (sprat_graph_compile(g, options, &model, &err)) fail_msg("%s", err.message);
    assert_int_equal(sprat_session_create(model, NULL, &session, &err), SPRAT_OK);
    float squares[] = {1, 4, 9, 16, 25, 36, 49, 64};
    sprat_tensor steps[] = {{SPRAT_FLOAT32, 2, {3, 2}, squares}, {SPRAT_FLOAT32, 2, {1, 2}, squares + 6}}, all;
    for (int i = 0; i < COUNT(steps); i++) {
        assert_int_equal(sprat_session_set_input(session, 0, &steps[i], &err), SPRAT_OK);
        assert_int_equal(sprat_session_run(session, &err), SPRAT_OK);
    }
    assert_int_equal(sprat_session_output(session, 0, &all, &err), SPRAT_OK);
    assert_int_equal(all.dims[0], 4);
    for (int i = 0; i < 8; i++) assert_true(fabsf(((float *)all.data)[i] - (float)(i + 1)) < 1e-5);
    assert_int_equal(sprat_session_run(session, &err), SPRAT_INVALID);
    sprat_session_free(session);
    sprat_model_free(model);
    sprat_options_free(options);
}

static sprat_value *floats(sprat_graph *g, float *values, int64_t rows, int64_t columns) {
    return sprat_constant(g, &(sprat_tensor){SPRAT_FLOAT32, 2, {rows, columns}, values});
}

static void from_a_camera_to_boxes(void **state) {
    sprat_graph *g = *state;
    uint8_t grey[] = {16, 16, 235, 235, 16, 16, 235, 235, 128, 128, 128, 128}; /* black beside white, 2 by 4 */
    sprat_value *frame = sprat_constant(g, &(sprat_tensor){SPRAT_UINT8, 3, {1, 3, 4}, grey});
    sprat_value *image = sprat_cast(sprat_nv12_to_rgb(frame, NULL, SPRAT_BT601), SPRAT_FLOAT32);
    assert_floats(sprat_at(sprat_letterbox(image, 3, 2, 7), 1, 0), (float[]){7, 7, 0, 255, 7, 7}, 6);
    sprat_value *line = sprat_interpolate(image, SPRAT_INTS(1, 3), SPRAT_LINEAR, true);
    assert_floats(sprat_at(line, 1, 2), (float[]){0, 127.5F, 255}, 3);

    sprat_value *boxes = floats(g, (float[]){0, 2, 4, 6, 0, 2, 4, 5, 4, 0, 9, 4}, 3, 4);
    sprat_value *scores = sprat_at(floats(g, (float[]){1, 3, 2}, 1, 3), 0, 0);
    sprat_value *kept = sprat_nms(boxes, scores, sprat_number(g, 0.5), NULL, NULL, NULL);
    assert_floats(sprat_unletterbox(sprat_take(boxes, 0, kept), image, 8, 8), (float[]){0, 0, 2, 1.5F, 2, 0, 4, 1}, 8);
}

static void a_choice_that_does_not_exist_is_an_error(void **state) {
    sprat_graph *g = *state;
    sprat_interpolate(ones(g, SPRAT_INTS(1, 1, 2)), SPRAT_INTS(3), (sprat_filter)6, false);
    g = assert_error(state, SPRAT_INVALID, "6 is no filter");
    sprat_grid_sample(ones(g, SPRAT_INTS(1, 1, 2)), ones(g, SPRAT_INTS(1, 1, 1)), SPRAT_LINEAR, SPRAT_WRAP, false);
    g = assert_error(state, SPRAT_INVALID, "the border must be");
    sprat_running(ones(g, SPRAT_INTS(2)), 0, SPRAT_REPLACE);
    g = assert_error(state, SPRAT_INVALID, "it takes a sum");
    sprat_value *cube = ones(g, SPRAT_INTS(1, 1, 1));
    sprat_recurrent(SPRAT_RNN_TANH, cube, cube, cube, ones(g, SPRAT_INTS(1, 1)), NULL, NULL, NULL);
    assert_error(state, SPRAT_INVALID, "both biases or neither");
}

static void a_step_learns_a_line(void **state) {
    sprat_graph *g = *state;
    sprat_value *x = sprat_input(g, "x", SPRAT_FLOAT32, SPRAT_INTS(2, 2)), *slope;
    sprat_value *w = sprat_parameter(g, "w", ones(g, SPRAT_INTS(2)));
    for (int half = 0; half < 2; half++) { /* a parameter is a variable again after each assignment */
        sprat_value *miss = sprat_sub(sprat_matmul(x, w), sprat_number(g, 6));
        sprat_gradient(sprat_mul(miss, miss), &w, 1, &slope);
        sprat_assign(w, sprat_sub(w, sprat_mul(slope, sprat_number(g, 0.05))));
    }
    sprat_options *options = sprat_options_create();
    sprat_model *model;
    sprat_session *session;
    assert_int_equal(sprat_options_set(options, "device", "cpu", &err), SPRAT_OK);
    if (sprat_graph_compile(g, options, &model, &err)) fail_msg("%s", err.message);
    assert_int_equal(sprat_session_create(model, NULL, &session, &err), SPRAT_OK);
    sprat_tensor given = {SPRAT_FLOAT32, 2, {2, 2}, (float[]){2, 0, 0, -3}}, learned;
    assert_int_equal(sprat_session_set_input(session, 0, &given, &err), SPRAT_OK);
    for (int step = 0; step < 20; step++) assert_int_equal(sprat_session_run(session, &err), SPRAT_OK);
    assert_int_equal(sprat_session_input(session, 1, SPRAT_HOST, &learned, &err), SPRAT_OK);
    assert_true(fabsf(((float *)learned.data)[0] - 3) + fabsf(((float *)learned.data)[1] + 2) < 1e-5);
    sprat_session_free(session);
    sprat_model_free(model);
    sprat_options_free(options);
}

static void only_a_variable_has_a_gradient(void **state) {
    sprat_value *x = ones(*state, SPRAT_INTS(2)), *slope = x;
    sprat_gradient(sprat_exp(x), &x, 1, &slope);
    assert_null(slope);
    sprat_graph *g = assert_error(state, SPRAT_INVALID, "value 0 is not what sprat_variable or sprat_parameter gave");
    assert_null(sprat_variable(sprat_arange(g, 3)));
    g = assert_error(state, SPRAT_INVALID, "not a float");
    sprat_gradient(ones(g, SPRAT_SCALAR), NULL, 1, &slope);
    assert_error(state, SPRAT_INVALID, "is NULL");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_graph, free_graph)

int main(void) {
    const struct CMUnitTest tests[] = {TEST(the_first_error_sticks),
                                       TEST(misuse_is_an_error),
                                       TEST(a_model_outlives_its_graph_and_keeps_its_state),
                                       TEST(an_export_starts_from_the_first_state),
                                       TEST(the_last_causal_query_sees_every_key),
                                       TEST(layers_find_their_parameters),
                                       TEST(a_size_that_varies_is_no_number),
                                       TEST(a_loop_keeps_its_body_to_itself),
                                       TEST(a_state_grows_by_what_a_loop_gives),
                                       TEST(a_step_learns_a_line),
                                       TEST(only_a_variable_has_a_gradient),
                                       TEST(from_a_camera_to_boxes),
                                       TEST(a_choice_that_does_not_exist_is_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
