/* A kernel that faults on a real GPU. That spoils the process's CUDA context, so it has a program to itself. */
#include "sprat/device.h"
#include "support/harness.h"
#include <string.h>

static void a_faulting_cuda_kernel_gives_the_drivers_reason(UNUSED void **state) {
    sprat_error err;
    sprat_device *device;
    sprat_options *options = sprat_options_create();
    assert_int_equal(sprat_options_set(options, "device", "cuda", &err), SPRAT_OK);
    sprat_status status = sprat_device_open(options, &device, &err);
    sprat_options_free(options);
    if (status == SPRAT_UNAVAILABLE) skip();
    assert_int_equal(status, SPRAT_OK);

    sprat_program *program;
    const char *source = "extern \"C\" __global__ void fault(int *nowhere) { *nowhere = 1; }";
    assert_int_equal(sprat_program_compile(device, source, "fault", &program, &err), SPRAT_OK);
    const sprat_argument null_pointer = {.data = &(void *){NULL}, .size = sizeof(void *)};
    status = sprat_program_launch(program, &(sprat_geometry){.grid = {1}}, &null_pointer, 1, NULL, &err);
    assert_int_equal(status, SPRAT_DEVICE_FAILED);
    assert_non_null(strstr(err.message, "CUDA_ERROR_ILLEGAL_ADDRESS"));
    sprat_program_free(program);
    sprat_device_free(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_faulting_cuda_kernel_gives_the_drivers_reason)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
