#include "ops/linear_attention.h"

#include "ops/arithmetic.h"
#include "ops/recurrence.h"
#include "ops/shaping.h"

enum { QUERIES, KEYS, VALUES, DECAY, RATES };

static Bundle attend_once(void *context, Bundle now, Bundle *carried) {
    Graph *g = context;
    const Node *state = carried->of[0], *written = ops_unsqueeze(g, now.of[VALUES], 2);
    if (now.of[DECAY]) state = mul(g, state, node_unary(g, OP_EXP, ops_unsqueeze(g, now.of[DECAY], 3)));
    if (now.of[RATES]) {
        const Node *recalled = node_matmul(g, ops_unsqueeze(g, now.of[KEYS], 2), state);
        written = mul(g, ops_unsqueeze(g, now.of[RATES], 3), sub(g, written, recalled));
    }
    carried->of[0] = state = add(g, state, mul(g, ops_unsqueeze(g, now.of[KEYS], 3), written));
    const Node *read = node_matmul(g, ops_split_axis(g, now.of[QUERIES], 1, state->shape.dims[1]), state);
    return (Bundle){{ops_merge_axes(g, read, 1, 3), state}};
}

/* x, with the batch, positions and heads of the keys. */
static const Node *beside_keys(Graph *g, const Node *x, const Node *keys) {
    return x ? node_expand(g, x, shape_with(keys->shape, 3, x->shape.dims[3])) : NULL;
}

LinearAttentionResult ops_linear_attention(Graph *g, const LinearAttention *layer) {
    const Node *keys = layer->keys;
    require_same_but_axis(g, "linear attention", layer->queries, keys, 2);
    Shape shape = shape_insert(g, shape_remove(keys->shape, 1), 3, layer->values->shape.dims[3]);
    Bundle carried = {{node_expand(g, layer->state ? layer->state : like(g, keys, 0), shape)}};
    Bundle lines = {{layer->queries, keys, beside_keys(g, layer->values, keys), beside_keys(g, layer->decay, keys),
                     beside_keys(g, layer->rates, keys)}};
    Bundle results = ops_recur(g, lines, &carried, attend_once, g);
    return (LinearAttentionResult){results.of[0], carried.of[0], results.of[1]};
}
