#include "support/sample.h"

#include "backend/target.h"
#include "base/pages.h"
#include "runtime/options.h"
#include <string.h>

static const float first_queue[4] = {10, 20, 30, 40};

void expect_failure(sprat_status got, const sprat_error *err, sprat_status want, const char *text) {
    assert_int_not_equal(got, SPRAT_OK);
    if (got != want || err->status != want || !strstr(err->message, text))
        fail_msg("expected status %d with '%s', got %d with '%s'", want, text, got, err->message);
}

sprat_options *options_of(Job *job, const char *const *settings) {
    sprat_options *options = options_copy(job, NULL, 0);
    sprat_error err;
    OK(sprat_options_set(options, "cache", "", &err));
    for (; *settings; settings++) {
        int length = (int)strcspn(*settings, "=");
        OK(sprat_options_set(options, job_format(job, "%.*s", length, *settings), *settings + length + 1, &err));
    }
    return options;
}

static float *counting(Job *job, int size) {
    float *values = NEW(job, float, size);
    for (int i = 0; i < size; i++) values[i] = (float)(i + 1);
    return values;
}

Function *sample_function(Graph *g, int size) {
    Function *f = NEW(g->job, Function, 1);
    *f = (Function){.graph = g, .model_node_count = 5};
    const Node *x = node_input(g, 0, DT_F32, SHAPE(size)), *queue = node_input(g, 1, DT_F32, SHAPE(4));
    const Node *scaled = node_binary(g, OP_MUL, x, node_const(g, DT_F32, SHAPE(size), counting(g->job, size)));
    const Node *parts[] = {node_slice(g, queue, 0, 1, 3, 1), node_slice(g, x, 0, 0, 1, 1)};
    const Node *y = node_binary(g, OP_ADD, scaled, node_slice(g, queue, 0, 0, 1, 1));
    PUSH(g->job, f->inputs, (FunctionPort){.name = "x", .type = SPRAT_FLOAT32, .node = x});
    PUSH(g->job, f->inputs, (FunctionPort){.name = "queue", .type = SPRAT_FLOAT32, .node = queue});
    PUSH(g->job, f->outputs, (FunctionPort){.name = "y", .type = SPRAT_FLOAT32, .node = y});
    PUSH(g->job, f->outputs,
         (FunctionPort){.name = "next", .type = SPRAT_FLOAT32, .node = node_concat(g, parts, 2, 0)});
    PUSH(g->job, f->states, (FunctionState){.output = 1, .input = 1, .initial = first_queue});
    PUSH(g->job, f->metadata, (FunctionMetadata){"purpose", "a sample"});
    return f;
}

static const char opencl_source[] =
    "typedef global float *F; size_t id(void) { return get_global_id(0); }\n"
    "kernel void scale(F ws, F ts, F x, uint w, uint t) { ts[4 * t + id()] = x[id()] * ws[4 * w + id()]; }\n"
    "kernel void add_head(F ws, F ts, uint t, F q, F y) { y[id()] = ts[4 * t + id()] + q[0]; }\n"
    "kernel void shift(F ws, F ts, F q, F x, F n) { n[id()] = id() < 3 ? q[id() + 1] : x[0]; }\n";

static const Plan *plan_by_hand(Job *job, const char *target) {
    enum { BYTES = SAMPLE_SIZE * sizeof(float), OFFSET = 1024 };
    static const Argument x = {.space = SPACE_INPUT, .size = BYTES}, y = {.space = SPACE_OUTPUT, .size = BYTES},
                          queue = {.space = SPACE_INPUT, .port = 1, .size = 16},
                          next = {.space = SPACE_OUTPUT, .port = 1, .size = 16},
                          factors = {.space = SPACE_WEIGHTS, .offset = OFFSET, .size = BYTES},
                          scaled = {.space = SPACE_SCRATCH, .offset = OFFSET, .size = BYTES};
    const Argument lists[3][3] = {{x, factors, scaled}, {scaled, queue, y}, {queue, x, next}};
    const Argument(*arguments)[3] = job_copy(job, lists, sizeof lists);
    bool is_cuda = !strncmp(target, "cuda", 4);
    uint32_t local_bytes = is_cuda ? 100 << 10 : 0;
    const Launch launches[] = {
        {"scale", 0, {2, 1, 1}, {SAMPLE_SIZE / 2, 1, 1}, local_bytes, true, 3, arguments[0], "map", "Mul", 64, 768},
        {"scale", 0, {0, 1, 1}, {1, 1, 1}, 0, false, 3, arguments[0], "nothing", "", 0, 0},
        {"add_head", 0, {1, 1, 1}, {SAMPLE_SIZE, 1, 1}, 0, true, 3, arguments[1], "map", "Add", 64, 516},
        {"shift", 0, {1, 1, 1}, {4, 1, 1}, 0, false, 3, arguments[2], "copy", "Slice\nConcat", 0, 32},
    };
    static const Module cuda = {{"cubin", 6}, {"ptx", 4}}, opencl = {.portable = {opencl_source, sizeof opencl_source}};
    WeightPiece weights = {OFFSET, {counting(job, SAMPLE_SIZE), BYTES}};
    Plan plan = {
        .device = is_cuda ? DEVICE_CUDA : DEVICE_OPENCL,
        .target = target,
        .module_count = 1,
        .launch_count = COUNT(launches),
        .weight_piece_count = 1,
        .modules = is_cuda ? &cuda : &opencl,
        .launches = job_copy(job, launches, sizeof launches),
        .weight_pieces = job_copy(job, &weights, sizeof weights),
        .weight_bytes = OFFSET + BYTES,
        .scratch_bytes = OFFSET + BYTES,
    };
    return job_copy(job, &plan, sizeof plan);
}

Artifact sample_artifact(Graph *g, const char *const *targets) {
    Artifact artifact = {0};
    PUSH(g->job, artifact.metadata, (Metadata){"purpose", "a sample"});
    for (; *targets; targets++) {
        Executable executable = {.node_count = 5};
        PUSH(g->job, executable.inputs, (Port){.name = "x", .type = SPRAT_FLOAT32, .shape = SHAPE(SAMPLE_SIZE)});
        PUSH(g->job, executable.inputs, (Port){.name = "queue", .type = SPRAT_FLOAT32, .shape = SHAPE(4)});
        PUSH(g->job, executable.outputs, (Port){.name = "y", .type = SPRAT_FLOAT32, .shape = SHAPE(SAMPLE_SIZE)});
        PUSH(g->job, executable.outputs, (Port){.name = "next", .type = SPRAT_FLOAT32, .shape = SHAPE(4)});
        PUSH(g->job, executable.states, (State){.output = 1, .input = 1, .initial = first_queue});
        TargetOptions options = {.name = *targets, .compile_threads = 1};
        executable.plan = strncmp(*targets, "cpu", 3) ? plan_by_hand(g->job, *targets)
                                                      : target_compile(sample_function(g, SAMPLE_SIZE), &options);
        PUSH(g->job, artifact.executables, executable);
    }
    return artifact;
}

Bytes encoded(Graph *g, Artifact artifact) {
    Bytes pages = artifact_encode(g->job, &artifact);
    char *room = job_alloc(g->job, pages.size + PLAN_ALIGNMENT, 1);
    Bytes copy = {memcpy(room + -(uintptr_t)room % PLAN_ALIGNMENT, pages.data, pages.size), pages.size};
    pages_free((void *)pages.data, pages.size);
    return copy;
}

sprat_session *start_session(Bytes file, const sprat_options *options) {
    sprat_model *model;
    sprat_session *session;
    sprat_error err;
    OK(sprat_model_load_memory(file.data, file.size, options, &model, &err));
    OK(sprat_session_create(model, NULL, &session, &err));
    sprat_model_free(model);
    return session;
}

sprat_tensor floats(float *data, int64_t count) {
    return (sprat_tensor){.dtype = SPRAT_FLOAT32, .rank = 1, .dims = {count}, .data = data};
}

static sprat_status give_x(sprat_session *session, int step, float *x, sprat_error *err) {
    sprat_tensor tensor = floats(x, SAMPLE_SIZE);
    if (step % 3 == 2) TRY(sprat_session_input(session, 0, SPRAT_HOST, &tensor, err));
    if (step % 3 == 1) TRY(sprat_session_bind_input(session, 0, &tensor, err));
    for (int i = 0; i < SAMPLE_SIZE; i++) ((float *)tensor.data)[i] = (float)(step + i);
    return step % 3 == 0 ? sprat_session_set_input(session, 0, &tensor, err) : SPRAT_OK;
}

sprat_status sample_exercise(sprat_session *session, sprat_error *err) {
    float x[SAMPLE_SIZE], y[SAMPLE_SIZE];
    sprat_tensor output, bound = floats(y, SAMPLE_SIZE);
    TRY(sprat_session_reset(session, err));
    for (int step = 0; step < 6; step++) {
        TRY(give_x(session, step, x, err));
        TRY(sprat_session_bind_output(session, 0, step % 2 ? NULL : &bound, err));
        TRY(sprat_session_run(session, err));
        TRY(sprat_session_output(session, 0, &output, err));
        assert_true((output.data == y) == (step % 2 == 0));
        float head = step < 4 ? first_queue[step] : (float)(step - 4);
        for (int i = 0; i < SAMPLE_SIZE; i++)
            assert_true(((float *)output.data)[i] == (float)((step + i) * (i + 1)) + head);
    }
    TRY(sprat_session_output(session, 1, &output, err));
    assert_memory_equal(output.data, ((float[]){2, 3, 4, 5}), 4 * sizeof(float));
    return SPRAT_OK;
}

sprat_status sample_cycle(Bytes artifact, const sprat_options *options, sprat_error *err) {
    sprat_model *model;
    sprat_session *session;
    TRY(sprat_model_load_memory(artifact.data, artifact.size, options, &model, err));
    sprat_status status = sprat_session_create(model, NULL, &session, err);
    sprat_model_free(model);
    if (!status) status = sample_exercise(session, err);
    if (!status) status = sprat_session_profile(session, 2, err);
    sprat_session_free(session);
    return status;
}
