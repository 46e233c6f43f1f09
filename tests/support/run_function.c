#include "support/run_function.h"

#include "compile/build.h"
#include "graph/size.h"
#include "runtime/tensor.h"
#include <stdlib.h>
#include <string.h>

static void free_session(void *session) { sprat_session_free(session); }

sprat_session *session_for(const Function *function, const char *device) {
    Job *job = function->graph->job;
    sprat_options *options = options_copy(job, NULL, 0);
    Variants variants = {0};
    PUSH(job, variants, function);
    sprat_model *model = NULL;
    sprat_session *session = NULL;
    sprat_error err;
    bool failed = sprat_options_set(options, "device", device, &err) || sprat_options_set(options, "cache", "", &err) ||
                  sprat_options_set(options, "dump", getenv("SPRAT_TEST_DUMP"), &err) ||
                  variants_load(variants, options, &model, &err) || sprat_session_create(model, NULL, &session, &err);
    sprat_model_free(model);
    if (failed) job_raise(job, &err);
    job_defer(job, free_session, session);
    return session;
}

static bool is_known_beforehand(const Function *function, int output) {
    Shape shape = function->outputs.items[output].node->shape;
    bool known = true;
    for (int i = 0; i < shape.rank; i++) known &= size_is_given(function->graph, shape.dims[i]);
    for (int i = 0; i < function->states.count; i++) known &= function->states.items[i].output != output;
    return known;
}

const sprat_tensor *run_session(const Function *function, sprat_session *session, const void *const *inputs,
                                const Shape *shapes) {
    Job *job = function->graph->job;
    sprat_tensor *outputs = NEW(job, sprat_tensor, function->outputs.count);
    sprat_error err;
    sprat_status status = SPRAT_OK;
    for (int i = 0; !status && i < function->outputs.count; i++)
        status = sprat_session_bind_output(session, i, NULL, &err);
    for (int i = 0; !status && i < function->inputs.count; i++) {
        sprat_tensor input = tensor_of(function->inputs.items[i].type, shapes[i], (void *)inputs[i]);
        if (inputs[i]) status = sprat_session_bind_input(session, i, &input, &err);
    }
    if (!status) status = sprat_session_prepare(session, &err);
    for (int i = 0; !status && i < function->outputs.count; i++) {
        if (!is_known_beforehand(function, i) || (status = sprat_session_output(session, i, &outputs[i], &err)))
            continue;
        size_t bytes = sprat_tensor_bytes(&outputs[i]);
        outputs[i].data = memset(job_alloc(job, bytes, 1), 0x7f, bytes);
        status = sprat_session_bind_output(session, i, &outputs[i], &err);
    }
    if (!status) status = sprat_session_run(session, &err);
    for (int i = 0; !status && i < function->outputs.count; i++)
        status = sprat_session_output(session, i, &outputs[i], &err);
    if (status) job_raise(job, &err);
    return outputs;
}

void run_function(const Function *function, const char *device, const void *const *inputs, void *const *outputs) {
    Shape *shapes = NEW(function->graph->job, Shape, function->inputs.count);
    for (int i = 0; i < function->inputs.count; i++) shapes[i] = function->inputs.items[i].node->shape;
    const sprat_tensor *results = run_session(function, session_for(function, device), inputs, shapes);
    for (int i = 0; i < function->outputs.count; i++)
        if (sprat_tensor_bytes(&results[i])) memcpy(outputs[i], results[i].data, sprat_tensor_bytes(&results[i]));
}
