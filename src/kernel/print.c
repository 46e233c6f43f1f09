#include "kernel/listing.h"

#include "graph/evaluate.h"
#include "kernel/emit.h"
#include "kernel/live.h"
#include <inttypes.h>
#include <string.h>

enum { MOST_SPELLED_BYTES = 256 };

const char *const tensor_kind_names[] = {
    [TENSOR_SCRATCH] = "scratch", [TENSOR_CONSTANT] = "constant", [TENSOR_INPUT] = "input", [TENSOR_OUTPUT] = "output"};

typedef struct {
    const void *values;
    size_t size, offset;
} Block;

typedef struct {
    Graph *graph;
    Text text;
    LIST(Block) blocks;
    size_t size;
    int *numbers; /* by expression id, in this kernel */
} Printer;

static void print_scalar(Printer *p, DType t, Scalar value) {
    if (dtype_is_float(t))
        text_printf(&p->text, " %.*g", t == DT_F64 ? 17 : 9, value.f);
    else if (t == DT_U64)
        text_printf(&p->text, " %" PRIu64, value.u);
    else
        text_printf(&p->text, " %" PRId64, value.i);
}

static void print_values(Printer *p, const Node *constant) {
    Block block = {node_values(p->graph, constant), (size_t)(constant->count * dtype_size(constant->dtype)), p->size};
    if (block.size <= MOST_SPELLED_BYTES) {
        text_append(&p->text, " is");
        for (int64_t i = 0; i < constant->count; i++)
            print_scalar(p, constant->dtype, scalar_load(constant->dtype, block.values, i));
        return;
    }
    int at = 0;
    while (at < p->blocks.count &&
           (p->blocks.items[at].values != block.values || p->blocks.items[at].size != block.size))
        at++;
    if (at == p->blocks.count) {
        PUSH(p->graph->job, p->blocks, block);
        p->size += block.size;
    }
    text_printf(&p->text, " at %zu", p->blocks.items[at].offset);
}

static void print_tensor(Printer *p, const Tensor *t) {
    text_printf(&p->text, "t%d = %s", t->id, tensor_kind_names[t->kind]);
    if (t->kind == TENSOR_INPUT || t->kind == TENSOR_OUTPUT) text_printf(&p->text, " %d", t->port);
    text_printf(&p->text, " %s %" PRId64, value_type(t->dtype), t->count);
    if (t->kind == TENSOR_CONSTANT) print_values(p, t->constant);
    text_append(&p->text, "\n");
}

/* Passes over NULL. */
static void print_names(Printer *p, const Expr *const *list, int count) {
    for (int i = 0; i < count; i++)
        if (list[i]) text_printf(&p->text, " %%%d", p->numbers[list[i]->id]);
}
#define PRINT_NAMES(p, ...) print_names(p, (const Expr *[]){__VA_ARGS__}, COUNT(((const Expr *[]){__VA_ARGS__})))

static void print_buffer(Printer *p, Buffer buffer) {
    text_printf(&p->text, " t%d %" PRId64, buffer.tensor->id, buffer.base);
}

static void print_expression(Printer *p, const Expr *e) {
    text_printf(&p->text, "  %%%d = %s %s", p->numbers[e->id], value_type(e->dtype), op_info[e->op].name);
    if (e->op == OP_CONST) print_scalar(p, e->dtype, e->value);
    if (e->op == OP_VAR && e->low == 0) text_printf(&p->text, " %" PRId64, e->high + 1);
    if (e->op == OP_LOAD) print_buffer(p, e->buffer);
    if (e->op == OP_SUM) text_printf(&p->text, " %" PRId64, e->value.i);
    for (int s = 0; s < e->count; s++) {
        PRINT_NAMES(p, e->sources[s]);
        if (e->scales) text_printf(&p->text, " %" PRId64, e->scales[s]);
    }
    if (e->op == OP_QUOTIENT || e->op == OP_MODULO) text_printf(&p->text, " %" PRId64, e->value.i);
    if (dtype_is_half(e->via)) text_printf(&p->text, " via %s", value_type(e->via));
    text_append(&p->text, "\n");
}

enum { ATTENTION_NAMES = 16 };

/* In the order of the listing. */
static const Expr **names_in_attention(Job *job, const Attention *a) {
    const Expr *names[ATTENTION_NAMES] = {
        a->group.variable, a->head.variable, a->query.variable, a->key.variable, a->depth.variable, a->column.variable,
        a->score,          a->weight,        a->total,          a->sum,          a->queries,        a->keys,
        a->values,         a->logit,         a->share,          a->top};
    return job_copy(job, names, sizeof names);
}

/* The kernel's expressions, and the variables that none of them uses. */
static ExprList everything_in(const Kernel *k) {
    Job *job = k->exprs->job;
    ExprList roots = kernel_expressions(k);
    for (int i = 0; i < k->outer.count; i++) PUSH(job, roots, k->outer.items[i].variable);
    for (int i = 0; i < k->inner.count; i++) PUSH(job, roots, k->inner.items[i].variable);
    for (int i = 0; i < k->reductions.count; i++) PUSH(job, roots, k->reductions.items[i].result);
    const Contraction *contractions[] = {k->product, k->scores};
    for (int i = 0; i < COUNT(contractions) && contractions[i]; i++) {
        const Contraction *c = contractions[i];
        const Expr *variables[] = {c->g.variable, c->m.variable, c->n.variable, c->k.variable, c->sum};
        for (int v = 0; v < COUNT(variables); v++) PUSH(job, roots, variables[v]);
    }
    const Expr **names = k->attention ? names_in_attention(job, k->attention) : NULL;
    for (int i = 0; names && i < ATTENTION_NAMES; i++) PUSH(job, roots, names[i]);
    if (k->line) PUSH(job, roots, k->line->position.variable);
    if (k->line) PUSH(job, roots, k->line->step.variable);
    return expr_reach(k->exprs, roots.items, roots.count);
}

static void print_axes(Printer *p, const char *role, AxisList axes) {
    if (!axes.count) return;
    text_printf(&p->text, "  %s", role);
    for (int i = 0; i < axes.count; i++) PRINT_NAMES(p, axes.items[i].variable);
    text_append(&p->text, "\n");
}

static void print_contraction(Printer *p, const char *role, const Contraction *c) {
    if (!c) return;
    text_printf(&p->text, "  %s %s", role, value_type(c->dtype));
    PRINT_NAMES(p, c->g.variable, c->m.variable, c->n.variable, c->k.variable, c->sum, c->a, c->b);
    text_printf(&p->text, " image %" PRId64 " %" PRId64 " %" PRId64, c->height, c->width, c->channels);
    for (int i = 0; i < 2; i++)
        text_printf(&p->text, " window %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64, c->taps[i],
                    c->window.stride[i], c->window.dilation[i], c->window.pad_before[i], c->window.pad_after[i]);
    if (c->weights) {
        text_append(&p->text, " weights");
        print_values(p, c->weights);
    }
    text_append(&p->text, "\n");
}

static void print_attention(Printer *p, const Attention *a) {
    if (!a) return;
    text_printf(&p->text, "  attention %s", value_type(a->dtype));
    print_names(p, names_in_attention(p->graph->job, a), ATTENTION_NAMES);
    text_append(&p->text, "\n");
}

static void print_line(Printer *p, const Line *line) {
    if (!line) return;
    text_printf(&p->text, "  line %s", op_info[line->op].name);
    if (line->op == OP_SCAN || line->op == OP_SCATTER) text_printf(&p->text, " %s", op_info[line->combine].name);
    if (line->descending) text_append(&p->text, " descending");
    PRINT_NAMES(p, line->position.variable, line->step.variable);
    print_names(p, line->operands, COUNT(line->operands));
    text_append(&p->text, "\n");
}

static void print_live(Printer *p, const char *role, const Axis *axes, int count) {
    if (!axes_vary((AxisList){(Axis *)axes, count})) return;
    text_printf(&p->text, "  live %s", role);
    for (int i = 0; i < count; i++) {
        PRINT_NAMES(p, axes[i].live);
        text_printf(&p->text, " %s%" PRId64, axes[i].live ? "of " : "", axes[i].extent);
    }
    text_append(&p->text, "\n");
}

static void print_what_varies(Printer *p, const Kernel *k) {
    print_live(p, "outer", k->outer.items, k->outer.count);
    print_live(p, "inner", k->inner.items, k->inner.count);
    if (k->line) print_live(p, "line", (Axis[]){k->line->position, k->line->step}, 2);
    if (k->product) {
        print_live(p, "g", k->product->groups.items, k->product->groups.count);
        print_live(p, "m", k->product->rows.items, k->product->rows.count);
        print_live(p, "n", &k->product->n, 1);
        print_live(p, "k", &k->product->k, 1);
    }
    if (k->attention)
        print_live(p, "attention", (Axis[]){k->attention->group, k->attention->query, k->attention->key}, 3);
    if (!k->wanted) return;
    text_append(&p->text, "  wanted");
    PRINT_NAMES(p, k->wanted);
    text_append(&p->text, "\n");
}

static void print_kernel(Printer *p, const Kernel *k) {
    if (k->kind == KERNEL_CUSTOM) {
        text_append(&p->text, "\ncustom");
        for (int i = 0; i < k->arguments.count; i++) text_printf(&p->text, " t%d", k->arguments.items[i]->id);
        text_printf(&p->text, " # %s\n", k->anchor->origin);
        return;
    }
    text_printf(&p->text, "\nkernel # %s\n", kernel_summary(k));
    for (const char *origin = k->origins; *origin;) {
        int length = (int)strcspn(origin, "\n");
        if (length) text_printf(&p->text, "  from %.*s\n", length, origin);
        origin += length + (origin[length] != 0);
    }
    ExprList all = everything_in(k);
    p->numbers = NEW(p->graph->job, int, k->exprs->count);
    for (int i = 0; i < all.count; i++) p->numbers[all.items[i]->id] = i;
    for (int i = 0; i < all.count; i++) print_expression(p, all.items[i]);
    print_axes(p, "outer", k->outer);
    print_axes(p, "inner", k->inner);
    for (int i = 0; i < k->reductions.count; i++) {
        text_printf(&p->text, "  reduce %s", op_info[k->reductions.items[i].combine].name);
        PRINT_NAMES(p, k->reductions.items[i].result, k->reductions.items[i].term, k->reductions.items[i].counts);
        text_append(&p->text, "\n");
    }
    print_contraction(p, "product", k->product);
    print_contraction(p, "scores", k->scores);
    print_attention(p, k->attention);
    print_line(p, k->line);
    print_what_varies(p, k);
    text_append(&p->text, "  store");
    print_buffer(p, k->target);
    PRINT_NAMES(p, k->index, k->value);
    text_append(&p->text, k->stores_inner ? " inner\n" : "\n");
}

/* Prints the script's control statements from *next on, up to this one. */
static void print_control(Printer *p, const Script *script, int *next, int end) {
    static const char *const words[] = {[OPEN_IF] = "if",
                                        [OPEN_UNLESS] = "unless",
                                        [OPEN_WHILE] = "while",
                                        [OPEN_REPEAT] = "repeat",
                                        [OPEN_WHEN] = "repeat"};
    for (; *next < end; ++*next) {
        const Statement *s = &script->statements.items[*next];
        if (statement_opens(s)) text_printf(&p->text, "\n%s %d\n", words[s->kind], s->index);
        if (s->kind == CLOSE) text_append(&p->text, "\nend\n");
    }
}

Listing listing_print(const Schedule *schedule, KernelList kernels, const char *target) {
    Printer p = {.graph = schedule->graph, .text.job = schedule->graph->job};
    text_printf(&p.text, "target %s\n", target);
    for (int i = 0; i < schedule->tensors.count; i++) print_tensor(&p, schedule->tensors.items[i]);
    int statement = 0;
    for (int i = 0; i < kernels.count; i++) {
        if (schedule->groups.count)
            print_control(&p, &schedule->script, &statement, schedule->groups.items[i]->statement);
        print_kernel(&p, kernels.items[i]);
    }
    print_control(&p, &schedule->script, &statement, schedule->script.statements.count);
    char *data = job_alloc(p.graph->job, p.size, 1);
    for (int i = 0; i < p.blocks.count; i++)
        memcpy(data + p.blocks.items[i].offset, p.blocks.items[i].values, p.blocks.items[i].size);
    return (Listing){text_string(&p.text), data, p.size};
}
