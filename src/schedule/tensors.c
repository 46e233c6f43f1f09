/* A schedule's list of tensors. */
#include "schedule/schedule.h"

#include <inttypes.h>

static const Tensor *add_tensor(Schedule *s, Tensor tensor) {
    Graph *g = s->graph;
    if (tensor.count * dtype_size(tensor.dtype) > g->limits.tensor_bytes)
        job_fail(g->job, SPRAT_LIMIT,
                 "a tensor of %" PRId64 " elements is past the limit of %" PRId64 " bytes (max_tensor_bytes)",
                 tensor.count, g->limits.tensor_bytes);
    tensor.id = s->tensors.count;
    PUSH(g->job, s->tensors, job_copy(g->job, &tensor, sizeof tensor));
    return s->tensors.items[tensor.id];
}

const Tensor *schedule_scratch(Schedule *s, DType t, int64_t count) {
    return add_tensor(s, (Tensor){.kind = TENSOR_SCRATCH, .dtype = t, .count = count});
}

const Tensor *schedule_variable(Schedule *s, Variable v) {
    if (!v.given) return schedule_scratch(s, s->traits->widens_halves ? dtype_widened(v.dtype) : v.dtype, v.count);
    return add_tensor(s, (Tensor){TENSOR_INPUT, v.dtype, v.count, .port = (int)v.given->as.input, .holds_sizes = true});
}

const Tensor *schedule_constant(Schedule *s, const Node *constant) {
    const void **slot = table_slot(s->graph->job, &s->constants, &constant->id, sizeof constant->id);
    if (!*slot)
        *slot = add_tensor(
            s, (Tensor){
                   .kind = TENSOR_CONSTANT, .dtype = constant->dtype, .count = constant->count, .constant = constant});
    return *slot;
}

const Tensor *schedule_port(Schedule *s, TensorKind kind, int port, const Node *node) {
    Tensor tensor = {.kind = kind, .dtype = node->dtype, .count = node->count, .port = port};
    for (int i = 0; i < s->script.states.count; i++) {
        FunctionState state = s->script.states.items[i];
        tensor.is_state |= port == (kind == TENSOR_INPUT ? state.input : state.output);
    }
    return add_tensor(s, tensor);
}

bool may_be_distant(const Schedule *s, const Tensor *t) {
    return (t->kind == TENSOR_INPUT || t->kind == TENSOR_OUTPUT) && !t->holds_sizes && !t->is_state &&
           t->count * dtype_size(t->dtype) <= s->traits->distant_input_bytes;
}
