#include "support/harness.h"

typedef struct {
    Job *job;
    void (*body)(Graph *g);
} GraphCall;

static void call_with_graph(void *context) {
    GraphCall *call = context;
    call->body(graph_create(call->job));
}

sprat_status with_graph(void (*body)(Graph *g), sprat_error *err) {
    GraphCall call = {job_create(), body};
    assert_non_null(call.job);
    sprat_status status = job_try(call.job, call_with_graph, &call, err);
    job_destroy(call.job);
    return status;
}
