#include "frame_path.h"

#include <stdio.h>

enum { MODEL_WIDTH = 512, MODEL_HEIGHT = 256, FEATURES = 512, DESIRES = 8, HISTORY = 25, FRAMES_PER_ROW = 4 };

static int round_up(int x, int step) { return (x + step - 1) / step * step; }
static int stride_of(Camera camera) { return round_up(camera.width, 128); }
static int chroma_start(Camera camera) { return stride_of(camera) * round_up(camera.height, 32); }

/* ---- From a camera's frame to a model's image ---- */

/* The image is uint8 [PLANES, ROWS, COLUMNS]: the four phases of Y, then U and V. All are warped at once. */
enum { PLANES = 6, ROWS = MODEL_HEIGHT / 2, COLUMNS = MODEL_WIDTH / 2 };

static sprat_value *by_plane(sprat_graph *g, const int32_t numbers[PLANES]) {
    return sprat_constant(g, &(sprat_tensor){SPRAT_INT32, 3, {PLANES, 1, 1}, (void *)numbers, SPRAT_HOST});
}

static sprat_value *luma_or_chroma(sprat_graph *g, int32_t luma, int32_t chroma) {
    return by_plane(g, (int32_t[]){luma, luma, luma, luma, chroma, chroma});
}

/* [3, 3, PLANES, 1, 1]. U and V have half as many pixels each way. */
static sprat_value *plane_matrices(sprat_graph *g, sprat_value *matrix) {
    static float halving[] = {1, 1, 0.5F, 1, 1, 0.5F, 2, 2, 1};
    sprat_value *scale = sprat_constant(g, &(sprat_tensor){SPRAT_FLOAT32, 5, {3, 3, 1, 1, 1}, halving, SPRAT_HOST});
    scale = sprat_where(sprat_cast(luma_or_chroma(g, false, true), SPRAT_BOOL), scale, sprat_number(g, 1));
    return sprat_mul(sprat_reshape(matrix, SPRAT_INTS(3, 3, 1, 1, 1)), scale);
}

/* A column of the matrix, times the model's x or y. Adding 0 rounds the product before it goes into a sum, as NumPy
 * does. With fused multiply-adds, which only some devices have, a few pixels would come from their neighbours. */
static sprat_value *term(sprat_graph *g, sprat_value *column, sprat_value *positions, sprat_value *phases) {
    positions = sprat_add(sprat_mul(positions, luma_or_chroma(g, 2, 1)), phases);
    return sprat_add(sprat_mul(column, sprat_cast(positions, SPRAT_FLOAT32)), sprat_number(g, 0));
}

static sprat_value *nearest_pixel(sprat_graph *g, sprat_value *position, int size) {
    sprat_value *pixel = sprat_cast(sprat_round(position), SPRAT_INT32);
    return sprat_minimum(sprat_maximum(pixel, sprat_number(g, 0)), luma_or_chroma(g, size - 1, size / 2 - 1));
}

static sprat_value *warp(sprat_graph *g, Camera camera, sprat_value *frame, sprat_value *matrix) {
    sprat_value *m = plane_matrices(g, matrix), *j = sprat_arange(g, COLUMNS);
    sprat_value *i = sprat_unsqueeze(sprat_arange(g, ROWS), 1);
    sprat_value *across = term(g, sprat_at(m, 1, 0), j, by_plane(g, (int32_t[]){0, 0, 1, 1, 0, 0}));
    sprat_value *down = term(g, sprat_at(m, 1, 1), i, by_plane(g, (int32_t[]){0, 1, 0, 1, 0, 0}));
    sprat_value *point[3];
    for (int k = 0; k < 3; k++)
        point[k] =
            sprat_add(sprat_add(sprat_at(across, 0, k), sprat_at(down, 0, k)), sprat_at(sprat_at(m, 1, 2), 0, k));

    sprat_value *column = nearest_pixel(g, sprat_div(point[0], point[2]), camera.width);
    sprat_value *row = nearest_pixel(g, sprat_div(point[1], point[2]), camera.height);
    sprat_value *start = by_plane(g, (int32_t[]){0, 0, 0, 0, chroma_start(camera), chroma_start(camera) + 1});
    sprat_value *row_start = sprat_add(start, sprat_mul(row, sprat_number(g, stride_of(camera))));
    return sprat_take(frame, 0, sprat_add(row_start, sprat_mul(column, luma_or_chroma(g, 1, 2))));
}

/* ---- Queues ---- */

/* A state of `length` rows that starts as zeros. Each step drops its first row and appends `row`. */
static sprat_value *queue(sprat_graph *g, const char *name, int length, sprat_value *row) {
    row = sprat_unsqueeze(row, 0);
    sprat_ints shape = sprat_shape_of(row);
    shape.at[0] = length;
    sprat_value *rows = sprat_state(g, name, sprat_full(g, sprat_dtype_of(row), shape, 0));
    return sprat_assign(rows, sprat_concat((sprat_value *[]){sprat_slice(rows, 0, 1, SPRAT_END, 1), row}, 2, 0));
}

static sprat_value *every_fourth(sprat_value *rows) { return sprat_slice(rows, 0, 0, SPRAT_END, FRAMES_PER_ROW); }

/* One camera's input to the vision model: its image of four steps ago, and its newest. */
static sprat_named vision_input(sprat_graph *g, Camera camera, const char *input) {
    char name[64];
    snprintf(name, sizeof name, "%s_frame", input);
    int bytes = chroma_start(camera) + stride_of(camera) * camera.height / 2;
    sprat_value *frame = sprat_input(g, name, SPRAT_UINT8, SPRAT_INTS(bytes));
    snprintf(name, sizeof name, "%s_matrix", input);
    sprat_value *matrix = sprat_input(g, name, SPRAT_FLOAT32, SPRAT_INTS(3, 3));
    snprintf(name, sizeof name, "%s_queue", input);
    sprat_value *images = queue(g, name, FRAMES_PER_ROW + 1, warp(g, camera, frame, matrix));
    return (sprat_named){input, sprat_reshape(every_fourth(images), SPRAT_INTS(1, 2 * PLANES, ROWS, COLUMNS))};
}

/* ---- The models ---- */

/* Outputs a model's one result, and keeps its metadata under keys such as "vision.output_slices". */
static sprat_value *publish(sprat_graph *g, const char *name, sprat_dict *results) {
    const char *key;
    for (int i = 0; (key = sprat_dict_metadata_key(results, i)); i++) {
        char longer[256];
        snprintf(longer, sizeof longer, "%s.%s", name, key);
        sprat_graph_set_metadata(g, longer, sprat_dict_metadata(results, key));
    }
    sprat_value *result = sprat_get(results, "outputs");
    sprat_output(g, name, result);
    return result;
}

void add_frame_path(sprat_graph *g, Camera camera, const char *vision_path, const char *policy_path) {
    sprat_named images[2];
    images[0] = vision_input(g, camera, "img");
    images[1] = vision_input(g, camera, "big_img");
    sprat_value *vision = publish(g, "vision", sprat_call_onnx(g, vision_path, images, 2));

    sprat_value *desire = sprat_input(g, "desire", SPRAT_FLOAT32, SPRAT_INTS(DESIRES));
    sprat_value *desires = queue(g, "desire_queue", HISTORY * FRAMES_PER_ROW, desire);
    sprat_value *features = queue(g, "features_queue", (HISTORY - 1) * FRAMES_PER_ROW + 1,
                                  sprat_slice(sprat_at(vision, 0, 0), 0, -FEATURES, SPRAT_END, 1));
    const sprat_named history[] = {
        {"desire", sprat_max(sprat_reshape(desires, SPRAT_INTS(1, HISTORY, -1, DESIRES)), SPRAT_INTS(2), false)},
        {"traffic_convention", sprat_input(g, "traffic_convention", SPRAT_FLOAT32, SPRAT_INTS(1, 2))},
        {"features_buffer", sprat_unsqueeze(every_fourth(features), 0)}};
    publish(g, "policy", sprat_call_onnx(g, policy_path, history, 3));
}
