/* What the tests on fake CUDA and OpenCL drivers share. test_drivers.c defines it. */
#pragma once

#include "device/opencl/api.h"
#include "fakes/fake.h"
#include "support/steered.h"

extern Fake *cuda, *opencl;
extern OpenCl cl;

int reset_fakes(void **state);
int check_fakes(void **state);
#define ON_FAKES(test) cmocka_unit_test_setup_teardown(test, reset_fakes, check_fakes)
#define AUTO OPTIONS_OF(g->job, "threads=1")

void log_line(void *text, const char *line);
void contains(const char *text, const char *part);

/* Returns "device target", or the error; then a newline and the log. */
const char *choice(Graph *g, Bytes file, sprat_options *options);

/* The sample, with its products made on one device and the rest done on another. */
Artifact sample_in_stages(Graph *g, const char *first, const char *second, const char *devices);

/* Has two launches share one image in the scratch, and gives the weights another. Both launches are empty. */
Bytes sample_with_images(Graph *g, uint32_t width);

/* Each runs the tests of one file, and returns how many failed. */
int test_cuda(void);
int test_opencl(void);
int test_ranges(void);
int test_choice(void);
int test_faults(void);
