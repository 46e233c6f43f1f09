#include "backend/cuda/layers.h"

#include "backend/cuda/wgmma.h"
#include <stdlib.h>
#include <string.h>

enum { MOST_CORNER = 15, LEAST_SLAB = 16 };

static bool pads_only_layers(const Node *pad, const Layers *l, const int64_t *image) {
    if (pad->op != OP_PAD || pad->as.pad.fill.u) return false;
    Shape shape = SHAPE(l->images, l->size, image[1], image[2], l->channels);
    if (!shape_equal(pad->shape, shape)) return false;
    shape.dims[1] = pad->sources[0]->shape.dims[1];
    return shape_equal(pad->sources[0]->shape, shape);
}

/* The operand is a view of [image, position, y, x, tap, channel]. With one tap it lacks that axis, and maybe the
 * first. */
static bool find_layers(const Node *operand, Layers *l) {
    const Node *view = operand->op == OP_VIEW && view_is_reshape(operand) ? operand->sources[0] : operand;
    int rank = view->shape.rank, position = rank > 4;
    if (view->op != OP_VIEW || rank < 4 || rank > 6) return false;
    const int64_t *image = operand->shape.dims, *dims = view->shape.dims, *strides = view->as.view.strides;
    int64_t channels = dims[rank - 1], layer = image[1] * image[2] * channels, images = position ? dims[0] : 1;
    int64_t taps = rank == 6 ? dims[4] : 1, between_taps = rank == 6 ? strides[4] : 0;
    const Node *padded = view->sources[0];
    if (dims[position + 1] != image[1] || dims[position + 2] != image[2] || taps * channels != image[3] ||
        strides[position + 1] != image[2] * channels || strides[position + 2] != channels || strides[rank - 1] != 1 ||
        padded->count % (images * layer) || (images > 1 && strides[0] != padded->count / images) ||
        view->as.view.offset % layer || strides[position] % layer || between_taps % layer ||
        min64(strides[position], between_taps) < 0)
        return false;
    *l = (Layers){padded,
                  padded,
                  images,
                  padded->count / images / layer,
                  channels,
                  view->as.view.offset / layer,
                  dims[position],
                  taps,
                  strides[position] / layer,
                  between_taps / layer};
    if (!pads_only_layers(padded, l, image)) return true;
    l->volume = padded->sources[0];
    l->size = l->volume->shape.dims[1];
    l->pad_before = padded->as.pad.before[1];
    return true;
}

bool has_layers(const Node *operand, Layers *l) { return find_layers(operand, l) && l->taps > 1 && !l->first; }

const Node *volume_under(const Node *operand) {
    Layers l;
    return has_layers(operand, &l) ? l.volume : NULL;
}

static const Node *side_by_side(Graph *g, const Layers *l, const int64_t *image) {
    int64_t row = image[2] * l->channels, layer = image[1] * row;
    const Node *view = node_view(
        g, l->padded, SHAPE(l->images, l->positions, image[1], image[2], l->taps, l->channels),
        (View){0, {l->padded->count / l->images, l->stride * layer, row, l->channels, l->dilation * layer, 1}});
    return node_reshape(g, view, SHAPE(image[0], image[1], image[2], l->taps * l->channels));
}

bool copy_engine_walks_layers(const Node *conv, const Layers *l) {
    const Window *w = &conv->as.window;
    const int64_t *taps = conv->sources[1]->shape.dims + 1;
    int64_t furthest = max64(max64(l->pad_before, (l->taps - 1) * l->dilation), llabs(last_corner(l)));
    for (int i = 0; i < 2; i++)
        furthest = max64(furthest, max64(max64(w->pad_before[i], w->pad_after[i]), (taps[i] - 1) * w->dilation[i]));
    return furthest <= MOST_CORNER && l->stride <= MOST_WINDOW_STRIDE && l->channels % LEAST_SLAB == 0 &&
           conv->sources[1]->shape.dims[0] == 1 && copy_engine_walks(w, taps);
}

/* The convolution whose whole sums a node is, or NULL. */
static const Node *conv_in(const Node *node) {
    Scalar other;
    for (int s = 0; s < 2 && node->op == OP_ADD; s++)
        if (node_is_uniform(node->sources[s], &other) && other.f == 0) return conv_in(node->sources[1 - s]);
    return node->op == OP_CAST && node->sources[0]->op == OP_CONV ? node->sources[0] : NULL;
}

/* Whether two convolutions differ only in their operands' values and channels. */
static bool are_alike(const Node *a, const Node *b) {
    Shape image = a->sources[0]->shape, weights = a->sources[1]->shape;
    image.dims[3] = b->sources[0]->shape.dims[3];
    weights.dims[3] = b->sources[1]->shape.dims[3];
    return shape_equal(image, b->sources[0]->shape) && shape_equal(weights, b->sources[1]->shape) &&
           memcmp(&a->as.window, &b->as.window, sizeof(Window)) == 0 && a->sources[1]->constant &&
           b->sources[1]->constant;
}

/* False unless `next` is one tap, and the one that follows those of `l`. */
static bool add_tap(Layers *l, const Layers *next) {
    if (l->taps == 1) l->dilation = next->first;
    bool follows = !l->first && next->taps == 1 && next->first == l->taps * l->dilation;
    l->taps++;
    return follows && l->padded == next->padded && l->images == next->images && l->channels == next->channels &&
           l->stride == next->stride;
}

/* With few results, the terms' own tiles are needed to fill the device. */
const Node *join_layers(Graph *g, const Node *sum, const Cuda *cuda) {
    if (sum->dtype != DT_F32 || g->varies || sum->count < (int64_t)cuda->gpu.units * BOX * BOX) return sum;
    const Node *a = conv_in(sum->sources[0]), *b = conv_in(sum->sources[1]);
    Layers l, next;
    if (!a || !b || !has_wgmma_for(cuda, a->dtype) || !are_alike(a, b) || !find_layers(a->sources[0], &l) ||
        !find_layers(b->sources[0], &next) || !add_tap(&l, &next) || !copy_engine_walks_layers(a, &l))
        return sum;
    const Node *x = side_by_side(g, &l, a->sources[0]->shape.dims);
    const Node *weights = node_concat(g, (const Node *[]){a->sources[1], b->sources[1]}, 2, 3);
    return node_cast(g, node_conv(g, x, weights, a->as.window), DT_F32);
}
