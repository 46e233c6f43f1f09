#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>

int64_t shape_span(Shape shape, int first, int end) {
    int64_t product = 1;
    bool empty = false;
    for (int i = first; i < end; i++) {
        empty |= shape.dims[i] == 0;
        if (shape.dims[i] < 0 || __builtin_mul_overflow(product, max64(shape.dims[i], 1), &product)) return -1;
    }
    return empty ? 0 : product;
}

int64_t shape_count(Shape shape) { return shape_span(shape, 0, shape.rank); }

bool shape_varies(Shape shape) {
    for (int i = 0; i < shape.rank; i++)
        if (size_varies(shape.dims[i])) return true;
    return false;
}

bool shape_equal(Shape a, Shape b) {
    if (a.rank != b.rank) return false;
    for (int i = 0; i < a.rank; i++)
        if (a.dims[i] != b.dims[i]) return false;
    return true;
}

void shape_strides(Shape shape, int64_t strides[MAX_RANK]) {
    int64_t stride = 1;
    for (int i = shape.rank - 1; i >= 0; i--) {
        strides[i] = stride;
        stride *= shape.dims[i];
    }
}

ShapeText shape_text(Shape shape) {
    ShapeText result = {"["};
    size_t at = 1;
    for (int i = 0; i < shape.rank; i++)
        at += (size_t)snprintf(result.text + at, sizeof result.text - at,
                               size_varies(shape.dims[i]) ? "%s?" : "%s%" PRId64, i ? ", " : "", shape.dims[i]);
    result.text[at] = ']';
    return result;
}
