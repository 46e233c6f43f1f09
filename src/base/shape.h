/* The sizes of a tensor's axes. Tensors are row-major. */
#pragma once

#include "base/common.h"
#include "sprat/types.h"

enum { MAX_RANK = SPRAT_MAX_RANK };

typedef struct {
    int rank;
    int64_t dims[MAX_RANK];
} Shape;

#define SHAPE(...) ((Shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define SCALAR_SHAPE ((Shape){0})

/* -1 when a size is negative or the product overflows. */
int64_t shape_count(Shape shape);

/* The product of the sizes of axes [first, end). */
int64_t shape_span(Shape shape, int first, int end);

bool shape_equal(Shape a, Shape b);
void shape_strides(Shape shape, int64_t strides[MAX_RANK]);

/* "[1, 3, 224, 224]". Use as shape_text(shape).text within one expression. */
typedef struct {
    char text[MAX_RANK * 22 + 3];
} ShapeText;
ShapeText shape_text(Shape shape);
