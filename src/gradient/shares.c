/* Adding up a node's cotangent. Slices of it, such as the gates of a recurrent layer or its steps in time, each give
 * back a share that is mostly zeros. Those are put side by side, which takes one pass however many there are. */
#include "gradient/rules.h"

#include <stdlib.h>

typedef struct {
    const Node *pad;
    int axis;
} Piece;

/* A pad of zeros on one axis. Otherwise the axis is -1. */
static Piece as_piece(const Node *share) {
    const Node *pad = share->op == OP_VIEW && view_is_reshape(share) ? share->sources[0] : share;
    if (pad->op != OP_PAD || pad->as.pad.fill.u || shape_varies(pad->shape)) return (Piece){pad, -1};
    int axis = -1, padded = 0;
    for (int i = 0; i < pad->shape.rank; i++)
        if (pad->shape.dims[i] != pad->sources[0]->shape.dims[i]) axis = i, padded++;
    return (Piece){pad, padded == 1 ? axis : -1};
}

static int64_t start_of(const Piece *piece) { return piece->pad->as.pad.before[piece->axis]; }

static int by_start(const void *a, const void *b) {
    const Piece *first = a, *second = b;
    int64_t apart = start_of(first) - start_of(second);
    return apart ? (apart > 0) - (apart < 0) : first->pad->id - second->pad->id;
}

static const Node *side_by_side(Graph *g, Piece *pieces, int count) {
    qsort(pieces, (size_t)count, sizeof *pieces, by_start);
    const int axis = pieces[0].axis;
    const Node *whole = pieces[0].pad, *overlapping = NULL;
    NodeList parts = {0};
    int64_t end = 0;
    for (int i = 0; i < count; i++) {
        const Node *part = pieces[i].pad->sources[0];
        if (start_of(&pieces[i]) < end) {
            overlapping = accumulate(g, overlapping, pieces[i].pad);
            continue;
        }
        PUSH(g->job, parts, ops_pad_axis(g, part, axis, start_of(&pieces[i]) - end, 0, NULL));
        end = start_of(&pieces[i]) + part->shape.dims[axis];
    }
    const Node *joined = node_concat(g, parts.items, parts.count, axis);
    return accumulate(g, ops_pad_axis(g, joined, axis, 0, whole->shape.dims[axis] - end, NULL), overlapping);
}

const Node *sum_of_shares(Graph *g, NodeList shares) {
    if (shares.count == 1) return shares.items[0];
    LIST(Piece) pieces = {0};
    const Node *sum = NULL;
    for (int i = 0; i < shares.count; i++) {
        Piece piece = as_piece(shares.items[i]), first = pieces.count ? pieces.items[0] : piece;
        if (piece.axis >= 0 && piece.axis == first.axis && shape_equal(piece.pad->shape, first.pad->shape))
            PUSH(g->job, pieces, piece);
        else
            sum = accumulate(g, sum, shares.items[i]);
    }
    if (!pieces.count) return sum;
    return accumulate(g, sum, node_reshape(g, side_by_side(g, pieces.items, pieces.count), shares.items[0]->shape));
}
