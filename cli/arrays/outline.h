/* What the program needs to know of an ONNX file before, or beside, compiling it. */
#pragma once

#include "support/pool.h"

/* An input or output as the file declares it. To the library a sequence is the ports "name.0", "name.1" and so on. */
typedef struct {
    const char *name;
    bool is_sequence, is_optional;
} Declared;

typedef struct {
    Declared *items;
    int count;
} Declarations;

typedef struct {
    bool is_onnx;
    double weights; /* elements */
    bool has_float16, has_bfloat16, is_quantised, is_spectrum;
    bool has_containers;          /* some input or output is a sequence or an optional */
    Declarations inputs, outputs; /* only with containers */
} Outline;

/* All zero for an artifact. What cannot be read is passed over: the library reports it. */
Outline outline_parse(Pool *pool, Span file);
Outline outline_read(Pool *pool, const char *path);
