/* Recurrent layers, from PyTorch's layout to that of ops/recurrent.h. */
#include "ops/recurrent.h"

#include "ops/shaping.h"
#include "tensor/dict.h"

typedef struct {
    Cell cell;
    int gates, order[4]; /* where PyTorch has each of ONNX's gates */
    ActivationKind first;
} CellKind;

static const CellKind kinds[] = {
    [SPRAT_RNN_TANH] = {CELL_PLAIN, 1, {0}, ACTIVATION_TANH},
    [SPRAT_RNN_RELU] = {CELL_PLAIN, 1, {0}, ACTIVATION_RELU},
    [SPRAT_GRU] = {CELL_GRU, 3, {1, 0, 2}, ACTIVATION_SIGMOID},
    [SPRAT_LSTM] = {CELL_LSTM, 4, {0, 3, 1, 2}, ACTIVATION_SIGMOID},
};

static const Node *reordered(Graph *g, const CellKind *kind, const sprat_value *parameter, int rank, DType t) {
    const Node *x = node_cast(g, floats_of(g, parameter), t), *gates[4];
    REQUIRE(g, x->shape.rank == rank, "a parameter of shape %s must have %d axes", shape_text(x->shape).text, rank);
    for (int i = 0; i < kind->gates; i++) gates[i] = ops_chunk(g, x, 1, kind->order[i], kind->gates);
    return node_concat(g, gates, kind->gates, 1);
}

sprat_dict *sprat_recurrent(sprat_cell cell, sprat_value *x, sprat_value *input_weight, sprat_value *state_weight,
                            sprat_value *input_bias, sprat_value *state_bias, sprat_value *hidden,
                            sprat_value *memory) {
    ENTER(GRAPH_OF(x, input_weight, state_weight));
    REQUIRE(g, (unsigned)cell < COUNT(kinds), "%d is no kind of cell", (int)cell);
    REQUIRE(g, !input_bias == !state_bias, "give both biases or neither");
    const CellKind *kind = &kinds[cell];
    const Node *in = floats_of(g, x);
    const DType t = in->dtype;
    Recurrent layer = {.cell = kind->cell,
                       .reset_after_product = true,
                       .input_weights = reordered(g, kind, input_weight, 3, t),
                       .state_weights = reordered(g, kind, state_weight, 3, t),
                       .hidden = hidden ? node_cast_value(g, hidden, t) : NULL,
                       .memory = memory ? node_cast_value(g, memory, t) : NULL};
    layer.direction = layer.input_weights->shape.dims[0] == 2 ? RUN_BOTH_WAYS : RUN_FORWARD;
    if (input_bias)
        layer.biases = CONCAT(g, 1, reordered(g, kind, input_bias, 2, t), reordered(g, kind, state_bias, 2, t));
    for (int direction = 0; direction < 2; direction++)
        for (int i = 0; i < 3; i++) layer.activations[direction][i].kind = i ? ACTIVATION_TANH : kind->first;

    RecurrentResult result = ops_recurrent(g, in, &layer);
    sprat_dict *dict = dict_create(g, "the layer");
    dict_add(dict, (DictEntry){.name = "output",
                               .value = value_wrap(g, ops_merge_axes(g, ops_move_axis(g, result.steps, 1, 2), 2, 4))});
    dict_add(dict, (DictEntry){.name = "hidden", .value = value_wrap(g, result.hidden)});
    if (cell == SPRAT_LSTM) dict_add(dict, (DictEntry){.name = "memory", .value = value_wrap(g, result.memory)});
    return dict;
}
