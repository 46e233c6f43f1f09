/* The CUDA device, and stages on several. */
#include "drivers/drivers.h"

#include <stdalign.h>

static sprat_error err;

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

int test_cuda(void) {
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
    };
    return cmocka_run_group_tests_name("cuda", tests, NULL, NULL);
}
