/* Fourier transforms, windows and filter banks. */
#include "ops/signal.h"
#include "onnx/call.h"

static const Node *fourier(Call *c) {
    const Node *x = input_from_rank(c, 0, 2);
    int axis = axis_within(c, c->opset < 20 ? attr_int(c, "axis", 1) : known_int(c, 2, -2), x->shape.rank);
    bool inverse = attr_int(c, "inverse", 0), one_sided = attr_int(c, "onesided", 0);
    Size size = x->shape.dims[axis], whole = inverse && one_sided ? size_mul(c->g, size_sub(c->g, size, 1), 2) : size;
    return ops_fourier(c->g, x, axis, known_int(c, 1, whole), inverse, one_sided);
}

static const Node *short_time_fourier(Call *c) {
    Graph *g = c->g;
    const Node *x = input_from_rank(c, 0, 2), *window = widen(g, input_or_null(c, 2));
    int64_t length = known_int(c, 3, window ? window->count : x->shape.dims[1]);
    const Node *frames =
        ops_frames(g, widen(g, x->shape.rank == 2 ? ops_unsqueeze(g, x, 2) : x), length, known_int(c, 1, 0));
    if (window) frames = mul(g, frames, node_reshape(g, window, SHAPE(length, 1)));
    return node_cast(g, ops_fourier(g, frames, 2, length, false, attr_int(c, "onesided", 1)), x->dtype);
}

static const Node *as_requested(const Call *c, const Node *x) {
    return node_cast(c->g, x, dtype_holding(attr_type(c, "output_datatype", SPRAT_FLOAT32)));
}

enum { BLACKMAN, HAMMING, HANN };

static const Node *window(Call *c) {
    static const double first_terms[][3] = {
        [BLACKMAN] = {0.42, 0.5, 0.08}, [HAMMING] = {25.0 / 46, 21.0 / 46}, [HANN] = {0.5, 0.5}};
    const double *terms = first_terms[c->op->variant];
    const double given[3] = {attr_float(c, "alpha", 0.54F), attr_float(c, "beta", 0.46F)};
    if (c->op->variant == HAMMING && c->opset >= 29) terms = given;
    Size size = size_in_room(c->g, size_max(c->g, input_size(c, 0, -1), -1));
    return as_requested(c, ops_cosine_window(c->g, size, size_sub(c->g, size, !attr_int(c, "periodic", 1)), terms));
}

static const Node *mel_filters(Call *c) {
    require_input(c, 4);
    return as_requested(c, ops_mel_filters(c->g, known_int(c, 0, -1), known_int(c, 1, -1), known_float(c, 2, 0),
                                           known_float(c, 3, 0), known_float(c, 4, 0)));
}

const Operator onnx_signal_operators[] = {
    {"BlackmanWindow", window, .variant = BLACKMAN, .attributes = "output_datatype periodic"},
    {"DFT", .handler = fourier, .attributes = "axis inverse onesided"},
    {"HammingWindow", window, .variant = HAMMING, .attributes = "alpha beta output_datatype periodic"},
    {"HannWindow", window, .variant = HANN, .attributes = "output_datatype periodic"},
    {"MelWeightMatrix", .handler = mel_filters, .attributes = "output_datatype"},
    {"STFT", .handler = short_time_fourier, .attributes = "onesided"},
    {0},
};
