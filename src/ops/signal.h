/* Fourier transforms and the tables that go with them. */
#pragma once

#include "graph/graph.h"

/* The last axis of x is 1 for real data, or 2 for complex. x is cut or padded to `length` along `axis`. A one-sided
 * transform keeps the lower half of the frequencies; its inverse takes that half, and gives real data. */
const Node *ops_fourier(Graph *g, const Node *x, int axis, int64_t length, bool inverse, bool one_sided);

/* From [batch, samples, parts] to [batch, frames, length, parts]. */
const Node *ops_frames(Graph *g, const Node *x, int64_t length, int64_t step);

/* float64: terms[0] - terms[1] * cos(a) + terms[2] * cos(2a), where a goes once round in `period` elements. */
const Node *ops_cosine_window(Graph *g, Size size, Size period, const double terms[3]);

/* float64 [length / 2 + 1, bands]: triangular filters, evenly spaced in mels, with corners on whole frequency bins. */
const Node *ops_mel_filters(Graph *g, int64_t bands, int64_t length, double sample_rate, double low_hertz,
                            double high_hertz);
