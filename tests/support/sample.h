/* One small stateful model, for testing the runtime on any device:
 *
 *     y[i] = x[i] * (i + 1) + queue[0]        next = queue[1], queue[2], queue[3], x[0]
 *
 * `next` feeds `queue`, which starts as 10, 20, 30, 40. */
#pragma once

#include "artifact/artifact.h"
#include "graph/function.h"
#include "sprat/compiler.h"
#include "support/harness.h"

enum { SAMPLE_SIZE = 64 };

/* Fails the test unless a call that reports to `err` succeeds, or fails in the given way. */
#define OK(call)                                             \
    do {                                                     \
        if ((call) != SPRAT_OK) fail_msg("%s", err.message); \
    } while (0)
#define FAILS(call, status, text) expect_failure(call, &err, status, text)
void expect_failure(sprat_status got, const sprat_error *err, sprat_status want, const char *text);

/* From "key=value" strings. They live in the job. */
#define OPTIONS_OF(job, ...) options_of(job, (const char *const[]){__VA_ARGS__, NULL})
sprat_options *options_of(Job *job, const char *const *settings);

Function *sample_function(Graph *g, int size);

/* An artifact that lives in the graph's job. CPU targets are compiled. The others have kernels written by hand: in
 * OpenCL C, and by name for the fake drivers. */
#define SAMPLE_ARTIFACT(g, ...) sample_artifact(g, (const char *const[]){__VA_ARGS__, NULL})
Artifact sample_artifact(Graph *g, const char *const *targets);
Bytes encoded(Graph *g, Artifact artifact);

/* The session keeps the model. */
sprat_session *start_session(Bytes file, const sprat_options *options);

sprat_tensor floats(float *data, int64_t count);

/* Runs steps from the first state, giving the ports in each way that host memory allows. It makes no assertion about
 * a call that fails, but returns its status. */
sprat_status sample_exercise(sprat_session *session, sprat_error *err);

/* Loads, exercises and frees. */
sprat_status sample_cycle(Bytes artifact, const sprat_options *options, sprat_error *err);
