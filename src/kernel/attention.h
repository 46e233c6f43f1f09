/* What a target needs to know about a block of attention's queries and keys before it computes any score. */
#pragma once

#include "kernel/range.h"

/* Part of lowering: joins the factors of the score, and compares positions in 32 bits. */
void attention_simplify(Kernel *k);

/* Each is inclusive, and inside its axis. A range whose ends are the axis's own variable asks about one point. */
typedef struct {
    Range queries, keys;
} AttentionBlock;

/* exp of a logit this far below the row's top is 0 in float32. */
enum { VANISHING_GAP = 110 };

/* Whether a mask may hide keys, so that it is worth asking for ceilings; and whether positions alone can show that,
 * as they must for a block of more than one point. */
bool attention_is_masked(const Kernel *k);
bool attention_is_masked_by_position(const Kernel *k);

/* A float32 that no logit of the block exceeds if no score is larger than `score_limit` in size. It is NaN or infinity
 * where nothing is known.
 *
 * The block adds nothing to a row, and may be skipped, if its values are finite and ceiling + VANISHING_GAP < top.
 * That holds for any top under a mask of -infinity. Under a large finite one it holds once the row has seen a key. */
const Expr *attention_ceiling(const Kernel *k, AttentionBlock block, const Expr *score_limit);

/* Where `holds`, no comparison of positions hides a key of the block, and `logit`, which has none, may stand for the
 * kernel's. */
typedef struct {
    const Expr *holds, *logit;
} Unmasked;
Unmasked attention_unmasked(const Kernel *k, AttentionBlock block);
