/* Attention on tensor cores, around the templates of embedded/attention.cuh and attention_pipeline.cuh. */
#pragma once

#include "backend/cuda/cuda.h"

enum { MOST_HEAD_SIZE = 256 };

static inline bool tensor_cores_attend(const Cuda *cuda, DType t, int64_t depth) {
    return dtype_is_half(t) && has_tensor_cores_for(cuda, t) && depth <= MOST_HEAD_SIZE;
}

/* False if the kernel is no attention that tensor cores take. */
bool cuda_launch_attention(Program *p, const Kernel *k);

/* The queries are cut into matrices, and those into tiles of rows. A matrix is one head's; or if a head has few rows,
 * a whole group's, whose keys and values are then read once. */
typedef struct {
    bool by_wgmma, joins_heads, skips;
    int64_t matrices, rows;
    int64_t height, width; /* of a tile */
    int64_t keys;          /* that a tile takes at once */
    int64_t stages;
    int64_t query_stages; /* wgmma */
    int64_t splits;       /* mma: teams of warps that share out those keys */
    int64_t shares;       /* mma: blocks that share out all the keys, and leave their sums to a second kernel */
} AttentionTile;

static inline int64_t tiles_down(const AttentionTile *t) { return ceil_div(t->rows, t->height); }
static inline int64_t tiles_across(const Attention *a, const AttentionTile *t) {
    return ceil_div(a->column.extent, t->width);
}

/* ---- attention_tiles.c ---- */

AttentionTile choose_attention_tile(Program *p, const Kernel *k, bool allows_wgmma);
int64_t attention_shared_bytes(const Attention *a, const AttentionTile *t);

/* Whether a block takes a long tile and a short one together. */
bool attention_folds(const Cuda *cuda, const AttentionTile *t);

/* ---- attention_rules.c ---- */

/* Has `s` give the group, head and query of a row. One past the last is pulled back, which is added to *inside. */
void place_row(Substitution *s, const Attention *a, const AttentionTile *t, const Expr *matrix, const Expr *row,
               const Expr **inside);

/* Declares `rules`, for a tile whose columns start at `left`, and that has this share of the keys. */
void emit_rules(Part *part, const AttentionTile *t, const Expr *left, const Expr *share);
