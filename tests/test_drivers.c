/* The CUDA and OpenCL devices, and the choice among devices, on fake drivers. */
#include "base/text.h"
#include "compile/build.h"
#include "device/cpu/host.h"
#include "device/opencl/api.h"
#include "fakes/fake.h"
#include "sprat/device.h"
#include "support/steered.h"
#include <dlfcn.h>
#include <stdalign.h>

static Fake *cuda, *opencl;
static OpenCl cl;
static sprat_error err;

static int reset_fakes(UNUSED void **state) {
    *cuda = (Fake){.failure = 719, .version = 13000, .device_count = 2, .architecture = 90, .units = 1};
    *opencl =
        (Fake){.failure = -5, .version = 12, .platforms = "c-g", .extensions = "cl_khr_fp64 cl_khr_command_buffer"};
    return unsetenv("SPRAT_DEVICE");
}

static int check_fakes(UNUSED void **state) {
    return cuda->live_objects || cuda->misuses || opencl->live_objects || opencl->misuses;
}

static void log_line(void *text, const char *line) { text_printf(text, "%s\n", line); }

/* Returns "device target", or the error; then a newline and the log. */
static const char *choice(Graph *g, Bytes file, sprat_options *options) {
    Text log = {.job = g->job};
    sprat_options_set_log(options, log_line, &log);
    sprat_model *model;
    if (sprat_model_load_memory(file.data, file.size, options, &model, &err))
        return job_format(g->job, "%s\n%s", err.message, text_string(&log));
    const char *taken =
        job_format(g->job, "%s %s\n%s", sprat_model_device(model), sprat_model_target(model), text_string(&log));
    sprat_model_free(model);
    return taken;
}

static void contains(const char *text, const char *part) {
    if (!strstr(text, part)) fail_msg("'%s' does not contain '%s'", text, part);
}

#define AUTO OPTIONS_OF(g->job, "threads=1")

/* ---- CUDA ---- */

GRAPH_TEST(a_cuda_step_is_one_graph_with_no_copies) {
    sprat_session *session = start_session(encoded(g, SAMPLE_ARTIFACT(g, "cuda:sm_90")), NULL);
    assert_int_equal(cuda->recordings, 2); /* one for each parity of the state */
    assert_int_equal(cuda->kernels, 2 * 3);
    assert_int_equal(cuda->early_kernels, 2 * 1); /* never the first */
    OK(sample_exercise(session, &err));
    assert_int_equal(cuda->replays, 6);
    assert_int_equal(cuda->recordings, 2);
    assert_int_equal(cuda->copies + cuda->patches + cuda->source_builds + cuda->blocking_waits, 0);
    OK(sprat_session_profile(session, 7, &err));
    assert_true(sprat_session_kernel(session, 0)->microseconds == 62.5 / 32);
    sprat_session_free(session);
}

GRAPH_TEST(cuda_copies_large_ports_and_can_block_on_a_callers_stream) {
    sprat_options *options = OPTIONS_OF(g->job, "mapped_bytes=100", "wait=block");
    void *stream[1] = {0};
    OK(sprat_options_set_pointer(options, "stream", stream, &err));
    sprat_session *session = start_session(encoded(g, SAMPLE_ARTIFACT(g, "cuda:sm_90")), options);
    OK(sample_exercise(session, &err));
    assert_int_equal(cuda->copies, 2 * 2);
    assert_int_equal(cuda->blocking_waits, 6 + 3); /* the state is written twice, and read once */
    assert_ptr_equal(cuda->last_stream, stream);
    sprat_session_free(session);
}

static void run_on_device_pointers(sprat_session *session) {
    alignas(16) float x[2][SAMPLE_SIZE] = {{1, 1}, {2, 2}}, y[2][SAMPLE_SIZE];
    OK(sprat_session_reset(session, &err));
    for (int step = 0; step < 4; step++) {
        sprat_tensor input = floats(x[step / 2], SAMPLE_SIZE), output = floats(y[step % 2], SAMPLE_SIZE);
        input.memory = output.memory = SPRAT_DEVICE;
        OK(sprat_session_bind_input(session, 0, &input, &err));
        OK(sprat_session_bind_output(session, 0, &output, &err));
        OK(sprat_session_run(session, &err));
        assert_true(y[step % 2][1] == 2 * x[step / 2][1] + 10 * (float)(step + 1));
    }
}

GRAPH_TEST(rebinding_device_pointers_patches_the_graph) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, "cuda:sm_90"));
    sprat_session *session = start_session(file, NULL);
    run_on_device_pointers(session);
    assert_int_equal(cuda->recordings, 2);
    assert_int_not_equal(cuda->patches, 0);

    cuda->fail_call = "cuGraphExecKernelNodeSetParams_v2"; /* then it is recorded again */
    run_on_device_pointers(session);
    assert_int_not_equal(cuda->recordings, 2);

    alignas(16) float x[SAMPLE_SIZE + 1];
    sprat_tensor input = floats(x + 1, SAMPLE_SIZE);
    input.memory = SPRAT_DEVICE;
    FAILS(sprat_session_bind_input(session, 0, &input, &err), SPRAT_INVALID, "aligned to 16");
    input.data = x;
    cuda->address_shift = 4096;
    FAILS(sprat_session_bind_input(session, 0, &input, &err), SPRAT_INVALID, "at another address");
    cuda->address_shift = 0;
    cuda->fail_call = "cuPointerGetAttribute";
    FAILS(sprat_session_bind_input(session, 0, &input, &err), SPRAT_INVALID, "this GPU can reach");
    sprat_session_free(session);

    cuda->fail_call = NULL;
    session =
        start_session(file, OPTIONS_OF(g->job, "mapped_bytes=0")); /* the copies must leave the graph, and come back */
    run_on_device_pointers(session);
    OK(sample_exercise(session, &err));
    sprat_session_free(session);
}

/* The sample, with its products made on one device and the rest done on another. */
static Artifact sample_in_stages(Graph *g, const char *first, const char *second, const char *devices) {
    static const Link product = {0, 0}, results[] = {{1, 0}, {1, 1}};
    Artifact whole = SAMPLE_ARTIFACT(g, first);
    PipelineStage *stages = NEW(g->job, PipelineStage, 2);
    stages[0] = (PipelineStage){0, SAMPLE_ARTIFACT(g, first).executables.items[0]};
    stages[1] = (PipelineStage){1, SAMPLE_ARTIFACT(g, second).executables.items[0], &product};
    Executable *early = &stages[0].executable, *late = &stages[1].executable;
    Plan *plans[] = {(Plan *)early->plan, (Plan *)late->plan};
    ((Argument *)plans[0]->launches[0].arguments)[2] = (Argument){SPACE_OUTPUT, .size = sizeof(float[SAMPLE_SIZE])};
    ((Argument *)plans[1]->launches[2].arguments)[0] = (Argument){SPACE_INPUT, 2, .size = sizeof(float[SAMPLE_SIZE])};
    plans[0]->launch_count = early->outputs.count = 1;
    early->states.count = 0;
    early->inputs.items[1].shape = SHAPE(4, 0);
    plans[1]->launches += 2;
    plans[1]->launch_count = 2;
    PUSH(g->job, late->inputs, early->outputs.items[0]);
    PipelinePlan pipeline = {devices, 2, stages, results};
    Plan plan = {DEVICE_PIPELINE, job_format(g->job, "%s+%s", first, second),
                 .pipeline = job_copy(g->job, &pipeline, sizeof pipeline)};
    whole.executables.items[0].plan = job_copy(g->job, &plan, sizeof plan);
    return whole;
}

GRAPH_TEST(stages_on_two_gpus_are_joined_without_the_host) {
    Bytes file = encoded(g, sample_in_stages(g, "cuda:sm_90", "cuda:sm_80", "cuda+cuda"));
    assert_string_equal(choice(g, file, AUTO), "cuda:0+cuda:1 cuda:sm_90+cuda:sm_80\n");
    contains(choice(g, file, OPTIONS_OF(g->job, "device=cuda:1+cuda:0")), "cuda:1+cuda:0 ");
    contains(choice(g, file, OPTIONS_OF(g->job, "device=cuda+cpu")), "the artifact needs cuda:sm_90+cuda:sm_80");
    sprat_session *session = start_session(file, NULL);
    OK(sample_exercise(session, &err));

    cuda->copied_bytes = 0;
    cuda->fail_call = "cuStreamSynchronize";
    OK(sprat_session_enqueue(session, &err));
    assert_int_equal(cuda->copied_bytes, sizeof(float[SAMPLE_SIZE]));
    FAILS(sprat_session_wait(session, &err), SPRAT_DEVICE_FAILED, "cuStreamSynchronize");
    cuda->fail_call = "cuStreamWaitEvent";
    FAILS(sprat_session_run(session, &err), SPRAT_DEVICE_FAILED, "cuStreamWaitEvent");
    cuda->fail_call = NULL;

    sprat_tensor input = floats((float[SAMPLE_SIZE]){0}, SAMPLE_SIZE);
    input.memory = SPRAT_DEVICE;
    FAILS(sprat_session_bind_input(session, 0, &input, &err), SPRAT_UNSUPPORTED, "host memory");
    sprat_session_free(session);
}

GRAPH_TEST(stages_that_do_not_fit_together_are_damage) {
    const Link itself = {1, 0};
    for (int fault = 0; fault < 4; fault++) {
        Artifact artifact = sample_in_stages(g, "cuda:sm_90", "cuda:sm_90", "cuda+cuda");
        PipelineStage *late = (PipelineStage *)&artifact.executables.items[0].plan->pipeline->stages[1];
        if (fault == 0) late->sources = &itself;
        if (fault == 1) late->member = 2;
        if (fault == 2) late->executable.states.items[0].in_place = true;
        if (fault == 3) late->executable.outputs.items[1].shape = SHAPE(400);
        FAILS(sample_cycle(encoded(g, artifact), NULL, &err), SPRAT_DAMAGED, fault ? "a stage" : "a link");
    }
}

GRAPH_TEST(cuda_takes_the_newest_target_that_fits_and_falls_back_to_ptx) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, "cuda:sm_75", "cuda:sm_90a", "cuda:sm_80"));
    assert_string_equal(choice(g, file, AUTO), "cuda:0 cuda:sm_90a\n");
    assert_string_equal(choice(g, file, OPTIONS_OF(g->job, "device=cuda:sm_75")), "cuda:0 cuda:sm_75\n");
    assert_string_equal(choice(g, file, OPTIONS_OF(g->job, "device=cuda:sm_90")), "cuda:0 cuda:sm_90a\n");
    cuda->architecture = 100;
    assert_string_equal(choice(g, file, OPTIONS_OF(g->job, "device=cuda:1")), "cuda:1 cuda:sm_80\n");
    cuda->architecture = 61;
    contains(choice(g, file, AUTO),
             "needs cuda:sm_75 or cuda:sm_90a or cuda:sm_80; cuda: the device here is cuda:sm_61");
    cuda->architecture = 86;
    cuda->source_builds = 0;
    cuda->refuses_binaries = true;
    OK(sample_cycle(file, NULL, &err));
    assert_int_equal(cuda->source_builds, 1);
    assert_int_equal(cuda->early_kernels, 0);
}

GRAPH_TEST(cuda_shares_no_machine_code_with_a_tegra) {
    const struct {
        const char *target;
        int here, ptx_builds;
    } cases[] = {{"cuda:sm_80", 86, 0}, {"cuda:sm_80", 87, 1}, {"cuda:sm_87", 87, 0}, {"cuda:sm_87", 89, 1}};
    for (int i = 0; i < COUNT(cases); i++) {
        cuda->architecture = cases[i].here;
        cuda->source_builds = 0;
        OK(sample_cycle(encoded(g, SAMPLE_ARTIFACT(g, cases[i].target)), NULL, &err));
        assert_int_equal(cuda->source_builds, cases[i].ptx_builds);
    }
    Bytes both = encoded(g, SAMPLE_ARTIFACT(g, "cuda:sm_87", "cuda:sm_80"));
    assert_string_equal(choice(g, both, AUTO), "cuda:0 cuda:sm_80\n");
}

GRAPH_TEST(a_persistent_launch_takes_its_grid_from_the_device) {
    Artifact artifact = SAMPLE_ARTIFACT(g, "cuda:sm_90");
    Launch *launch = (Launch *)&artifact.executables.items[0].plan->launches[0];
    launch->grid[0] = SAMPLE_SIZE;
    launch->block[0] = 1;
    launch->persistent_cluster = 2;
    const int units_and_blocks[][2] = {{30, 30}, {19, 18}, {2, LEAST_PERSISTENT_BLOCKS}, {1000, SAMPLE_SIZE}};
    for (int i = 0; i < COUNT(units_and_blocks); i++) {
        cuda->units = units_and_blocks[i][0];
        cuda->widest_grid = 0;
        sprat_session_free(start_session(encoded(g, artifact), NULL));
        assert_int_equal(cuda->widest_grid, units_and_blocks[i][1]);
    }
}

GRAPH_TEST(cuda_failures_come_with_the_drivers_reason) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, "cuda:sm_90"));
    cuda->fail_call = "cuGraphLaunch";
    FAILS(sample_cycle(file, NULL, &err), SPRAT_DEVICE_FAILED, "cuGraphLaunch failed: the fake driver says no");
    cuda->fail_call = "cuLaunchKernelEx";
    FAILS(sample_cycle(file, NULL, &err), SPRAT_DEVICE_FAILED, "kernel scale (map)");
    cuda->fail_call = "cuMemAlloc_v2";
    cuda->failure = 2;
    FAILS(sample_cycle(file, NULL, &err), SPRAT_NO_MEMORY, "bytes on the GPU");
    cuda->fail_call = "cuModuleLoadDataEx";
    cuda->failure = 222;
    cuda->version = 12040;
    FAILS(sample_cycle(file, NULL, &err), SPRAT_DEVICE_FAILED, "newer NVRTC than this driver, which is for CUDA 12.4");
}

/* ---- OpenCL ---- */

GRAPH_TEST(opencl_sets_arguments_once_and_records_where_it_can) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, "opencl:gpu"));
    sprat_session *session = start_session(file, NULL);
    int arguments_set = opencl->arguments_set;
    OK(sample_exercise(session, &err));
    assert_int_equal(opencl->arguments_set, arguments_set);
    assert_int_equal(opencl->recordings, 2);
    assert_int_equal(opencl->replays, 6);
    assert_int_equal(opencl->kernels, 0);
    OK(sprat_session_profile(session, 3, &err));
    assert_true(sprat_session_kernel(session, 3)->microseconds == 2);
    sprat_session_free(session);

    opencl->extensions = "cl_khr_command_buffer_mutable_dispatch";
    OK(sample_cycle(file, NULL, &err));
    assert_int_equal(opencl->replays, 6);
}

GRAPH_TEST(an_opencl_binary_serves_only_the_driver_that_built_it) {
    Artifact artifact = SAMPLE_ARTIFACT(g, "opencl:gpu");
    Executable *executable = &artifact.executables.items[0];
    executable->plan = plan_built_by(g->job, &(DeviceRequest){.ops = &opencl_device, .index = -1}, executable->plan);
    Bytes file = encoded(g, artifact);
    OK(sample_cycle(file, NULL, &err));
    assert_int_equal(opencl->source_builds, 1);
    opencl->refuses_binaries = true;
    OK(sample_cycle(file, NULL, &err));
    assert_int_equal(opencl->source_builds, 2);
    opencl->refuses_binaries = false;
    opencl->version = 30;
    OK(sample_cycle(file, NULL, &err));
    assert_int_equal(opencl->source_builds, 3);
}

GRAPH_TEST(opencl_takes_a_callers_context_queue_and_buffers) {
    cl_device_id device = (void *)opencl->platforms;
    void *context = cl.clCreateContext(NULL, 1, &device, NULL, NULL, &(int){0});
    float x[SAMPLE_SIZE] = {1, 2};
    void *queue = cl.clCreateCommandQueue(context, device, 0, &(int){0});
    void *memory = cl.clCreateBuffer(context, 0, sizeof x, x, &(int){0}),
         *small = cl.clCreateBuffer(context, 0, 4, x, &(int){0});
    sprat_tensor input = floats(memory, SAMPLE_SIZE), output;
    input.memory = SPRAT_DEVICE;
    opencl->extensions = "";
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, "opencl:gpu"));

    sprat_session *session = start_session(file, NULL);
    FAILS(sprat_session_bind_input(session, 0, &input, &err), SPRAT_INVALID, "another context");
    sprat_session_free(session);
    sprat_options *options = AUTO;
    OK(sprat_options_set_pointer(options, "stream", queue, &err));
    FAILS(sample_cycle(file, options, &err), SPRAT_INVALID, "another context");

    OK(sprat_options_set_pointer(options, "cl_context", context, &err));
    session = start_session(file, options);
    OK(sprat_session_bind_input(session, 0, &input, &err));
    OK(sprat_session_run(session, &err));
    OK(sprat_session_output(session, 0, &output, &err));
    assert_true(((float *)output.data)[1] == 2 * 2 + 10);
    assert_ptr_equal(opencl->last_stream, queue);
    input.data = small;
    FAILS(sprat_session_bind_input(session, 0, &input, &err), SPRAT_INVALID, "has 4 bytes");
    sprat_session_free(session);
    cl.clReleaseMemObject(memory);
    cl.clReleaseMemObject(small);
    cl.clReleaseCommandQueue(queue);
    cl.clReleaseContext(context);
}

GRAPH_TEST(a_model_shares_an_opencl_device_that_is_not_the_first) {
    sprat_device *device;
    OK(sprat_device_open(OPTIONS_OF(g->job, "device=opencl"), &device, &err));
    assert_string_equal(sprat_device_name(device), "opencl:1");
    sprat_options *options = AUTO;
    OK(sprat_device_share(device, options, &err));
    contains(choice(g, encoded(g, SAMPLE_ARTIFACT(g, "opencl:cpu", "opencl:gpu")), options), " opencl:gpu\n");
    sprat_device_free(device);
}

/* Has two launches share one image in the scratch, and gives the weights another. Both launches are empty. */
static Bytes sample_with_images(Graph *g, uint32_t width) {
    Artifact artifact = SAMPLE_ARTIFACT(g, "opencl:adreno");
    Plan *plan = (Plan *)artifact.executables.items[0].plan;
    Launch *launches = NEW(g->job, Launch, plan->launch_count + 1);
    memcpy(launches, plan->launches, plan->launch_count * sizeof *launches);
    Argument image = {.space = SPACE_SCRATCH,
                      .offset = plan->scratch_bytes,
                      .size = 8ULL * width,
                      .image_width = width,
                      .image_height = 1};
    Argument weights = {
        .space = SPACE_WEIGHTS, .offset = plan->weight_bytes, .size = 16, .image_width = 1, .image_height = 1};
    launches[plan->launch_count] = launches[1];
    launches[1].arguments = launches[plan->launch_count].arguments =
        job_copy(g->job, (Argument[]){image, weights, image}, 3 * sizeof image);
    plan->launches = launches;
    plan->launch_count++;
    plan->scratch_bytes += image.size;
    plan->weight_bytes += weights.size;
    return encoded(g, artifact);
}

GRAPH_TEST(opencl_makes_each_image_once_within_the_devices_limits) {
    opencl->platforms = "a";
    assert_string_equal(choice(g, sample_with_images(g, 4), AUTO), "opencl:0 opencl:adreno\n");
    opencl->images = 0;
    OK(sample_cycle(sample_with_images(g, 4), NULL, &err));
    assert_int_equal(opencl->images, 2);
    FAILS(sample_cycle(sample_with_images(g, 20000), NULL, &err), SPRAT_UNAVAILABLE,
          "needs 20000 texels on a side of an image, and the device allows 16384");
}

GRAPH_TEST(an_opencl_device_takes_the_target_that_suits_it) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, "opencl:cpu", "opencl:gpu", "opencl:adreno"));
    opencl->platforms = "cga";
    assert_string_equal(choice(g, file, OPTIONS_OF(g->job, "device=opencl:0")), "opencl:0 opencl:cpu\n");
    assert_string_equal(choice(g, file, OPTIONS_OF(g->job, "device=opencl:1")), "opencl:1 opencl:gpu\n");
    assert_string_equal(choice(g, file, OPTIONS_OF(g->job, "device=opencl:2")), "opencl:2 opencl:adreno\n");
}

static const char *choice_where(Graph *g, Artifact artifact, unsigned what, uint64_t value) {
    opencl->differs.what = what;
    opencl->differs.value = value;
    return choice(g, encoded(g, artifact), AUTO);
}

GRAPH_TEST(a_plan_past_an_opencl_limit_is_passed_over_as_it_loads) {
    Artifact artifact = SAMPLE_ARTIFACT(g, "opencl:gpu", host_target());
    contains(choice_where(g, artifact, CL_KERNEL_WORK_GROUP_SIZE, 16),
             "not using opencl: kernel scale (map): it needs 32 items in a work-group, and the device allows it 16: "
             "compile for opencl:gpu,group=16");
    contains(choice_where(g, artifact, CL_DEVICE_MAX_PARAMETER_SIZE, 32),
             "not using opencl: kernel add_head (map) needs 36 bytes of arguments, and the device allows 32");
    contains(choice_where(g, artifact, CL_DEVICE_SINGLE_FP_CONFIG, 0), "not using opencl: Fake GPU has no infinity");

    /* Only the driver's own refusal counts. */
    assert_string_equal(choice_where(g, artifact, CL_DEVICE_MAX_MEM_ALLOC_SIZE, 64), "opencl:1 opencl:gpu\n");
    ((Plan *)artifact.executables.items[0].plan)->scratch_bytes = 2000000;
    contains(choice_where(g, artifact, 0, 0),
             "not using opencl: a buffer of 2000000 bytes is needed, and the device allows 1048576");
}

static void a_device_that_takes_few_images_gets_none(UNUSED void **state) {
    opencl->platforms = "a";
    opencl->differs.what = CL_DEVICE_MAX_WRITE_IMAGE_ARGS;
    opencl->differs.value = 1;
    DeviceFacts facts;
    OK(opencl_device.describe(&(DeviceRequest){.ops = &opencl_device}, &facts, &err));
    contains(facts.target, ",image=0");
}

/* ---- Ranges and shared weights ---- */

static void check_steering(Graph *g, Fake *driver, const char *target, bool in_place) {
    enum { BLOCKS_OF_LAUNCHES = 4 };
    driver->recordings = driver->patches = 0;
    sprat_session *session = start_session(encoded(g, steered_artifact(g->job, target, in_place, true)),
                                           OPTIONS_OF(g->job, "mapped_bytes=1000"));
    int objects = driver->live_objects;
    driver->copied_bytes = 0;
    for (int step = 0; step < STEERED_PAST; step++) OK(steered_step(session, 20 + step, 200, step, step, &err));
    assert_in_range(driver->copied_bytes, STEERED_PAST * 2 * 20 * sizeof(float), STEERED_PAST * 400);
    assert_int_equal(driver->live_objects, objects);
    assert_int_equal(driver->patches, 0);
    assert_int_equal(driver->recordings, BLOCKS_OF_LAUNCHES * (in_place ? 1 : 2));
    steered_exercise(session, in_place);
    sprat_session_free(session);
}

GRAPH_TEST(a_change_of_size_records_nothing_and_copies_only_what_is_live) {
    for (int in_place = 0; in_place < 2; in_place++) {
        check_steering(g, cuda, "cuda:sm_90", in_place);
        check_steering(g, opencl, "opencl:gpu", in_place);
    }
}

/* The first variant has the second one's weights, after a piece of its own. */
GRAPH_TEST(a_weight_that_variants_share_is_uploaded_once) {
    const char *const targets[] = {"cuda:sm_90", "opencl:gpu"};
    Fake *const drivers[] = {cuda, opencl};
    for (int i = 0; i < 2; i++) {
        Artifact artifact = SAMPLE_ARTIFACT(g, targets[i], targets[i]);
        Plan *plan = (Plan *)artifact.executables.items[0].plan;
        const WeightPiece pieces[] = {{0, {"its own", 8}}, plan->weight_pieces[0]};
        plan->weight_pieces = pieces;
        plan->weight_piece_count = 2;
        artifact.executables.items[1].variant = 1;
        Bytes file = encoded(g, artifact);
        sprat_model *model;
        OK(sprat_model_load_memory(file.data, file.size, NULL, &model, &err));
        assert_int_equal(drivers[i]->copied_bytes, 8 + SAMPLE_SIZE * sizeof(float));
        sprat_model_free(model);
        OK(sample_cycle(file, NULL, &err));
    }
}

/* ---- Choosing ---- */

GRAPH_TEST(auto_moves_on_and_says_why) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, host_target(), "opencl:gpu", "cuda:sm_90"));
    assert_string_equal(choice(g, file, AUTO), "cuda:0 cuda:sm_90\n");
    cuda->version = 11040;
    assert_string_equal(
        choice(g, file, AUTO), /* the GPU, although a CPU platform is listed first */
        "opencl:1 opencl:gpu\nnot using cuda: the CUDA driver is too old: it is for CUDA 11.4, and 12.0 is needed\n");
    cuda->version = 12000;
    cuda->device_count = 0;
    contains(choice(g, file, AUTO),
             "not using cuda: the CUDA driver has no device to offer: cuInit failed: no CUDA-capable");

    opencl->fail_call = "clBuildProgram";
    contains(choice(g, file, AUTO), job_format(g->job, "cpu %s\n", host_target()));
    contains(
        choice(g, file, AUTO),
        "cannot build kernel add_head (map), with OpenCL error -5: <source>:3:9: error: 'half' needs cl_khr_fp16\n");
    opencl->fail_call = NULL;
    opencl->version = 11;
    contains(choice(g, file, AUTO), "not using opencl: Fake GPU is too old");
    opencl->version = 12;
    opencl->platforms = "c";
    contains(choice(g, file, AUTO), "not using opencl: no OpenCL device is a GPU");
    assert_string_equal(choice(g, encoded(g, SAMPLE_ARTIFACT(g, "opencl:gpu")), AUTO), "opencl:0 opencl:gpu\n");
}

GRAPH_TEST(a_named_device_never_falls_back) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, host_target(), "opencl:gpu", "cuda:sm_90"));
    assert_string_equal(choice(g, file, OPTIONS_OF(g->job, "device=opencl:0")), "opencl:0 opencl:gpu\n");
    FAILS(sample_cycle(file, OPTIONS_OF(g->job, "device=cuda:2"), &err), SPRAT_UNAVAILABLE, "there is no cuda:2");
    contains(choice(g, file, OPTIONS_OF(g->job, "device=cuda:2", "device=opencl")),
             "opencl:1 opencl:gpu\nnot using cuda");
    setenv("SPRAT_DEVICE", "opencl:5", 1);
    FAILS(sample_cycle(file, NULL, &err), SPRAT_UNAVAILABLE, "there is no opencl:5");
    OK(sample_cycle(file, OPTIONS_OF(g->job, "device=cpu"), &err));
    setenv("SPRAT_DEVICE", "gpu", 1);
    FAILS(sample_cycle(file, NULL, &err), SPRAT_INVALID, "SPRAT_DEVICE is 'gpu'");
}

GRAPH_TEST(a_cpu_artifact_calls_no_gpu_driver) {
    OK(sample_cycle(encoded(g, SAMPLE_ARTIFACT(g, host_target())), NULL, &err));
    assert_int_equal(cuda->calls + opencl->calls, 0);
}

/* Generated kernels are not those that the fakes know, so neither GPU can load them. */
GRAPH_TEST(compiling_for_auto_ends_on_the_cpu_when_the_gpus_fail) {
    opencl->fail_call = "clBuildProgram";
    Variants variants = {0};
    PUSH(g->job, variants, sample_function(g, SAMPLE_SIZE));
    Text log = {.job = g->job};
    sprat_options *options = AUTO;
    sprat_options_set_log(options, log_line, &log);
    sprat_model *model;
    OK(variants_load(variants, options, &model, &err));
    assert_string_equal(sprat_model_device(model), "cpu");
    assert_null(sprat_model_plan(model, 1));
    assert_int_equal(sprat_model_input_count(model), 2);
    sprat_model_free(model);
    contains(text_string(&log), "not using cuda: ");
    contains(text_string(&log), "\nnot using opencl: ");
    assert_int_not_equal(variants_load(variants, OPTIONS_OF(g->job, "device=opencl"), &model, &err), SPRAT_OK);
}

static void list_device(void *text, const sprat_device_info *device) {
    text_printf(text, "%s [%s] %s\n", device->name, device->abilities,
                device->missing ? device->missing : device->target);
}

GRAPH_TEST(devices_are_listed_with_abilities_or_reasons) {
    Text list = {.job = g->job};
    cuda->device_count = 1;
    sprat_devices_visit(list_device, &list);
    contains(list.data, "cuda:0 [gpu fp16 fp64 tensor-cores dependent-launch] cuda:sm_90\n");
    contains(list.data, "opencl:0 [cpu fp64 images command-buffers] opencl:cpu\nopencl:1 [gpu fp64 images "
                        "command-buffers] opencl:gpu\ncpu [");
    cuda->version = 10020;
    opencl->platforms = "";
    sprat_devices_visit(list_device, &list);
    contains(list.data, "cuda [] the CUDA driver is too old");
    contains(list.data, "opencl [] no OpenCL platform is installed\n");
}

/* ---- Faults ---- */

typedef sprat_status Cycle(Bytes file, const sprat_options *options, sprat_error *error);

static void fail_each_call(Fake *driver, Cycle *cycle, Bytes file, const sprat_options *options) {
    driver->calls = driver->fail_at = 0;
    OK(cycle(file, options, &err));
    int failures = 0, calls = driver->calls;
    for (driver->fail_at = 1; driver->fail_at <= calls; driver->fail_at++) {
        driver->calls = 0;
        err = (sprat_error){0};
        sprat_status status = cycle(file, options, &err);
        if (status) assert_true(err.status == status && *err.message);
        failures += status != SPRAT_OK;
        assert_int_equal(driver->live_objects, 0);
    }
    assert_in_range(failures, calls / 2, calls);
}

static sprat_status steered_cycle(Bytes file, const sprat_options *options, sprat_error *error) {
    sprat_model *model;
    sprat_session *session;
    TRY(sprat_model_load_memory(file.data, file.size, options, &model, error));
    sprat_status status = sprat_session_create(model, NULL, &session, error);
    sprat_model_free(model);
    for (int step = 0; !status && step < 2; step++) status = steered_step(session, 3 + step, 60, step, step, error);
    if (!status) status = sprat_session_profile(session, 1, error);
    sprat_session_free(session);
    return status;
}

GRAPH_TEST(any_driver_call_may_fail) {
    fail_each_call(cuda, steered_cycle, encoded(g, steered_artifact(g->job, "cuda:sm_90", true, true)),
                   OPTIONS_OF(g->job, "device=cuda", "mapped_bytes=0"));
    fail_each_call(opencl, steered_cycle, encoded(g, steered_artifact(g->job, "opencl:gpu", true, true)),
                   OPTIONS_OF(g->job, "device=opencl"));
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, "cuda:sm_90"));
    fail_each_call(cuda, sample_cycle, file, OPTIONS_OF(g->job, "device=cuda", "mapped_bytes=100", "wait=block"));
    fail_each_call(cuda, sample_cycle, encoded(g, sample_in_stages(g, "cuda:sm_90", "cuda:sm_90", "cuda+cuda")), AUTO);
    fail_each_call(opencl, sample_cycle, sample_with_images(g, 4), OPTIONS_OF(g->job, "device=opencl"));
}

static sprat_status launch_on_fake(sprat_device *device, sprat_buffer *buffer, sprat_error *error) {
    const sprat_argument all = {.buffer = buffer}, arguments[] = {all, all, all, all, all};
    sprat_program *program = NULL;
    sprat_buffer *image = NULL;
    sprat_status status = sprat_image_create(device, SPRAT_FLOAT32, 1, 1, &image, error);
    if (!status) status = sprat_buffer_copy(image, buffer, error);
    if (!status) status = sprat_program_compile(device, "", "scale", &program, error);
    if (!status) status = sprat_program_launch(program, &(sprat_geometry){0}, arguments, COUNT(arguments), NULL, error);
    sprat_program_free(program);
    sprat_buffer_free(image);
    return status;
}

/* The fake CUDA driver cannot load what NVRTC makes, so it gets only the buffers. */
static sprat_status direct_cycle(UNUSED Bytes file, const sprat_options *options, sprat_error *error) {
    sprat_device *device;
    sprat_buffer *buffer = NULL;
    float x[4] = {3};
    TRY(sprat_device_open(options, &device, error));
    bool launches = strstr(sprat_device_name(device), "opencl");
    sprat_status status = sprat_buffer_create(device, sizeof x, &buffer, error);
    if (!status) status = sprat_buffer_write(buffer, x, sizeof x, error);
    if (!status && launches) status = launch_on_fake(device, buffer, error);
    if (!status) status = sprat_buffer_read(buffer, x, sizeof x, error);
    if (!status) assert_true(x[0] == (launches ? 9 : 3));
    sprat_buffer_free(buffer);
    sprat_device_free(device);
    return status;
}

GRAPH_TEST(any_driver_call_may_fail_under_a_users_kernel) {
    fail_each_call(cuda, direct_cycle, (Bytes){0}, OPTIONS_OF(g->job, "device=cuda"));
    fail_each_call(opencl, direct_cycle, (Bytes){0}, OPTIONS_OF(g->job, "device=opencl"));
}

/* A library that is already loaded answers to its own name, so these take the place of any real drivers. */
static int load_fakes(UNUSED void **state) {
    void *cuda_library = dlopen(FAKE_CUDA, RTLD_NOW), *opencl_library = dlopen(FAKE_OPENCL, RTLD_NOW);
    if (!cuda_library || !opencl_library) return -1;
    cuda = dlsym(cuda_library, "fake");
    opencl = dlsym(opencl_library, "fake");
#define FIND(name) cl.name = dlsym(opencl_library, #name);
    OPENCL_FUNCTIONS(FIND)
    return 0;
}

#define ON_FAKES(test) cmocka_unit_test_setup_teardown(test, reset_fakes, check_fakes)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_FAKES(a_cuda_step_is_one_graph_with_no_copies),
        ON_FAKES(cuda_copies_large_ports_and_can_block_on_a_callers_stream),
        ON_FAKES(rebinding_device_pointers_patches_the_graph),
        ON_FAKES(stages_on_two_gpus_are_joined_without_the_host),
        ON_FAKES(stages_that_do_not_fit_together_are_damage),
        ON_FAKES(cuda_takes_the_newest_target_that_fits_and_falls_back_to_ptx),
        ON_FAKES(cuda_shares_no_machine_code_with_a_tegra),
        ON_FAKES(a_persistent_launch_takes_its_grid_from_the_device),
        ON_FAKES(cuda_failures_come_with_the_drivers_reason),
        ON_FAKES(opencl_sets_arguments_once_and_records_where_it_can),
        ON_FAKES(an_opencl_binary_serves_only_the_driver_that_built_it),
        ON_FAKES(opencl_takes_a_callers_context_queue_and_buffers),
        ON_FAKES(a_model_shares_an_opencl_device_that_is_not_the_first),
        ON_FAKES(opencl_makes_each_image_once_within_the_devices_limits),
        ON_FAKES(an_opencl_device_takes_the_target_that_suits_it),
        ON_FAKES(a_plan_past_an_opencl_limit_is_passed_over_as_it_loads),
        ON_FAKES(a_device_that_takes_few_images_gets_none),
        ON_FAKES(a_change_of_size_records_nothing_and_copies_only_what_is_live),
        ON_FAKES(a_weight_that_variants_share_is_uploaded_once),
        ON_FAKES(auto_moves_on_and_says_why),
        ON_FAKES(a_named_device_never_falls_back),
        ON_FAKES(a_cpu_artifact_calls_no_gpu_driver),
        ON_FAKES(compiling_for_auto_ends_on_the_cpu_when_the_gpus_fail),
        ON_FAKES(devices_are_listed_with_abilities_or_reasons),
        ON_FAKES(any_driver_call_may_fail),
        ON_FAKES(any_driver_call_may_fail_under_a_users_kernel),
    };
    return cmocka_run_group_tests(tests, load_fakes, NULL);
}
