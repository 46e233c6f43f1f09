/* The choice among devices. */
#include "drivers/drivers.h"

#include "base/text.h"
#include "compile/build.h"
#include "device/cpu/host.h"
#include "sprat/device.h"

static sprat_error err;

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

int test_choice(void) {
    const struct CMUnitTest tests[] = {
        ON_FAKES(auto_moves_on_and_says_why),
        ON_FAKES(a_named_device_never_falls_back),
        ON_FAKES(a_cpu_artifact_calls_no_gpu_driver),
        ON_FAKES(compiling_for_auto_ends_on_the_cpu_when_the_gpus_fail),
        ON_FAKES(devices_are_listed_with_abilities_or_reasons),
    };
    return cmocka_run_group_tests_name("choice", tests, NULL, NULL);
}
