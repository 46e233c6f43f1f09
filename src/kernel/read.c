/* Reads kernels from text. It checks forms and types, but not that an index stays inside its tensor: a listing is a
 * program, and is trusted as source code is. */
#include "kernel/listing.h"

#include "base/text.h"
#include "graph/intern.h"
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PORTS = 1 << 16, MOST_WINDOW = 1 << 24 };

typedef struct {
    Job *job;
    Schedule *schedule;
    const Listing *listing;
    const char *at;
    int line;
    const char *target; /* that the listing names */
    Table tensors, names;
    KernelList kernels;
    Kernel *k; /* until its store */
} Reader;

static _Noreturn void expected(const Reader *r, const char *what) {
    job_fail(r->job, SPRAT_INVALID, "line %d: expected %s", r->line, what);
}
#define EXPECT(r, condition, what) ((condition) ? (void)0 : expected(r, what))

/* ---- Words ---- */

/* The first character of the next word; 0 at the end of the line. */
static char peek(Reader *r) {
    r->at += strspn(r->at, " \t\r");
    return (char)(*r->at == '\n' || *r->at == '#' ? 0 : *r->at);
}

static const char *read_until(Reader *r, const char *stops) {
    size_t length = strcspn(r->at, stops);
    r->at += length;
    return memcpy(job_alloc(r->job, length + 1, 1), r->at - length, length);
}

static const char *word(Reader *r) { return peek(r) ? read_until(r, " \t\r\n") : ""; }

static bool accept(Reader *r, const char *wanted) {
    const char *start = r->at;
    if (!strcmp(word(r), wanted)) return true;
    r->at = start;
    return false;
}

static Scalar scalar(Reader *r, DType t) {
    const char *text = word(r);
    char *end;
    Scalar value;
    errno = 0;
    if (dtype_is_float(t))
        value.f = strtod(text, &end);
    else
        value.u = t == DT_U64 ? strtoull(text, &end, 10) : (uint64_t)strtoll(text, &end, 10);
    EXPECT(r, *text && !*end && (dtype_is_float(t) || (!errno && scalar_narrow(t, value).u == value.u)),
           "a number of its type");
    return scalar_narrow(t, value);
}

static int64_t number(Reader *r, int64_t least, int64_t most) {
    int64_t value = scalar(r, DT_I64).i;
    EXPECT(r, value >= least && value <= most, "a number in range");
    return value;
}

static DType type(Reader *r) {
    for (DType t = 0; t < DT_COUNT; t++)
        if (accept(r, dtype_info[t].short_name)) return t;
    expected(r, "a type");
}

static Op operation(Reader *r) {
    const char *name = word(r);
    Op op = 0;
    while (op < OP_COUNT && strcmp(op_info[op].name, name) != 0) op++;
    EXPECT(r, op < OP_COUNT, "an operation");
    return op;
}

static const void *look_up(Reader *r, const Table *table) {
    const char *name = word(r);
    const void *found = table_get(table, name, strlen(name));
    EXPECT(r, found, job_format(r->job, "a name that is defined, not '%.40s'", name));
    return found;
}

/* Reads "NAME =". */
static const void **define(Reader *r, Table *table) {
    const char *name = word(r);
    const void **slot = table_slot(r->job, table, name, strlen(name));
    EXPECT(r, !*slot && accept(r, "="), "a new name and '='");
    return slot;
}

/* ---- Tensors ---- */

static const Node *values(Reader *r, DType t, Shape shape) {
    require_shape(r->schedule->graph, shape);
    int64_t count = shape_count(shape), size = count * dtype_size(t);
    if (accept(r, "at"))
        return node_const(r->schedule->graph, t, shape,
                          (const char *)r->listing->data + number(r, 0, (int64_t)r->listing->size - size));
    EXPECT(r, accept(r, "is") && count <= (int64_t)strcspn(r->at, "\n"), "'at' and an offset, or 'is' and the values");
    void *spelled = job_alloc(r->job, (size_t)size, 1);
    for (int64_t i = 0; i < count; i++) scalar_store(t, spelled, i, scalar(r, t));
    return node_const(r->schedule->graph, t, shape, spelled);
}

static void read_tensor(Reader *r) {
    const void **slot = define(r, &r->tensors);
    Tensor *t = NEW(r->job, Tensor, 1);
    while (t->kind <= TENSOR_OUTPUT && !accept(r, tensor_kind_names[t->kind])) t->kind++;
    EXPECT(r, t->kind <= TENSOR_OUTPUT, "input, output, scratch or constant");
    if (t->kind == TENSOR_INPUT || t->kind == TENSOR_OUTPUT) t->port = (int)number(r, 0, MOST_PORTS);
    t->dtype = type(r);
    t->count = number(r, 0, INT32_MAX);
    if (t->kind == TENSOR_CONSTANT) t->constant = values(r, t->dtype, SHAPE(t->count));
    t->id = r->schedule->tensors.count;
    PUSH(r->job, r->schedule->tensors, t);
    *slot = t;
}

/* ---- Expressions ---- */

static const Expr *name(Reader *r) { return look_up(r, &r->names); }

static const Expr *name_of_type(Reader *r, DType t) {
    const Expr *e = name(r);
    EXPECT(r, e->dtype == t, job_format(r->job, "a value of type %s", dtype_info[t].short_name));
    return e;
}

/* Reads "TENSOR BASE INDEX". The part of the base that this target cannot put in a pointer moves to the index. */
static const Expr *place(Reader *r, Buffer *buffer) {
    const Tensor *tensor = look_up(r, &r->tensors);
    int64_t base = number(r, 0, tensor->count - 1);
    int64_t rest = base % max64(r->schedule->traits->argument_alignment / dtype_size(tensor->dtype), 1);
    *buffer = (Buffer){tensor, base - rest};
    const Expr *index = name_of_type(r, DT_I32);
    return rest ? index_offset(r->k->exprs, index, rest) : index;
}

static const Expr *read_sum(Reader *r) {
    ExprList terms = {0};
    LIST(int64_t) scales = {0};
    int64_t offset = number(r, INT32_MIN, INT32_MAX);
    for (double bound = 0; peek(r);) {
        const Expr *term = name_of_type(r, DT_I32);
        int64_t scale = number(r, -INT32_MAX, INT32_MAX);
        bound += (double)llabs(scale) * (double)max64(llabs(term->low), llabs(term->high));
        EXPECT(r, bound < 0x1p34, "a sum that cannot overflow");
        PUSH(r->job, terms, term);
        PUSH(r->job, scales, scale);
    }
    return index_sum(r->k->exprs, terms.items, scales.items, terms.count, offset);
}

static const Expr *read_elementwise(Reader *r, Op op, DType t) {
    Exprs *x = r->k->exprs;
    EXPECT(r, op_is_elementwise(op), "an operation of kernels");
    const Expr *condition = op == OP_SELECT ? name_of_type(r, DT_BOOL) : NULL, *a = name(r);
    int kind = a->dtype == DT_BOOL ? ON_BOOL : dtype_is_float(a->dtype) ? ON_FLOAT : ON_INT;
    EXPECT(r, op_info[op].accepts & kind, "an operand of a type that the operation takes");
    if (condition) return expr_select(x, condition, a, name_of_type(r, a->dtype));
    if (op_info[op].arity == 2) return expr_binary(x, op, a, name_of_type(r, a->dtype));
    if (op != OP_CAST && op != OP_BITCAST) return expr_unary(x, op, a);
    DType via = accept(r, "via") ? type(r) : t;
    EXPECT(r, via == t || (dtype_is_half(via) && (t == DT_F32 || op == OP_BITCAST)),
           "a half after 'via', and f32 as the type");
    return expr_convert(x, op, a, t, via);
}

static const Expr *read_operation(Reader *r, DType t) {
    Exprs *x = r->k->exprs;
    Op op = operation(r);
    if (op == OP_CONST) return expr_const(x, t, scalar(r, t));
    if (op == OP_VAR) return peek(r) ? index_variable(x, number(r, 1, INT32_MAX)) : expr_variable(x, t);
    if (op == OP_SUM) return read_sum(r);
    if (op == OP_LOAD) {
        Buffer buffer;
        const Expr *index = place(r, &buffer);
        return expr_load(x, buffer, index, peek(r) ? name_of_type(r, DT_BOOL) : NULL);
    }
    if (op == OP_ROUNDED_MUL) {
        EXPECT(r, dtype_is_float(t), "a product of floats");
        const Expr *a = name_of_type(r, t);
        return expr_binary(x, op, a, name_of_type(r, t));
    }
    if (op != OP_QUOTIENT && op != OP_MODULO) return read_elementwise(r, op, t);
    const Expr *dividend = name_of_type(r, DT_I32);
    return (op == OP_QUOTIENT ? index_div : index_mod)(x, dividend, number(r, 1, INT32_MAX));
}

static void read_expression(Reader *r) {
    const void **slot = define(r, &r->names);
    DType t = type(r);
    EXPECT(r, !dtype_is_half(t), "f32, since halves are only in memory");
    const Expr *e = read_operation(r, t);
    EXPECT(r, e->dtype == t, job_format(r->job, "the type %s", dtype_info[e->dtype].short_name));
    *slot = e;
}

/* ---- What a kernel does with its expressions ---- */

static Axis axis(Reader *r) {
    const Expr *e = name_of_type(r, DT_I32);
    EXPECT(r, e->low == 0 && (e->op == OP_VAR || e->op == OP_CONST), "a variable with an extent, or the constant 0");
    return (Axis){e, e->high + 1};
}

static void read_axes(Reader *r, AxisList *axes) {
    while (peek(r)) {
        Axis next = axis(r);
        EXPECT(r, axes_points(r->k->outer) * axes_points(r->k->inner) <= INT32_MAX / next.extent, "fewer points");
        if (next.extent > 1) PUSH(r->job, *axes, next);
    }
}

static const Expr *accumulator(Reader *r) {
    const Expr *e = name(r);
    EXPECT(r, e->op == OP_VAR && e->low < 0, "a variable with no extent");
    return e;
}

static Op combination(Reader *r, bool may_replace) {
    Op op = operation(r);
    EXPECT(r, op == OP_ADD || op == OP_MUL || op == OP_MIN || op == OP_MAX || (may_replace && op == OP_SELECT),
           "add, mul, min or max");
    return op;
}

static void read_reduction(Reader *r) {
    Reduction reduction = {.combine = combination(r, false)};
    reduction.result = accumulator(r);
    reduction.term = name_of_type(r, reduction.result->dtype);
    PUSH(r->job, r->k->reductions, reduction);
}

static Contraction *read_contraction(Reader *r) {
    Contraction *c = NEW(r->job, Contraction, 1);
    c->dtype = type(r);
    Axis *const axes[] = {&c->g, &c->m, &c->n, &c->k};
    for (int i = 0; i < COUNT(axes); i++) *axes[i] = axis(r);
    c->sum = accumulator(r);
    c->a = name(r);
    c->b = name(r);
    EXPECT(r, accept(r, "image"), "'image'");
    c->height = number(r, 1, c->m.extent);
    c->width = number(r, 1, c->m.extent);
    c->channels = number(r, 1, c->k.extent);
    for (int i = 0; i < 2; i++) {
        EXPECT(r, accept(r, "window"), "'window'");
        Window *w = &c->window;
        int64_t *const fields[] = {&c->taps[i], &w->stride[i], &w->dilation[i], &w->pad_before[i], &w->pad_after[i]};
        for (int f = 0; f < COUNT(fields); f++) *fields[f] = number(r, f < 3, MOST_WINDOW);
    }
    if (accept(r, "weights")) c->weights = values(r, c->dtype, SHAPE(c->g.extent, c->k.extent, c->n.extent));
    return c;
}

static Attention *read_attention(Reader *r) {
    Attention *a = NEW(r->job, Attention, 1);
    a->dtype = type(r);
    a->split = (Axis){index_const(r->k->exprs, 0), 1};
    Axis *const axes[] = {&a->group, &a->head, &a->query, &a->key, &a->depth, &a->column};
    const Expr **const variables[] = {&a->score, &a->weight, &a->total, &a->sum};
    const Expr **const values[] = {&a->queries, &a->keys, &a->values, &a->logit, &a->share};
    for (int i = 0; i < COUNT(axes); i++) *axes[i] = axis(r);
    for (int i = 0; i < COUNT(variables); i++) *variables[i] = accumulator(r);
    for (int i = 0; i < COUNT(values); i++) *values[i] = name_of_type(r, DT_F32);
    a->top = peek(r) ? accumulator(r) : expr_variable(r->k->exprs, DT_F32);
    Graph *g = r->schedule->graph;
    require_shape(g, SHAPE(a->group.extent, a->head.extent, a->query.extent, a->key.extent));
    require_shape(g, SHAPE(a->group.extent, a->key.extent, max64(a->depth.extent, a->column.extent)));
    return a;
}

static Line *read_line(Reader *r) {
    Line *line = NEW(r->job, Line, 1);
    line->op = operation(r);
    EXPECT(r, op_is_line(line->op), "scan, sort, scatter or suppress");
    if (line->op == OP_SCAN || line->op == OP_SCATTER) line->combine = combination(r, line->op == OP_SCATTER);
    line->descending = accept(r, "descending");
    line->position = axis(r);
    line->step = axis(r);
    int count = line->op == OP_SUPPRESS ? COUNT(line->operands) - 1 : line->op == OP_SCAN ? 1 : 2;
    for (int i = 0; i < count; i++) line->operands[i] = name(r);
    if (line->op == OP_SUPPRESS && peek(r) == '%') line->operands[count] = name(r);
    return line;
}

static void read_store(Reader *r) {
    Kernel *k = r->k;
    k->index = place(r, &k->target);
    const Tensor *target = k->target.tensor;
    EXPECT(r, target->kind == TENSOR_SCRATCH || target->kind == TENSOR_OUTPUT, "a tensor that can be written");
    if (!k->line) k->value = name_of_type(r, dtype_widened(target->dtype));
    k->stores_inner = accept(r, "inner");
    EXPECT(r, (k->product ? !k->line : !k->scores), "a product, with or without scores, or else a line");
    EXPECT(r, !k->attention || (!k->product && !k->line), "attention by itself");
    k->kind = k->attention ? KERNEL_ATTEND : k->product ? KERNEL_CONTRACT : k->line ? KERNEL_LINE : KERNEL_MAP;
    PUSH(r->job, r->kernels, k);
    r->k = NULL;
}

static void read_origin(Reader *r) {
    r->at += *r->at == ' ';
    r->k->origins = job_format(r->job, "%s%s%s", r->k->origins, *r->k->origins ? "\n" : "", read_until(r, "\n"));
}

static void read_inside_kernel(Reader *r) {
    Kernel *k = r->k;
    if (peek(r) == '%')
        read_expression(r);
    else if (accept(r, "from"))
        read_origin(r);
    else if (accept(r, "outer"))
        read_axes(r, &k->outer);
    else if (accept(r, "inner"))
        read_axes(r, &k->inner);
    else if (accept(r, "reduce"))
        read_reduction(r);
    else if (accept(r, "product"))
        k->product = read_contraction(r);
    else if (accept(r, "scores"))
        k->scores = read_contraction(r);
    else if (accept(r, "attention"))
        k->attention = read_attention(r);
    else if (accept(r, "line"))
        k->line = read_line(r);
    else if (accept(r, "store"))
        read_store(r);
    else
        expected(r, "a statement of a kernel");
}

static void read_outside_kernel(Reader *r) {
    if (accept(r, "target")) {
        r->target = word(r);
    } else if (accept(r, "kernel")) {
        r->names = (Table){0};
        r->k = NEW(r->job, Kernel, 1);
        *r->k = (Kernel){
            .exprs = job_copy(r->job, &(Exprs){.job = r->job}, sizeof(Exprs)), .schedule = r->schedule, .origins = ""};
    } else if (accept(r, "custom")) {
        job_fail(r->job, SPRAT_UNSUPPORTED, "line %d: a listing does not have a custom kernel's source", r->line);
    } else {
        read_tensor(r);
    }
}

KernelList listing_read(Schedule *schedule, const Listing *listing, const char *target) {
    Reader r = {
        .job = schedule->graph->job, .schedule = schedule, .listing = listing, .at = listing->text, .target = ""};
    for (r.line = 1; *r.at; r.line++) {
        if (peek(&r)) (r.k ? read_inside_kernel : read_outside_kernel)(&r);
        EXPECT(&r, !peek(&r), "the end of the line");
        if (r.k && (r.k->product || r.k->attention) && target && strcmp(r.target, target) != 0)
            job_fail(r.job, SPRAT_UNSUPPORTED, "line %d: this product was lowered for '%.80s', not '%s'", r.line,
                     r.target, target);
        r.at += strcspn(r.at, "\n");
        r.at += *r.at != 0;
    }
    EXPECT(&r, !r.k, "a store");
    return r.kernels;
}

/* ---- Ports ---- */

/* An output's node is one that the evaluator refuses. */
static FunctionPort port_of(Graph *g, TensorKind kind, int port, DType t, int64_t count) {
    const Node *node = kind == TENSOR_INPUT ? node_input(g, port, t, SHAPE(count))
                                            : node_intern(g, OP_CUSTOM, t, SHAPE(count), &no_attributes, NULL, 0);
    return (FunctionPort){.name = job_format(g->job, "%s%d", tensor_kind_names[kind], port),
                          .type = dtype_info[t].public_type,
                          .node = node};
}

Function *listing_function(Job *job, const Listing *listing) {
    Function *f = NEW(job, Function, 1);
    *f = (Function){.graph = graph_create(job), .listing = listing};
    Schedule schedule = {.graph = f->graph, .traits = &(Traits){0}};
    listing_read(&schedule, listing, NULL);
    f->graph->origin = "listing";
    for (int i = 0; i < schedule.tensors.count; i++) {
        const Tensor *t = schedule.tensors.items[i];
        if (t->kind != TENSOR_INPUT && t->kind != TENSOR_OUTPUT) continue;
        __typeof__(f->inputs) *ports = t->kind == TENSOR_INPUT ? &f->inputs : &f->outputs;
        while (ports->count <= t->port) PUSH(job, *ports, port_of(f->graph, t->kind, ports->count, DT_U8, 0));
        assert(ports->items);
        REQUIRE(f->graph, !ports->items[t->port].node->count, "%s %d is declared twice", tensor_kind_names[t->kind],
                t->port);
        ports->items[t->port] = port_of(f->graph, t->kind, t->port, t->dtype, t->count);
    }
    return f;
}
