/* Each call to a driver fails in turn. */
#include "drivers/drivers.h"

#include "sprat/device.h"

static sprat_error err;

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

int test_faults(void) {
    const struct CMUnitTest tests[] = {
        ON_FAKES(any_driver_call_may_fail),
        ON_FAKES(any_driver_call_may_fail_under_a_users_kernel),
    };
    return cmocka_run_group_tests_name("faults", tests, NULL, NULL);
}
