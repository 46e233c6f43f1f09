/* Compiles openpilot's frame path to one artifact. Given a number of steps, it also times that beside the two models
 * alone, with the frames and images already on the device. $SPRAT_DEVICE chooses the device.
 *
 *     example-modeld vision.onnx policy.onnx modeld.sprat [STEPS] */
#include "frame_path.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const Camera camera = {1928, 1208};

/* A view of the road from straight ahead. */
static const float matrix[] = {2.91F, 0.02F, 219.3F, -0.02F, 2.91F, 465.6F, 1e-6F, 2e-5F, 1};

static double now_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* A camera's driver would write to the buffers that are on the device. Here they stay black. */
static sprat_status place_inputs(const sprat_model *model, sprat_session *session, sprat_error *err) {
    for (int i = 0; i < sprat_model_input_count(model); i++) {
        const sprat_port *port = sprat_model_input(model, i);
        sprat_tensor buffer;
        if (port->state >= 0) continue;
        if (sprat_session_input(session, i, port->dtype == SPRAT_UINT8 ? SPRAT_DEVICE : SPRAT_HOST, &buffer, err))
            return err->status;
        if (strstr(port->name, "_matrix")) memcpy(buffer.data, matrix, sizeof matrix);
    }
    return SPRAT_OK;
}

static sprat_status time_steps(const char *path, int steps, double *median, sprat_error *err) {
    double *times = calloc((size_t)steps, sizeof *times);
    if (!times) return (*err = (sprat_error){SPRAT_NO_MEMORY, "out of memory"}).status;
    sprat_model *model = NULL;
    sprat_session *session = NULL;
    bool failed = sprat_model_open(path, NULL, &model, err) || sprat_session_create(model, NULL, &session, err) ||
                  place_inputs(model, session, err);
    for (int i = 0; !failed && i < steps; i++) {
        double start = now_microseconds();
        failed = sprat_session_run(session, err);
        times[i] = now_microseconds() - start;
    }
    qsort(times, (size_t)steps, sizeof *times, ascending);
    *median = times[steps / 2];
    if (!failed)
        printf("%10.1f us, %3d kernels on %s: %s\n", *median, sprat_session_plan(session)->kernels,
               sprat_model_device(model), path);
    sprat_session_free(session);
    sprat_model_free(model);
    free(times);
    return failed ? err->status : SPRAT_OK;
}

int main(int argc, char **argv) {
    if (argc < 4 || argc > 5) {
        fprintf(stderr, "usage: %s VISION.onnx POLICY.onnx OUT.sprat [STEPS]\n", argv[0]);
        return 2;
    }
    sprat_error err;
    sprat_graph *g = sprat_graph_create();
    add_frame_path(g, camera, argv[1], argv[2]);
    bool failed = sprat_graph_save(g, argv[3], NULL, &err);
    sprat_graph_free(g);

    int steps = argc == 5 ? (int)strtol(argv[4], NULL, 10) : 0;
    double medians[3];
    for (int i = 0; steps > 0 && !failed && i < 3; i++) failed = time_steps(argv[1 + i], steps, &medians[i], &err);
    if (failed)
        fprintf(stderr, "%s\n", err.message);
    else if (steps > 0)
        printf("the frame path costs %.3f times the two models\n", medians[2] / (medians[0] + medians[1]));
    return failed;
}
