/* What goes before and after a vision model, as operations of the tensor API. This is in libsprat only.
 *
 * Images are [batch, channels, spatial axes...], of any type. Their sizes may vary. A result has the image's type, to
 * which it is rounded and clamped. A box is (left, top, right, bottom). */
#ifndef SPRAT_VISION_H
#define SPRAT_VISION_H

#include "sprat/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    SPRAT_NEAREST,
    SPRAT_LINEAR,
    SPRAT_CUBIC,
    SPRAT_NEAREST_EXACT,      /* by the pixels' centres, not their first corners */
    SPRAT_LINEAR_ANTIALIASED, /* these two widen when shrinking, as Pillow's do */
    SPRAT_CUBIC_ANTIALIASED
} sprat_filter;

/* PyTorch's interpolate, with a size for each spatial axis. `scales` is NULL, or has for each the ratio by which
 * positions map, if that is not the ratio of the sizes. */
SPRAT_API sprat_value *sprat_interpolate(sprat_value *x, sprat_ints sizes, sprat_filter filter, bool align_corners);
SPRAT_API sprat_value *sprat_interpolate_by(sprat_value *x, sprat_value *const *sizes, sprat_value *const *scales,
                                            int count, sprat_filter filter, bool align_corners);

/* PyTorch's grid_sample, with one of the first three filters and a border other than SPRAT_WRAP. `grid` is
 * [batch, positions..., coordinates], with x first, and -1 to 1 spans the image. */
SPRAT_API sprat_value *sprat_grid_sample(sprat_value *x, sprat_value *grid, sprat_filter filter, sprat_border border,
                                         bool align_corners);

/* Such a grid, of these spatial sizes, from matrices [batch, rank, rank + 1]. */
SPRAT_API sprat_value *sprat_affine_grid(sprat_value *matrices, sprat_value *const *sizes, int rank,
                                         bool align_corners);

/* Scales an image to fit, keeping its proportions, and centres it on `fill`. The filter is SPRAT_LINEAR. */
SPRAT_API sprat_value *sprat_letterbox(sprat_value *image, int64_t height, int64_t width, double fill);

/* Takes float boxes [..., 4] from that result's pixels back to the image's, and clips them to it. */
SPRAT_API sprat_value *sprat_unletterbox(sprat_value *boxes, sprat_value *image, int64_t height, int64_t width);

/* A video's luma goes from 16 to 235, and at full range, as in JPEG, from 0 to 255. */
typedef enum { SPRAT_BT601, SPRAT_BT709, SPRAT_BT601_FULL_RANGE, SPRAT_BT709_FULL_RANGE } sprat_colours;

/* From uint8 `luma` [..., height, width], and `chroma` with a pair (U, V) for each 2 by 2 pixels, to uint8
 * [..., 3, height, width]. If `chroma` is NULL, its rows are the last third of `luma`. */
SPRAT_API sprat_value *sprat_nv12_to_rgb(sprat_value *luma, sprat_value *chroma, sprat_colours colours);

/* Non-maximum suppression of boxes [n, 4] by scores [n]. Gives the int32 positions of at most `limit` boxes that score
 * above `lowest_score`, best first, without those whose intersection over union with a better one that is kept exceeds
 * `overlap`. With integer `classes` [n], up to 2^24, only boxes of one class suppress each other. The last three may be
 * NULL. */
SPRAT_API sprat_value *sprat_nms(sprat_value *boxes, sprat_value *scores, sprat_value *overlap, sprat_value *classes,
                                 sprat_value *lowest_score, sprat_value *limit);

#ifdef __cplusplus
}
#endif

#endif
