/* The OpenCL device. */
#include "drivers/drivers.h"

#include "compile/build.h"
#include "device/cpu/host.h"
#include "sprat/device.h"

static sprat_error err;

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

int test_opencl(void) {
    const struct CMUnitTest tests[] = {
        ON_FAKES(opencl_sets_arguments_once_and_records_where_it_can),
        ON_FAKES(an_opencl_binary_serves_only_the_driver_that_built_it),
        ON_FAKES(opencl_takes_a_callers_context_queue_and_buffers),
        ON_FAKES(a_model_shares_an_opencl_device_that_is_not_the_first),
        ON_FAKES(opencl_makes_each_image_once_within_the_devices_limits),
        ON_FAKES(an_opencl_device_takes_the_target_that_suits_it),
        ON_FAKES(a_plan_past_an_opencl_limit_is_passed_over_as_it_loads),
        ON_FAKES(a_device_that_takes_few_images_gets_none),
    };
    return cmocka_run_group_tests_name("opencl", tests, NULL, NULL);
}
