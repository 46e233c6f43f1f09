/* RNN, GRU and LSTM. */
#include "ops/recurrent.h"
#include "onnx/operators/shared.h"
#include "ops/quantise.h"

static void read_activations(const Call *c, Recurrent *layer) {
    static const char *const defaults[][3] = {
        [CELL_PLAIN] = {"Tanh"}, [CELL_GRU] = {"Sigmoid", "Tanh"}, [CELL_LSTM] = {"Sigmoid", "Tanh", "Tanh"}};
    int each = layer->cell == CELL_LSTM ? 3 : layer->cell == CELL_GRU ? 2 : 1;
    int count = layer->direction == RUN_BOTH_WAYS ? 2 * each : each;
    Names names = attr_strings(c, "activations");
    REQUIRE(c->g, !names.count || names.count >= count, "it names %d activations, but needs %d", names.count, count);
    /* Only the activations that have a parameter use one up. */
    Floats alphas = attr_floats(c, "activation_alpha"), betas = attr_floats(c, "activation_beta");
    for (int i = 0, alpha = 0, beta = 0, parameters; i < count; i++) {
        Activation *a = &layer->activations[i / each][i % each];
        *a = activation_named(c, names.count ? names.items[i] : defaults[layer->cell][i % each], &parameters);
        if (parameters > 0 && alpha < alphas.count) a->alpha = alphas.items[alpha++];
        if (parameters > 1 && beta < betas.count) a->beta = betas.items[beta++];
    }
}

static const Node *swap_if_batch_first(const Call *c, const Node *x) {
    return x && attr_int(c, "layout", 0) ? ops_move_axis(c->g, x, 0, 1) : x;
}

static const Node *recurrent(Call *c) {
    const Node *x = swap_if_batch_first(c, input_of_rank(c, 0, 3));
    require_trips(c, x->shape.dims[0]);
    Recurrent layer = {.cell = (Cell)c->op->variant,
                       .direction = (Direction)attr_choice(c, "direction", "forward|reverse|bidirectional", 0),
                       .clip = attr_float(c, "clip", 0),
                       .reset_after_product = attr_int(c, "linear_before_reset", 0),
                       .couples_forget_gate = attr_int(c, "input_forget", 0),
                       .input_weights = input_node(c, 1),
                       .state_weights = input_of_rank(c, 2, 3),
                       .biases = input_or_null(c, 3),
                       .lengths = input_or_null(c, 4),
                       .hidden = swap_if_batch_first(c, input_or_null(c, 5)),
                       .memory = swap_if_batch_first(c, input_or_null(c, 6)),
                       .peepholes = input_or_null(c, 7)};
    read_activations(c, &layer);
    RecurrentResult r = ops_recurrent(c->g, x, &layer);
    set_output(c, 1, swap_if_batch_first(c, r.hidden));
    set_output(c, 2, swap_if_batch_first(c, r.memory));
    return attr_int(c, "layout", 0) ? ops_move_axis(c->g, r.steps, 2, 0) : r.steps;
}

/* The weights are transposed, with scales and zero points for each direction or each column. */
static const Node *lstm_of_quantised_weights(Call *c) {
    enum { FIRST_SCALE = 8 };
    Graph *g = c->g;
    for (int i = 0; i < 2; i++) {
        const Node *weights = ops_transpose(g, input_of_rank(c, 1 + i, 3)), *parameters[2];
        for (int p = 0; p < 2; p++) {
            const Node *flat = ops_flatten(g, input_node(c, FIRST_SCALE + 2 * i + p));
            parameters[p] = ops_unsqueeze(g, ops_split_axis(g, flat, 0, weights->shape.dims[0]), 2);
        }
        c->inputs.items[1 + i] = value_of(c->im, ops_dequantise(g, weights, parameters[0], parameters[1], SPRAT_INT8));
    }
    return recurrent(c);
}

const Operator onnx_recurrent_operators[] = {
    {"GRU", recurrent, .variant = CELL_GRU,
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size layout "
                   "linear_before_reset output_sequence"},
    {"LSTM", recurrent, .variant = CELL_LSTM,
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size input_forget layout "
                   "output_sequence"},
    {"RNN", recurrent, .variant = CELL_PLAIN,
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence"},
    {"com.microsoft.DynamicQuantizeLSTM", lstm_of_quantised_weights, CELL_LSTM,
     .note = "Only the weights are quantised: inputs and states stay float32.",
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {0},
};
