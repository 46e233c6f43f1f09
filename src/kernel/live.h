/* Helps a target keep to the live points of a kernel, whose number is known only at run time. */
#pragma once

#include "kernel/kernel.h"

/* Whether the kernel has any axis that is live in part, or is exact. */
bool kernel_varies(const Kernel *k);
bool axes_vary(AxisList axes);

/* How many positions of an axis are live, and how many points of some axes. */
const Expr *live_count(Exprs *x, Axis axis);
const Expr *live_points(Exprs *x, AxisList axes);

/* Takes the live points of some axes in order, and gives the coordinates of number `ordinal`, or its position among all
 * their points. */
void live_coordinates(Exprs *x, AxisList axes, const Expr *ordinal, const Expr **coordinates);
const Expr *live_position(Exprs *x, AxisList axes, const Expr *ordinal);

/* Whether the point at a position among all is live. */
const Expr *position_is_live(Exprs *x, AxisList axes, const Expr *position);

/* The digits that lie within [stride, stride * extent) of a position. They multiply to that extent. */
AxisList digits_between(Exprs *x, AxisList digits, int64_t stride, int64_t extent);

/* One axis for them all, which is live as far as its last live point. */
Axis digits_joined(Exprs *x, AxisList digits);

/* A contraction's rows as [images, height, width]. */
typedef struct {
    AxisList images;
    Axis height, width;
} LiveImages;
LiveImages live_images(Exprs *x, const Contraction *c);
