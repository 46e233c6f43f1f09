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
    return add_tensor(s, (Tensor){.kind = kind, .dtype = node->dtype, .count = node->count, .port = port});
}
