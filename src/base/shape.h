/* The sizes of a tensor's axes. Tensors are row-major. */
#pragma once

#include "base/common.h"
#include "sprat/types.h"

enum { MAX_RANK = SPRAT_MAX_RANK };

/* A number or, in a graph, a handle for a size that varies at run time; see graph/size.h. Arithmetic that is done on a
 * handle by mistake gives neither a handle nor a size that any tensor can have. */
typedef int64_t Size;
static inline Size size_with_id(int id) { return (int64_t)6 << 60 | (int64_t)id << 28; }
static inline int size_id(Size size) { return (int)(size >> 28 & INT32_MAX); }
static inline bool size_varies(Size size) { return size == size_with_id(size_id(size)); }

typedef struct {
    int rank;
    Size dims[MAX_RANK];
} Shape;

#define SHAPE(...) ((Shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define SCALAR_SHAPE ((Shape){0})

/* -1 when a size is negative or the product overflows. */
int64_t shape_count(Shape shape);

/* The product of the sizes of axes [first, end). */
int64_t shape_span(Shape shape, int first, int end);

bool shape_varies(Shape shape);
bool shape_equal(Shape a, Shape b);
void shape_strides(Shape shape, int64_t strides[MAX_RANK]);

/* "[1, 3, 224, 224]", with "?" for a size that varies. Use as shape_text(shape).text within one expression. */
typedef struct {
    char text[MAX_RANK * 22 + 3];
} ShapeText;
ShapeText shape_text(Shape shape);
