/* Resizing, one axis at a time, by tables of positions and weights. */
#pragma once

#include "graph/size.h"

typedef enum { INTERPOLATE_NEAREST, INTERPOLATE_LINEAR, INTERPOLATE_CUBIC } Interpolation;

/* Where in the input an output position x falls. */
typedef enum {
    MAP_HALF_PIXEL,           /* (x + 0.5) / scale - 0.5 */
    MAP_HALF_PIXEL_SYMMETRIC, /* the same, centred where size * scale is not whole */
    MAP_HALF_PIXEL_OR_FIRST,  /* the same, but 0 for an output of size 1 */
    MAP_ALIGN_CORNERS,        /* first to first, and last to last */
    MAP_ASYMMETRIC,           /* x / scale */
    MAP_PIXEL_CENTRE,         /* (x + 0.5) / scale */
    MAP_REGION                /* first to the region's start, and last to its end */
} CoordinateMap;

typedef enum {
    NEAREST_HALF_DOWN,
    NEAREST_HALF_UP,
    NEAREST_FLOOR,
    NEAREST_CEIL,
    NEAREST_FLOOR_UNLESS_SHRINKING
} NearestRule;

/* The nodes are scalars of any type. */
typedef struct {
    Size size;
    const Node *over, *under; /* the scale, as a fraction */
    const Node *start, *end;  /* of the region, where 0 to 1 is the whole axis */
    NearestRule nearest;
} ResizedAxis;

typedef struct {
    Interpolation interpolation;
    CoordinateMap map;
    double cubic_coefficient;
    double outside;        /* the result where a region reaches past the input */
    bool antialias;        /* widens the filter when shrinking */
    bool excludes_outside; /* taps past the edge get no weight, rather than the edge's value */
    ResizedAxis axes[MAX_RANK];
} Resize;

const Node *ops_resize(Graph *g, const Node *x, const Resize *resize);
