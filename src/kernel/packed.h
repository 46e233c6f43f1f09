/* Packed weights as a target keeps them. One copy serves products of any number of rows, and gathers. */
#pragma once

#include "graph/packed.h"
#include "kernel/index.h"

enum { LONG_STRETCH = 32, SHORT_STRETCH = 16 };

/* The lines are cut into panels of layout.lanes, and padded with zeros to `panels` and to `depth`. */
typedef struct PackedWeights {
    Packed parts;
    PackedLayout layout;
    int64_t panels, depth, blocks;
    int64_t stretch; /* one of the above, such that no stretch of a line is in two blocks; or 0, if only packed_element
                        can read it */
    const Node *words;  /* uint32 [panels, runs, lanes, run] */
    const Node *scales; /* [panels, blocks, lanes]; or where lines share them, [rows, blocks] */
    const Node *zeros;  /* the same, as uint8 or as floats; NULL if all are `zero` */
    float zero;
} PackedWeights;

static inline int codes_in_word(const PackedWeights *w) { return 32 / w->parts.bits; }

static inline bool has_whole_zeros(const PackedWeights *w) {
    return w->zeros ? w->zeros->dtype == DT_U8 : w->zero >= 0 && w->zero <= UINT8_MAX && w->zero == (float)(int)w->zero;
}

/* For a node that node_is_packed accepts. NULL if the target has no layout, and so wants it expanded. */
const PackedWeights *packed_weights(Schedule *s, const Node *node);

/* The word that holds element i of a line, and that element's block as an index of the scales. */
const Expr *packed_word_index(Exprs *x, const PackedWeights *w, const Expr *line, const Expr *i);
const Expr *packed_block_index(Exprs *x, const PackedWeights *w, const Expr *line, const Expr *i);

/* Element i of a line, as float32. Memory is read only if `guard` holds, which may be NULL. */
const Expr *packed_element(Schedule *s, Exprs *x, const PackedWeights *w, const Expr *line, const Expr *i,
                           const Expr *guard);
