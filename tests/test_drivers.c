/* The tests of drivers/, and the fakes and samples that they share. */
#include "drivers/drivers.h"

#include "base/text.h"
#include <dlfcn.h>

Fake *cuda, *opencl;
OpenCl cl;
static sprat_error err;

int reset_fakes(UNUSED void **state) {
    *cuda = (Fake){.failure = 719, .version = 13000, .device_count = 2, .architecture = 90, .units = 1};
    *opencl =
        (Fake){.failure = -5, .version = 12, .platforms = "c-g", .extensions = "cl_khr_fp64 cl_khr_command_buffer"};
    return unsetenv("SPRAT_DEVICE");
}

int check_fakes(UNUSED void **state) {
    return cuda->live_objects || cuda->misuses || opencl->live_objects || opencl->misuses;
}

void log_line(void *text, const char *line) { text_printf(text, "%s\n", line); }

const char *choice(Graph *g, Bytes file, sprat_options *options) {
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

void contains(const char *text, const char *part) {
    if (!strstr(text, part)) fail_msg("'%s' does not contain '%s'", text, part);
}

Artifact sample_in_stages(Graph *g, const char *first, const char *second, const char *devices) {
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

Bytes sample_with_images(Graph *g, uint32_t width) {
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

/* A library that is already loaded answers to its own name, so these take the place of any real drivers. */
static bool load_fakes(void) {
    void *cuda_library = dlopen(FAKE_CUDA, RTLD_NOW);
    void *opencl_library = cuda_library ? dlopen(FAKE_OPENCL, RTLD_NOW) : NULL;
    if (!opencl_library) return false;
    cuda = dlsym(cuda_library, "fake");
    opencl = dlsym(opencl_library, "fake");
#define FIND(name) cl.name = dlsym(opencl_library, #name);
    OPENCL_FUNCTIONS(FIND)
    return true;
}

int main(void) {
    if (load_fakes()) return test_cuda() + test_opencl() + test_ranges() + test_choice() + test_faults() > 0;
    print_error("cannot load the fake drivers: %s\n", dlerror());
    return 1;
}
