#include "support/steered.h"

#include "backend/target.h"
#include "support/steered_kernels.h"
#include <string.h>

#define CPU_KERNEL(name, Type, ...)                                                                \
    "__attribute__((visibility(\"default\"))) void " #name "(void **p, int i0, int i1, void *w) {" \
    "long *f = p[0]; float *a = p[1]; " #Type " *b = p[2]; " #__VA_ARGS__ "}\n"
#define CUDA_KERNEL(name, Type, ...) \
    "extern \"C\" __global__ void " #name "(long *f, float *a, " #Type " *b) {" #__VA_ARGS__ "}\n"
#define OPENCL_KERNEL(name, Type, ...)                                                                     \
    "kernel void " #name "(global char *w, global char *s, global long *f, global float *a, global " #Type \
    " *b) {" #__VA_ARGS__ "}\n"

static Module module_for(Job *job, const char *target, DeviceKind device, bool fake) {
    static const char opencl[] = STEERED_KERNELS(OPENCL_KERNEL);
    if (device == DEVICE_OPENCL) return (Module){.portable = {opencl, sizeof opencl}};
    if (fake) return (Module){{"cubin", 6}, {"ptx", 4}};
    return target_compile_source(job, &(TargetOptions){.name = target, .compile_threads = 1},
                                 device == DEVICE_CPU ? STEERED_KERNELS(CPU_KERNEL) : STEERED_KERNELS(CUDA_KERNEL), "");
}

static Launch launch_of(Job *job, const char *symbol, Argument a, Argument b) {
    const Argument arguments[] = {{.space = SPACE_INPUT, .port = 2, .size = F_COUNT * sizeof(int64_t)}, a, b};
    return (Launch){symbol, 0, {1, 1, 1}, {1, 1, 1}, 0, false, 3, job_copy(job, arguments, sizeof arguments),
                    symbol, ""};
}

static Steering steering_of(Job *job, bool in_place) {
    const Formula row = {FORMULA_CONSTANT, {STEERED_PAST}};
    const Formula formulas[] = {
        [F_N] = {FORMULA_SIZE, {0, 0}},
        [F_PAST] = {FORMULA_SIZE, {1, 1}},
        [F_ONE] = {FORMULA_CONSTANT, {1}},
        [F_NEXT] = {FORMULA_ADD, {F_PAST, F_ONE}},
        [F_STEP] = {FORMULA_STEP},
        [F_THIRTEEN] = {FORMULA_CONSTANT, {13}},
        [F_UNLUCKY] = {FORMULA_EQUAL, {F_N, F_THIRTEEN}},
        [F_OLD_ROW] = in_place ? row : (Formula){FORMULA_MULTIPLY, {F_PAST, F_ONE}},
        [F_NEW_ROW] = in_place ? row : (Formula){FORMULA_SELECT, {F_ONE, F_NEXT, F_ONE}},
    };
    static const Check checks[] = {{CHECK_BEFORE, F_UNLUCKY, F_N, F_PAST, "node 'a': {1} beside {2} is unlucky"},
                                   {CHECK_DURING, 1, 2, 2, "node 'b': {1} is not positive"}};
    static const Block blocks[] = {{BLOCK_LAUNCHES, 0, 2}, {BLOCK_IF, 0, 2},      {BLOCK_WHILE, 0, 1},
                                   {BLOCK_LAUNCHES, 2, 2}, {BLOCK_UNLESS, 0, 2},  {BLOCK_REPEAT, F_PAST, 1},
                                   {BLOCK_LAUNCHES, 4, 1}, {BLOCK_LAUNCHES, 5, 1}};
    return (Steering){F_COUNT, COUNT(checks), COUNT(blocks), 3, job_copy(job, formulas, sizeof formulas),
                      checks,  blocks};
}

Artifact steered_artifact(Job *job, const char *target, bool in_place, bool fake) {
    const Argument x = {.space = SPACE_INPUT}, cache = {.space = SPACE_INPUT, .port = 1}, y = {.space = SPACE_OUTPUT},
                   next = {.space = SPACE_OUTPUT, .port = 1}, report = {.space = SPACE_OUTPUT, .port = 2, .size = 24};
    const Launch launches[] = {launch_of(job, "begin", x, y), launch_of(job, "look", y, report),
                               launch_of(job, "twice", x, y), launch_of(job, "look", y, report),
                               launch_of(job, "bump", x, y),  launch_of(job, "append", cache, in_place ? cache : next)};
    DeviceKind device = !strncmp(target, "cpu", 3)    ? DEVICE_CPU
                        : !strncmp(target, "cuda", 4) ? DEVICE_CUDA
                                                      : DEVICE_OPENCL;
    Module module = module_for(job, target, device, fake);
    Plan plan = {.device = device,
                 .target = target,
                 .module_count = 1,
                 .launch_count = COUNT(launches),
                 .modules = job_copy(job, &module, sizeof module),
                 .launches = job_copy(job, launches, sizeof launches),
                 .steering = steering_of(job, in_place)};
    Executable e = {.plan = job_copy(job, &plan, sizeof plan)};
    PUSH(job, e.inputs,
         (Port){"x", SPRAT_FLOAT32, SHAPE(STEERED_SIZE), .formulas = {F_N + 1}, .least = {1}, .dim_names = {"n"}});
    PUSH(job, e.inputs, (Port){"cache", SPRAT_FLOAT32, SHAPE(2, STEERED_PAST), .formulas = {0, F_PAST + 1}});
    PUSH(job, e.outputs, (Port){"y", SPRAT_FLOAT32, SHAPE(STEERED_SIZE), .formulas = {F_N + 1}});
    PUSH(job, e.outputs, (Port){"next", SPRAT_FLOAT32, SHAPE(2, STEERED_PAST + 1), .formulas = {0, F_NEXT + 1}});
    PUSH(job, e.states, (State){.output = 1, .input = 1, .in_place = in_place});
    Artifact artifact = {0};
    PUSH(job, artifact.executables, e);
    return artifact;
}

static float values[STEERED_SIZE + 1];

static sprat_status give(sprat_session *session, int64_t count, float value, sprat_error *err) {
    for (int64_t i = 0; i < count; i++) values[i] = value;
    sprat_tensor x = floats(values, count);
    return (count % 2 ? sprat_session_set_input : sprat_session_bind_input)(session, 0, &x, err);
}

static void expect_y(sprat_session *session, int64_t count, float first, int past) {
    sprat_error err;
    sprat_tensor y;
    OK(sprat_session_output(session, 0, &y, &err));
    while (first < 100) first *= 2;
    assert_int_equal(y.dims[0], count);
    assert_true(((float *)y.data)[0] == first + (float)past && ((float *)y.data)[count - 1] == first + (float)past);
}

sprat_status steered_step(sprat_session *session, int64_t count, float value, int step, int past, sprat_error *err) {
    TRY(give(session, count, value, err));
    TRY(sprat_session_run(session, err));
    expect_y(session, count, value + (float)step, past);
    return SPRAT_OK;
}

static void expect_cache(sprat_session *session, int past, const float *want) {
    sprat_error err;
    sprat_tensor cache;
    OK(sprat_session_output(session, 1, &cache, &err));
    assert_true(cache.rank == 2 && cache.dims[0] == 2 && cache.dims[1] == past);
    assert_memory_equal(cache.data, want, 2 * (size_t)past * sizeof(float));
}

static void exercise_failures(sprat_session *session) {
    sprat_error err;
    FAILS(steered_step(session, STEERED_SIZE + 1, 1, 2, 2, &err), SPRAT_INVALID,
          "expects input 'x' to have a size in 1..200000 on axis 0, got 200001");
    FAILS(steered_step(session, 13, 1, 2, 2, &err), SPRAT_INVALID, "node 'a': 13 beside 2 is unlucky");
    FAILS(steered_step(session, 4, -9, 2, 2, &err), SPRAT_INVALID, "node 'b': -7 is not positive");
}

static void exercise_exact_buffer(sprat_session *session) {
    sprat_error err;
    float room[4] = {0, 0, 0, -1};
    sprat_tensor y, bound = floats(room, 3);
    OK(give(session, 3, 1, &err));
    OK(sprat_session_prepare(session, &err));
    OK(sprat_session_output(session, 0, &y, &err));
    assert_int_equal(y.dims[0], 3);
    OK(sprat_session_bind_output(session, 0, &bound, &err));
    FAILS(steered_step(session, 4, 1, 2, 2, &err), SPRAT_INVALID, "needs room for shape [4]");
    OK(steered_step(session, 3, 1, 2, 2, &err));
    assert_true(room[2] == 194 && room[3] == -1);
    OK(sprat_session_bind_output(session, 0, NULL, &err));
}

void steered_exercise(sprat_session *session, bool in_place) {
    sprat_error err;
    OK(sprat_session_reset(session, &err));
    expect_cache(session, 0, values);
    OK(steered_step(session, 5, 3, 0, 0, &err));
    OK(steered_step(session, STEERED_SIZE, 200, 1, 1, &err));
    expect_cache(session, 2, (float[]){1, 0, 101, 100});
    expect_y(session, STEERED_SIZE, 201, 1); /* reading the state leaves the outputs alone */

    exercise_failures(session);
    OK(give(session, 2, 1, &err));
    OK(sprat_session_profile(session, 2, &err));
    assert_string_equal(sprat_session_kernel(session, 2)->name, "twice");
    assert_true(sprat_session_kernel(session, 2)->microseconds > 0);
    expect_cache(session, 2, (float[]){1, 0, 101, 100});
    exercise_exact_buffer(session);

    sprat_tensor cache = {SPRAT_FLOAT32, 2, {2, 2}, (float[]){5, 6, 7, 8}, SPRAT_HOST};
    OK(sprat_session_set_input(session, 1, &cache, &err));
    OK(give(session, 1, 50, &err));
    OK(sprat_session_enqueue(session, &err));
    OK(sprat_session_enqueue(session, &err));
    OK(sprat_session_wait(session, &err));
    expect_y(session, 1, 54, 3);
    expect_cache(session, 4, (float[]){7, 8, 1, 0, 9, 10, 101, 100});

    for (int past = 4; past < STEERED_PAST + !in_place; past++) OK(steered_step(session, 2, 1, past + 1, past, &err));
    FAILS(sprat_session_run(session, &err), SPRAT_INVALID,
          in_place ? "state 'cache' to stay in 0..6 on axis 1"
                   : "input 'cache' to have a size in 0..6 on axis 1, got 7");
}
