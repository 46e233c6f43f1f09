/* Reading images, [batch, channels, spatial axes...], at places that are computed at run time. */
#pragma once

#include "ops/resize.h"
#include "ops/window.h"

typedef enum { BORDER_ZERO, BORDER_EDGE, BORDER_REFLECT } Border;

/* `grid` is [batch, positions..., coordinates], with the innermost axis's coordinate first. Coordinates from -1 to 1
 * span the image: from the corner pixels' centres with `align_corners`, and otherwise from their outer edges. */
const Node *ops_grid_sample(Graph *g, const Node *x, const Node *grid, Interpolation interpolation, Border border,
                            bool align_corners);

/* The grid of these spatial sizes, transformed by matrices [batch, rank, rank + 1]. */
const Node *ops_affine_grid(Graph *g, const Node *matrices, Shape sizes, bool align_corners);

/* A convolution whose taps are moved by `offsets`, [batch, offset groups * taps * rank, positions...], and scaled by
 * `mask`. `mask` and `bias` may be NULL. */
typedef struct {
    const Node *weights, *bias, *offsets, *mask;
    int64_t groups, offset_groups;
    Sliding sliding;
} DeformableConv;
const Node *ops_deformable_conv(Graph *g, const Node *x, const DeformableConv *conv);

typedef struct {
    const Node *boxes;  /* [regions, 4]: left, top, right, bottom */
    const Node *images; /* [regions]: the batch entry of each */
    double scale;       /* from the boxes' units to pixels */
    int64_t bins[2];    /* the result's height and width */
} Regions;

typedef struct {
    int64_t samples; /* along each side of a bin; 0 for about one a pixel, which only means can have */
    bool half_pixel; /* pixel centres are at halves, and a region may be smaller than a pixel */
    bool maximum;
} Alignment;

/* Both give [regions, channels, bins...]. */
const Node *ops_region_align(Graph *g, const Node *x, const Regions *given, Alignment alignment);
const Node *ops_region_max_pool(Graph *g, const Node *x, const Regions *given);
