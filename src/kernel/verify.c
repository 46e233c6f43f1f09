#include "kernel/verify.h"

#include <string.h>

static _Noreturn void report(const Kernel *k, const char *pass, const char *fault) {
    job_fail(k->exprs->job, SPRAT_UNSUPPORTED, "node '%.*s': a fault in sprat: after %s, its kernel is wrong: %s",
             (int)strcspn(k->origins, "\n"), k->origins, pass, fault);
}

static uint64_t variables_of_axes(const Axis *axes, int count) {
    uint64_t variables = 0;
    for (int i = 0; i < count; i++) variables |= axes[i].variable->variables;
    return variables;
}

static bool uses_only(const Expr *e, uint64_t variables) { return !e || !(e->variables & ~variables); }

static bool attention_is_in_scope(const Kernel *k) {
    const Attention *a = k->attention;
    uint64_t row = variables_of_axes((Axis[]){a->group, a->head, a->query}, 3);
    uint64_t key = variables_of_axes((Axis[]){a->group, a->key}, 2);
    uint64_t depth = a->depth.variable->variables, column = a->column.variable->variables;
    return uses_only(a->queries, row | depth) && uses_only(a->keys, key | depth) &&
           uses_only(a->values, key | column) && uses_only(a->logit, row | key | a->score->variables) &&
           uses_only(a->share, row | key | a->weight->variables) && uses_only(k->index, row | column) &&
           uses_only(k->value, row | column | a->sum->variables | a->total->variables | a->top->variables);
}

/* Each part sees its own axes, and what was worked out before it. */
static bool variables_are_in_scope(const Kernel *k) {
    if (k->attention) return attention_is_in_scope(k);
    const Contraction *c = k->product, *scores = k->scores;
    uint64_t row = c ? variables_of_axes((Axis[]){c->g, c->m}, 2) : variables_of_axes(k->outer.items, k->outer.count);
    uint64_t along = c         ? c->k.variable->variables | (scores ? scores->sum->variables : 0)
                     : k->line ? variables_of_axes((Axis[]){k->line->position, k->line->step}, 2)
                               : variables_of_axes(k->inner.items, k->inner.count);
    uint64_t stored = row | (c ? c->n.variable->variables : k->stores_inner || k->line ? along : 0), results = 0;
    bool fine = uses_only(k->wanted, c ? row : 0) && uses_only(k->index, stored);
    for (const Reduction *r = k->reductions.items; r && r < k->reductions.items + k->reductions.count; r++) {
        fine &= uses_only(r->term, row | along | results) && uses_only(r->counts, row | along);
        results |= r->result->variables;
    }
    for (int i = 0; k->line && i < COUNT(k->line->operands); i++) fine &= uses_only(k->line->operands[i], row | along);
    if (!c) return fine && uses_only(k->value, stored | results);
    return fine && uses_only(c->a, row | along | results) && uses_only(k->value, stored | c->sum->variables) &&
           uses_only(c->b, variables_of_axes((Axis[]){c->g, c->k, c->n}, 3));
}

/* Bounds are not tight, so only an access that is always outside is a fault for certain. */
static bool is_always_outside(Buffer buffer, const Expr *index) {
    return buffer.base + index->high < 0 || buffer.base + index->low >= buffer.tensor->count;
}

static const char *fault_in_expression(const Expr *e) {
    if (dtype_is_half(e->dtype)) return "a half is not widened";
    if (e->op == OP_LOAD) {
        if (e->sources[0]->dtype != DT_I32 || e->sources[1]->dtype != DT_BOOL)
            return "a load's index or guard has the wrong type";
        return !expr_is_guarded(e) && is_always_outside(e->buffer, e->sources[0]) ? "a load is outside its tensor"
                                                                                  : NULL;
    }
    bool is_index = e->op == OP_SUM || e->op == OP_QUOTIENT || e->op == OP_MODULO;
    for (int s = 0; s < e->count; s++) {
        DType expected = is_index ? DT_I32 : e->op == OP_SELECT && s == 0 ? DT_BOOL : e->sources[e->count - 1]->dtype;
        if (e->sources[s]->dtype != expected) return "an operand has the wrong type";
    }
    return NULL;
}

void kernel_verify(const Kernel *k, const char *pass) {
    if (k->kind == KERNEL_CUSTOM) return;
    const Tensor *target = k->target.tensor;
    if (target->kind == TENSOR_CONSTANT || (target->kind == TENSOR_INPUT && !k->overwrites))
        report(k, pass, "it writes what it may only read");
    if (!k->wanted && is_always_outside(k->target, k->index)) report(k, pass, "its store is outside its tensor");
    if (k->value && k->value->dtype != dtype_widened(target->dtype))
        report(k, pass, "it stores another type than its tensor's");
    if (k->wanted && !k->product && (k->kind != KERNEL_MAP || k->reductions.count))
        report(k, pass, "it is exact, and more than a plain map");
    if (!variables_are_in_scope(k)) report(k, pass, "it uses a variable outside its loop");
    ExprList all = kernel_expressions(k);
    for (int i = 0; i < all.count; i++) {
        bool may_never_run = k->wanted && all.items[i]->op == OP_LOAD;
        const char *fault = may_never_run ? NULL : fault_in_expression(all.items[i]);
        if (fault) report(k, pass, fault);
    }
}

void kernels_verify(const Schedule *schedule, KernelList kernels, const char *pass) {
    bool *written = NEW(schedule->graph->job, bool, schedule->tensors.count);
    for (int i = 0; i < kernels.count; i++) {
        const Kernel *k = kernels.items[i];
        kernel_verify(k, pass);
        ExprList all = kernel_expressions(k);
        for (int e = 0; e < all.count; e++) {
            const Tensor *read = all.items[e]->op == OP_LOAD ? all.items[e]->buffer.tensor : NULL;
            if (read && read->kind == TENSOR_SCRATCH && !written[read->id])
                report(k, pass, "it reads what nothing has written");
        }
        written[(k->kind == KERNEL_CUSTOM ? k->arguments.items[k->arguments.count - 1] : k->target.tensor)->id] = true;
    }
}
