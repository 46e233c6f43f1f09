/* The block formats in which GGUF files hold quantised weights. */
#pragma once

#include "graph/graph.h"

/* float32 of this shape, from a vector of bytes in a format such as "q4_k". */
const Node *ops_decode_gguf(Graph *g, const Node *bytes, const char *format, Shape shape);
