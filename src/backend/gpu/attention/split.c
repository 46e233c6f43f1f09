/* Decoding has few queries, so blocks share out the keys too. Each leaves its sums, top and total in scratch memory. */
#include "backend/gpu/attention/attention.h"

enum { MOST_SPLITS = 32, LEAST_SPLIT_KEYS = 128, BLOCKS_ON_A_UNIT = 2 };

KeySpan keys_of_split(const Kernel *k, const Expr *split, int64_t unit) {
    Exprs *x = k->exprs;
    const Expr *keys = live_count(x, k->attention->key);
    const Expr *units = index_ceil_div(x, keys, unit * k->attention->split.extent);
    const Expr *first = index_mul(x, index_mul(x, split, units), index_const(x, unit));
    return (KeySpan){first, expr_binary(x, OP_MIN, index_scale_add(x, units, unit, first), keys)};
}

static Kernel *copy_of(Job *job, const Kernel *given) {
    Kernel *k = job_copy(job, given, sizeof *k);
    k->attention = job_copy(job, k->attention, sizeof *k->attention);
    return k;
}

static Kernel *with_splits(Program *p, const Kernel *whole, Axis query, int64_t splits) {
    Exprs *x = whole->exprs;
    Kernel *k = copy_of(p->job, whole);
    Attention *a = k->attention;
    int64_t pitch = round_up(a->column.extent + 2, 8), count = pitch;
    a->query = query;
    a->split = (Axis){index_variable(x, splits), splits};
    const Expr *row = index_const(x, 0);
    const Axis axes[] = {a->group, a->head, a->query, a->split};
    for (int i = 0; i < COUNT(axes); i++) {
        row = index_scale_add(x, row, axes[i].extent, axes[i].variable);
        count *= axes[i].extent;
    }
    k->target = (Buffer){schedule_scratch(p->schedule, DT_F32, count)};
    k->index = index_scale_add(x, row, pitch, a->column.variable);
    k->value = a->sum;
    k->overwrites = false;
    k->manner = "split";
    a->top_index = index_scale_add(x, row, pitch, index_const(x, a->column.extent));
    return k;
}

static const Expr *load_of_split(const Kernel *k, const Expr *index, int64_t split) {
    Exprs *x = k->exprs;
    return expr_load(x, k->target, expr_replace(x, index, k->attention->split.variable, index_const(x, split)), NULL);
}

static Kernel *joining(Program *p, const Kernel *whole, const Kernel *split) {
    Exprs *x = whole->exprs;
    const Attention *a = split->attention;
    const Expr *top = load_of_split(split, a->top_index, 0), *sum = NULL, *total = NULL;
    for (int64_t i = 1; i < a->split.extent; i++)
        top = expr_binary(x, OP_MAX, top, load_of_split(split, a->top_index, i));
    for (int64_t i = 0; i < a->split.extent; i++) {
        const Expr *scale = expr_unary(x, OP_EXP, expr_binary(x, OP_SUB, load_of_split(split, a->top_index, i), top));
        const Expr *own_sum = expr_binary(x, OP_MUL, load_of_split(split, split->index, i), scale);
        const Expr *own_total =
            expr_binary(x, OP_MUL, load_of_split(split, index_offset(x, a->top_index, 1), i), scale);
        sum = sum ? expr_binary(x, OP_ADD, sum, own_sum) : own_sum;
        total = total ? expr_binary(x, OP_ADD, total, own_total) : own_total;
    }
    Kernel *k = job_copy(p->job, whole, sizeof *k);
    k->kind = KERNEL_MAP;
    k->attention = NULL;
    k->manner = "joining";
    Substitution s = {.exprs = x};
    substitution_set(&s, a->sum, sum);
    substitution_set(&s, a->total, total);
    substitution_set(&s, a->top, top);
    k->value = substitute(&s, k->value);
    const Axis axes[] = {a->group, a->head, a->query, a->column};
    for (int i = 0; i < COUNT(axes); i++)
        if (axes[i].extent > 1) PUSH(p->job, k->outer, axes[i]);
    return k;
}

SplitAttention split_keys(Program *p, const Kernel *k, int64_t splits) {
    Kernel *split = with_splits(p, k, k->attention->query, splits);
    return (SplitAttention){split, joining(p, k, split)};
}

static void add_split(Program *p, KernelList *kernels, Kernel *k, const Gpu *gpu) {
    Exprs *x = k->exprs;
    const Attention *a = k->attention;
    Axis query = a->query;
    int64_t blocks = (a->group.live ? 1 : a->group.extent) *
                     ceil_div(a->head.extent * (query.live ? 1 : query.extent), row_tiles(a).height);
    int64_t splits =
        min64((int64_t)BLOCKS_ON_A_UNIT * gpu->units / blocks, min64(a->key.extent / LEAST_SPLIT_KEYS, MOST_SPLITS));
    bool has_many = query.extent > FEW_QUERIES, has_few = live_count(x, query)->low <= FEW_QUERIES;
    if (splits < 2 || !has_few) {
        PUSH(p->job, *kernels, k);
        return;
    }
    const Expr *are_few = index_below(x, live_count(x, query), FEW_QUERIES + 1), *none = index_const(x, 0);
    if (has_many) {
        Kernel *many = copy_of(p->job, k);
        many->attention->query.live = expr_select(x, are_few, none, query.live);
        PUSH(p->job, *kernels, many);
        query =
            (Axis){query.variable, FEW_QUERIES, expr_select(x, are_few, index_min(x, query.live, FEW_QUERIES), none)};
    }
    Kernel *split = with_splits(p, k, query, splits), *join = joining(p, k, split);
    if (has_many) { /* it must come after whatever the other wrote in its dead rows, and leave live ones alone */
        join->overwrites = true;
        join->wanted = are_few;
    }
    PUSH(p->job, *kernels, split);
    PUSH(p->job, *kernels, join);
}

KernelList split_attention(Program *p, KernelList kernels, const Gpu *gpu) {
    KernelList result = {0};
    for (int i = 0; i < kernels.count; i++) {
        if (kernels.items[i]->attention)
            add_split(p, &result, kernels.items[i], gpu);
        else
            PUSH(p->job, result, kernels.items[i]);
    }
    return result;
}
