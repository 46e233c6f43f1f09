/* Plans whose sizes and control flow vary, on every device that is here. */
#include "device/cpu/host.h"
#include "device/device.h"
#include "support/steered.h"

static sprat_error err;

/* The first plan takes less, and keeps the state the other way. */
static Artifact nested(Job *job, const char *target, bool in_place) {
    Artifact artifact = steered_artifact(job, target, !in_place, false);
    artifact.executables.items[0].inputs.items[0].shape.dims[0] = 4;
    artifact.executables.items[0].outputs.items[0].shape.dims[0] = 4;
    PUSH(job, artifact.executables, steered_artifact(job, target, in_place, false).executables.items[0]);
    return artifact;
}

static void check_moves_between_plans(Graph *g, const char *target) {
    sprat_session *session = start_session(encoded(g, nested(g->job, target, true)), NULL);
    sprat_tensor cache;
    for (int step = 0; step < 5; step++) {
        OK(steered_step(session, step % 2 ? 9 : 3, 1, step, step, &err));
        assert_int_equal(sprat_session_plan(session)->inputs[0].dims[0], step % 2 ? STEERED_SIZE : 4);
    }
    OK(sprat_session_input(session, 1, SPRAT_HOST, &cache, &err));
    assert_memory_equal(cache.data, ((float[]){4, 3, 2, 1, 0, 104, 103, 102, 101, 100}), 10 * sizeof(float));
    FAILS(steered_step(session, 0, 1, 0, 0, &err), SPRAT_INVALID,
          "the model expects input 'x' to have a size in 1..200000");
    sprat_session_free(session);
}

static void check_target(Graph *g, const char *target) {
    for (int in_place = 0; in_place < 2; in_place++) {
        Bytes file = encoded(g, steered_artifact(g->job, target, in_place, false));
        for (int copies = 0; copies < 2; copies++) {
            sprat_session *session = start_session(file, copies ? OPTIONS_OF(g->job, "mapped_bytes=0") : NULL);
            steered_exercise(session, in_place);
            steered_exercise(session, in_place);
            sprat_session_free(session);
        }
    }
    check_moves_between_plans(g, target);
}

static DeviceFacts facts;

static void check_described(Graph *g) { check_target(g, facts.target); }

static void check_device(const DeviceOps *ops) {
    if (ops->describe(&(DeviceRequest){.ops = ops, .index = -1}, &facts, &err) != SPRAT_OK) {
        print_message("skipped: %s\n", err.message);
        skip();
    }
    sprat_error why;
    if (with_graph(check_described, &why)) fail_msg("%s", why.message);
}

static void on_the_cpu(UNUSED void **state) { check_device(&cpu_device); }
static void on_cuda(UNUSED void **state) { check_device(&cuda_device); }
static void on_opencl(UNUSED void **state) { check_device(&opencl_device); }

GRAPH_TEST(ranges_are_described) {
    Bytes file = encoded(g, steered_artifact(g->job, "opencl:gpu", true, true));
    sprat_model *model;
    OK(sprat_model_load_memory(file.data, file.size, OPTIONS_OF(g->job, "device=none"), &model, &err));
    const sprat_plan *plan = sprat_model_plan(model, 0);
    assert_true(plan->least_inputs[0].dims[0] == 1 && plan->inputs[0].dims[0] == STEERED_SIZE);
    assert_true(plan->least_inputs[1].dims[0] == 2 && plan->least_inputs[1].dims[1] == 0);
    assert_true(sprat_model_input(model, 1)->dims[0] == 2 && sprat_model_input(model, 1)->dims[1] == -1);
    assert_string_equal(sprat_model_input(model, 0)->dim_names[0], "n");
    sprat_model_free(model);
    Bytes again = encoded(g, artifact_read(g->job, file));
    assert_int_equal(again.size, file.size);
    assert_memory_equal(again.data, file.data, file.size);
}

GRAPH_TEST(axes_with_one_formula_must_be_equal) {
    Artifact artifact = steered_artifact(g->job, host_target(), false, false);
    artifact.executables.items[0].inputs.items[1].formulas[1] =
        artifact.executables.items[0].inputs.items[0].formulas[0];
    sprat_session *session = start_session(encoded(g, artifact), NULL);
    OK(steered_step(session, 3, 1, 0, 3, &err)); /* a state that has not grown follows the input */
    FAILS(steered_step(session, 3, 1, 1, 4, &err), SPRAT_INVALID,
          "expects axis 1 of input 'cache' to equal axis 0 of input 'x', got 4 and 3");
    sprat_session_free(session);
}

static void formulas_wrap_and_never_trap(UNUSED void **state) {
    const Formula formulas[] = {{FORMULA_CONSTANT, {INT64_MIN}}, {FORMULA_CONSTANT, {-1}}, {FORMULA_DIVIDE, {0, 1}},
                                {FORMULA_ADD, {0, 1}},           {FORMULA_LESS, {1, 0}},   {FORMULA_DIVIDE, {1, 4}},
                                {FORMULA_MIN, {1, 3}},           {FORMULA_MAX, {1, 3}},    {FORMULA_SELECT, {4, 0, 1}}};
    int64_t values[COUNT(formulas)];
    steering_evaluate(&(Steering){.formula_count = COUNT(formulas), .formulas = formulas}, NULL, 0, values);
    assert_memory_equal(values, ((int64_t[]){INT64_MIN, -1, INT64_MIN, INT64_MAX, 0, 0, -1, INT64_MAX, -1}),
                        sizeof values);
}

static void expect_damage(Graph *g, Steering change, const char *fault) {
    Artifact artifact = steered_artifact(g->job, "opencl:gpu", false, true);
    Steering *steering = (Steering *)&artifact.executables.items[0].plan->steering;
    if (change.formulas) ((Formula *)steering->formulas)[2] = *change.formulas;
    if (change.checks) steering->checks = change.checks, steering->check_count = 1;
    if (change.blocks) steering->blocks = change.blocks, steering->block_count = 2;
    Bytes file = encoded(g, artifact);
    FAILS(sprat_model_load_memory(file.data, file.size, NULL, &(sprat_model *){0}, &err), SPRAT_DAMAGED, fault);
}

GRAPH_TEST(steering_that_points_nowhere_is_refused) {
    expect_damage(g, (Steering){.formulas = &(Formula){FORMULA_ADD, {0, 2}}}, "not before it");
    expect_damage(g, (Steering){.formulas = &(Formula){FORMULA_SIZE, {0, 1}}}, "no input has");
    expect_damage(g, (Steering){.checks = &(Check){CHECK_ROOM, 0, 0, 3, ""}}, "a check has no word");
    expect_damage(g, (Steering){.blocks = (Block[2]){{BLOCK_LAUNCHES, 5, 2}}}, "no such launches");
    expect_damage(g, (Steering){.blocks = (Block[2]){{BLOCK_LAUNCHES, 0, 2}, {BLOCK_LAUNCHES, 1, 2}}}, "two blocks");
    expect_damage(g, (Steering){.blocks = (Block[2]){{BLOCK_WHILE, 0, 2}}}, "reaches past");
    expect_damage(g, (Steering){.blocks = (Block[2]){{BLOCK_IF, 3, 1}}}, "a block has no word");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(on_the_cpu),
        cmocka_unit_test(on_cuda),
        cmocka_unit_test(on_opencl),
        cmocka_unit_test(ranges_are_described),
        cmocka_unit_test(axes_with_one_formula_must_be_equal),
        cmocka_unit_test(formulas_wrap_and_never_trap),
        cmocka_unit_test(steering_that_points_nowhere_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
