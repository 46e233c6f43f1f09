/* openpilot's whole step, from two camera frames to the outputs of its two models.
 *
 *   inputs    img_frame, big_img_frame     uint8 NV12, with the cameras' padding
 *             img_matrix, big_img_matrix   float32 [3, 3], from the model's pixels to the camera's
 *             desire                       float32 [8]
 *             traffic_convention           float32 [1, 2]
 *   states    img_queue, big_img_queue, desire_queue, features_queue
 *   outputs   vision, policy */
#pragma once

#include <sprat/tensor.h>

/* Of a frame, in pixels. Both are even. */
typedef struct {
    int width, height;
} Camera;

void add_frame_path(sprat_graph *g, Camera camera, const char *vision_path, const char *policy_path);
