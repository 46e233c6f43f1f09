/* Writes the lambdas with which embedded/spans.cuh finishes a tile. */
#include "backend/cuda/wgmma.h"

#include "backend/cuda/operands.h"

enum { LONGEST_UNROLLED_EPILOGUE = 16, MOST_SPAN_REGISTERS = 32 };

int64_t run_of(const Kernel *k) {
    return lanes_dividing(k->product->n.extent, 16 / max64(dtype_size(k->target.tensor->dtype), 2));
}

int64_t epilogue_length(const Kernel *k) {
    ExprList all = expr_reach(k->exprs, &k->value, 1);
    int64_t length = 1;
    for (int i = 0; i < all.count; i++) {
        const Expr *e = all.items[i];
        if (e->op == OP_LOAD ||
            (op_is_elementwise(e->op) && (dtype_is_float(e->dtype) || expr_depends(e, k->product->sum))))
            length += instructions_for(e);
    }
    return length;
}

/* A thread's share of one span of the epilogue: a vector for each step. */
typedef struct {
    Lanes lanes;
    const Expr *matrix, *band, *span;
    const Expr *index, *value, *inside;
    ExprList loads;    /* those that are made ahead */
    int64_t registers; /* which they take */
} Span;

static Span place_span(Part *part, const WgmmaTile *t) {
    const Kernel *k = part->kernel;
    const Contraction *c = k->product;
    Exprs *x = k->exprs;

    int64_t count = run_of(k), threads = SPAN / count; /* to a row */
    Span s = {lanes_create(part, 16 * t->blocks / count, count), index_variable(x, c->g.extent),
              index_variable(x, t->down * t->cluster * t->groups), index_variable(x, t->across * t->width / SPAN),
              .inside = expr_bool(x, true)};
    const Expr *warp = index_mod(x, index_div(x, part->thread, 32), 4), *lane = index_mod(x, part->thread, 32);
    const Expr *row = index_sum(x,
                                (const Expr *[]){s.band, index_div(x, s.lanes.step, 16 / count), warp,
                                                 index_mod(x, s.lanes.step, 16 / count), index_div(x, lane, threads)},
                                (int64_t[]){BOX * t->blocks, BOX, 16, count, 1}, 5, 0);
    const Expr *column = index_sum(x, (const Expr *[]){s.span, index_mod(x, lane, threads), s.lanes.lane},
                                   (int64_t[]){SPAN, count, 1}, 3, 0);
    Substitution places = {.exprs = x};
    substitution_set(&places, c->g.variable, s.matrix);
    substitution_set(&places, c->m.variable, keep_inside(x, row, NULL, c->m.extent, &s.inside));
    substitution_set(&places, c->n.variable, keep_inside(x, column, &s.lanes, c->n.extent, &s.inside));
    s.index = substitute(&places, k->index);
    s.value = substitute(&places, k->value);
    return s;
}

static bool varies_by_step(const Span *s, const Expr *load) { return expr_depends(load, s->lanes.step); }
static int lanes_in(const Span *s, const Expr *load) { return expr_depends(load, s->lanes.lane) ? s->lanes.count : 1; }

static void find_early_loads(Part *part, Span *s) {
    Exprs *x = part->kernel->exprs;
    ExprList all = expr_reach(x, &s->value, 1);
    for (int i = 0; i < all.count; i++) {
        const Expr *load = all.items[i], *start;
        if (load->op != OP_LOAD || expr_depends(load, part->kernel->product->sum) ||
            (lanes_in(s, load) > 1 && !loads_a_pack(part, &s->lanes, load, &start)))
            continue;
        int64_t registers = ceil_div((int64_t)lanes_in(s, load) * dtype_size(load->buffer.tensor->dtype), 4) *
                            (varies_by_step(s, load) ? s->lanes.steps : 1);
        if (s->registers + registers > MOST_SPAN_REGISTERS) continue;
        s->registers += registers;
        PUSH(x->job, s->loads, load);
    }
}

static void open_span(Part *part, const Span *s, const char *name, const char *more_parameters) {
    Emitter *e = &part->emitter;
    emit_open(e, "const auto %s = [&](i32 matrix, i32 band, i32 span%s)", name, more_parameters);
    emit_bind(e, s->matrix, "matrix");
    emit_bind(e, s->band, "band");
    emit_bind(e, s->span, "span");
}

static const char *loaded_field(Part *part, const Span *s, int number) {
    return FORMAT("loaded.v%d%s", number, varies_by_step(s, s->loads.items[number]) ? "[i]" : "");
}

static void emit_load(Part *part, const Span *s) {
    Emitter *e = &part->emitter;
    emit_open(e, "struct Loaded");
    for (int i = 0; i < s->loads.count; i++) {
        const Expr *load = s->loads.items[i];
        emit_line(e, "PACK(%s, %d) v%d%s;", memory_type(load->buffer.tensor->dtype), lanes_in(s, load), i,
                  varies_by_step(s, load) ? FORMAT("[%d]", s->lanes.steps) : "");
    }
    close_lambda(e);
    open_span(part, s, "load", "");
    emit_line(e, "Loaded loaded;");
    for (int i = 0, depth = e->depth; i < s->loads.count; i++, emit_close_to(e, depth)) {
        const Expr *load = s->loads.items[i];
        if (varies_by_step(s, load)) open_steps(part, &s->lanes);
        const char *offset =
            emit_value(e, expr_replace(e->exprs, load->sources[0], s->lanes.lane, index_const(e->exprs, 0)));
        const char *guard = emit_value(e, load->sources[1]);
        emit_line(e, "%s = LOAD_PACK(%s, %d, %s + %s, %s);", loaded_field(part, s, i),
                  memory_type(load->buffer.tensor->dtype), lanes_in(s, load), emit_buffer(e, load->buffer, false),
                  offset, guard);
    }
    emit_line(e, "return loaded;");
    close_lambda(e);
}

static void emit_finish(Part *part, const Span *s) {
    Emitter *e = &part->emitter;
    const Expr *sum = part->kernel->product->sum;
    open_span(part, s, "finish", FORMAT(", const Loaded &loaded, const %s *sums", value_type(sum->dtype)));
    open_steps(part, &s->lanes);
    for (int i = 0; i < s->loads.count; i++) {
        const Expr *load = s->loads.items[i];
        const char *element = FORMAT("%s[%s]", loaded_field(part, s, i), lanes_in(s, load) > 1 ? "lane" : "0");
        emit_bind(e, load, render_loaded(part->program->job, load->buffer.tensor->dtype, element));
    }
    preload(part, &s->lanes, &s->value, 1, LOAD_ALL, sum->variables);
    emit_bind(e, sum, FORMAT("sums[i * %d + lane]", s->lanes.count));
    emit_lane_store(part, &s->lanes, s->index, s->value, s->inside);
    emit_close(e);
    close_lambda(e);
}

void emit_spans(Part *part, const WgmmaTile *t) {
    Span s = place_span(part, t);
    find_early_loads(part, &s);
    emit_load(part, &s);
    emit_finish(part, &s);
    int64_t ahead = clamp64(t->spare_registers / max64(s.registers, 1), 1, t->width / SPAN);
    emit_line(&part->emitter, "const Spans<%s, %d, %d, decltype(load), decltype(finish)> spans = {load, finish};",
              value_type(part->kernel->product->sum->dtype), s.lanes.count,
              epilogue_length(part->kernel) > LONGEST_UNROLLED_EPILOGUE ? 0 : (int)ahead);
}
