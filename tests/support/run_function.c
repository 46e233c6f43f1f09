#include "support/run_function.h"

#include "compile/build.h"
#include <stdlib.h>

static sprat_status run_step(sprat_model *model, const void *const *inputs, void *const *outputs, sprat_error *err) {
    const sprat_plan *plan = sprat_model_plan(model, 0);
    sprat_session *session;
    sprat_status status = sprat_session_create(model, NULL, &session, err);
    for (int i = 0; !status && i < sprat_model_input_count(model); i++) {
        sprat_tensor input = plan->inputs[i];
        input.data = (void *)inputs[i];
        status = sprat_session_bind_input(session, i, &input, err);
    }
    for (int i = 0; !status && i < sprat_model_output_count(model); i++) {
        sprat_tensor output = plan->outputs[i];
        output.data = outputs[i];
        status = sprat_session_bind_output(session, i, &output, err);
    }
    if (!status) status = sprat_session_run(session, err);
    sprat_session_free(session);
    return status;
}

void run_function(const Function *function, const char *device, const void *const *inputs, void *const *outputs) {
    Job *job = function->graph->job;
    sprat_options *options = options_copy(job, NULL, 0);
    Variants variants = {0};
    PUSH(job, variants, function);
    sprat_model *model = NULL;
    sprat_error err;
    bool failed = sprat_options_set(options, "device", device, &err) || sprat_options_set(options, "cache", "", &err) ||
                  sprat_options_set(options, "dump", getenv("SPRAT_TEST_DUMP"), &err) ||
                  variants_load(variants, options, &model, &err) || run_step(model, inputs, outputs, &err);
    sprat_model_free(model);
    if (failed) job_raise(job, &err);
}
