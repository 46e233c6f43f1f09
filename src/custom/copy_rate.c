/* Timing what a model's stages copy from one device to another. */
#include "base/clock.h"
#include "base/error.h"
#include "sprat/device.h"
#include <math.h>
#include <string.h>

enum { ROWS = 4096, COLUMNS = 4096, STEPS = 7 };

/* One device makes a large tensor from a row, and the other reads a row of it. */
static sprat_status compile_probe(const char *from, const char *to, sprat_model **model, sprat_error *err) {
    sprat_options *options = sprat_options_create();
    sprat_graph *graph = sprat_graph_create();
    sprat_value *x = sprat_input(graph, "x", SPRAT_INT32, SPRAT_INTS(ROWS, 1));
    sprat_value *moved = sprat_to(sprat_add(x, sprat_arange(graph, COLUMNS)), to);
    sprat_output(graph, "y", sprat_slice(moved, 0, 0, 1, 1));
    sprat_status status = options ? sprat_options_set(options, "device", from, err) : out_of_memory(err);
    if (!status) status = sprat_graph_compile(graph, options, model, err);
    sprat_graph_free(graph);
    sprat_options_free(options);
    return status;
}

/* The copy takes what the fastest step takes beyond its kernels. */
static sprat_status time_copy(sprat_session *session, double *nanoseconds, sprat_error *err) {
    *nanoseconds = INFINITY;
    for (int i = 0; i < STEPS; i++) {
        int64_t start = now_ns();
        TRY(sprat_session_run(session, err));
        *nanoseconds = fmin(*nanoseconds, (double)(now_ns() - start));
    }
    TRY(sprat_session_profile(session, STEPS, err));
    const sprat_kernel *kernel;
    for (int i = 0; (kernel = sprat_session_kernel(session, i)); i++) *nanoseconds -= 1000 * kernel->microseconds;
    return SPRAT_OK;
}

sprat_status sprat_devices_copy_rate(const char *from, const char *to, double *gigabytes_per_second, sprat_error *err) {
    if (!from || !to || !gigabytes_per_second)
        return error_set(err, SPRAT_INVALID, "a device or the place for the rate is NULL");
    sprat_model *model = NULL;
    sprat_session *session = NULL;
    double nanoseconds = 0;
    sprat_status status = compile_probe(from, to, &model, err);
    if (!status && !strchr(sprat_model_device(model), '+'))
        status = error_set(err, SPRAT_INVALID, "'%s' and '%s' are the same device", from, to);
    if (!status) status = sprat_session_create(model, NULL, &session, err);
    if (!status) status = time_copy(session, &nanoseconds, err);
    *gigabytes_per_second = status            ? 0
                            : nanoseconds > 0 ? (double)sizeof(int32_t[ROWS][COLUMNS]) / nanoseconds
                                              : INFINITY;
    sprat_session_free(session);
    sprat_model_free(model);
    return status;
}
