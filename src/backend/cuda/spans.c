/* Writes the lambdas with which embedded/spans.cuh finishes a tile. */
#include "backend/cuda/wgmma.h"

#include "backend/cuda/operands.h"

enum { LONGEST_UNROLLED_EPILOGUE = 16, LONGEST_UNROLLED_BYTE_EPILOGUE = 32, MOST_SPAN_REGISTERS = 32, SHARERS = 8 };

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

static bool stores_bytes(const Kernel *k) { return dtype_size(k->target.tensor->dtype) == 1; }

static bool is_unrolled(const Kernel *k) {
    return epilogue_length(k) <= (stores_bytes(k) ? LONGEST_UNROLLED_BYTE_EPILOGUE : LONGEST_UNROLLED_EPILOGUE);
}

/* Eight bytes for each of a row's four threads are a single sector, and L2 takes those slowly. */
int64_t run_in(const Kernel *k, const WgmmaTile *t) {
    bool is_wide = stores_bytes(k) && k->product->weights && is_unrolled(k) && t->width % span_for(PIECE_BYTES) == 0;
    return is_wide ? lanes_dividing(k->product->n.extent, PIECE_BYTES) : run_of(k);
}

/* A load that is made ahead. */
typedef struct {
    const Expr *load;
    int lanes;     /* that a thread holds */
    bool is_share; /* the threads of a warp that have the same columns each hold some of them */
} Early;

/* A thread's share of one span of the epilogue: a vector for each step. */
typedef struct {
    Lanes lanes;
    const Expr *matrix, *band, *span;
    Substitution places;
    const Expr *index, *value, *inside;
    LIST(Early) early;
    int64_t registers; /* which they take */
} Span;

static Span place_span(Part *part, const WgmmaTile *t) {
    const Kernel *k = part->kernel;
    const Contraction *c = k->product;
    Exprs *x = k->exprs;

    int64_t count = run_in(k, t), width = span_for(count);
    int64_t threads = width / count /* to a row */, rows = 32 / threads /* of a warp in a step */, steps = 16 / rows;
    Span s = {lanes_create(part, steps * t->blocks, count), index_variable(x, c->g.extent),
              index_variable(x, t->down * t->cluster * t->groups), index_variable(x, t->across * t->width / width),
              .inside = expr_bool(x, true)};
    const Expr *warp = index_mod(x, index_div(x, part->thread, 32), 4), *lane = index_mod(x, part->thread, 32);
    const Expr *row = index_sum(x,
                                (const Expr *[]){s.band, index_div(x, s.lanes.step, steps), warp,
                                                 index_mod(x, s.lanes.step, steps), index_div(x, lane, threads)},
                                (int64_t[]){BOX * t->blocks, BOX, 16, rows, 1}, 5, 0);
    const Expr *column = index_sum(x, (const Expr *[]){s.span, index_mod(x, lane, threads), s.lanes.lane},
                                   (int64_t[]){width, count, 1}, 3, 0);
    s.places.exprs = x;
    substitution_set(&s.places, c->g.variable, s.matrix);
    substitution_set(&s.places, c->m.variable, keep_inside(x, row, NULL, c->m.extent, &s.inside));
    substitution_set(&s.places, c->n.variable, keep_inside(x, column, &s.lanes, c->n.extent, &s.inside));
    s.index = substitute(&s.places, k->index);
    s.value = substitute(&s.places, k->value);
    return s;
}

static bool varies_by_step(const Span *s, const Expr *load) { return expr_depends(load, s->lanes.step); }

static int64_t registers_for(const Span *s, Early early) {
    return ceil_div((int64_t)early.lanes * dtype_size(early.load->buffer.tensor->dtype), 4) *
           (varies_by_step(s, early.load) ? s->lanes.steps : 1);
}

static bool is_same_in_each_row(const Kernel *k, Span *s, const Expr *load) {
    ExprList all = expr_reach(k->exprs, &k->value, 1);
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->op == OP_LOAD && !expr_depends(all.items[i], k->product->m.variable) &&
            substitute(&s->places, all.items[i]) == load)
            return true;
    return false;
}

/* False if some did not fit. */
static bool find_early_loads(Part *part, Span *s, bool shares) {
    const Kernel *k = part->kernel;
    ExprList all = expr_reach(k->exprs, &s->value, 1);
    bool all_fit = true;
    s->early.count = 0, s->registers = 0;
    for (int i = 0; i < all.count; i++) {
        const Expr *load = all.items[i], *start;
        if (load->op != OP_LOAD || expr_depends(load, k->product->sum)) continue;
        Early early = {load, expr_depends(load, s->lanes.lane) ? s->lanes.count : 1};
        if (early.lanes > 1 && !loads_a_pack(part, &s->lanes, load, &start)) continue;
        early.is_share = shares && early.lanes >= SHARERS && dtype_size(load->buffer.tensor->dtype) == 4 &&
                         is_same_in_each_row(k, s, load);
        if (early.is_share) early.lanes /= SHARERS;
        bool fits = early.is_share || s->registers + registers_for(s, early) <= MOST_SPAN_REGISTERS;
        all_fit &= fits;
        if (!fits) continue;
        s->registers += registers_for(s, early);
        PUSH(k->exprs->job, s->early, early);
    }
    return all_fit;
}

static void open_span(Part *part, const Span *s, const char *name, const char *more_parameters) {
    Emitter *e = &part->emitter;
    emit_open(e, "const auto %s = [&](i32 matrix, i32 band, i32 span%s)", name, more_parameters);
    emit_bind(e, s->matrix, "matrix");
    emit_bind(e, s->band, "band");
    emit_bind(e, s->span, "span");
}

static const char *loaded_field(Part *part, const Span *s, int number) {
    return FORMAT("loaded.v%d%s", number, varies_by_step(s, s->early.items[number].load) ? "[i]" : "");
}

static void emit_load(Part *part, const Span *s) {
    Emitter *e = &part->emitter;
    Exprs *x = e->exprs;
    emit_open(e, "struct Loaded");
    for (int i = 0; i < s->early.count; i++) {
        Early early = s->early.items[i];
        emit_line(e, "PACK(%s, %d) v%d%s;", memory_type(early.load->buffer.tensor->dtype), early.lanes, i,
                  varies_by_step(s, early.load) ? FORMAT("[%d]", s->lanes.steps) : "");
    }
    close_lambda(e);
    open_span(part, s, "load", "");
    emit_line(e, "Loaded loaded;");
    const Expr *sharer = index_div(x, index_mod(x, part->thread, 32), 32 / SHARERS);
    for (int i = 0, depth = e->depth; i < s->early.count; i++, emit_close_to(e, depth)) {
        Early early = s->early.items[i];
        const Expr *load = early.load, *first = index_const(x, 0);
        if (early.is_share) first = index_scale_add(x, sharer, early.lanes, first);
        if (varies_by_step(s, load)) open_steps(part, &s->lanes);
        const char *offset = emit_value(e, expr_replace(x, load->sources[0], s->lanes.lane, first));
        const char *guard = emit_value(e, load->sources[1]);
        emit_line(e, "%s = LOAD_PACK(%s, %d, %s + %s, %s);", loaded_field(part, s, i),
                  memory_type(load->buffer.tensor->dtype), early.lanes, emit_buffer(e, load->buffer, false), offset,
                  guard);
    }
    emit_line(e, "return loaded;");
    close_lambda(e);
}

static void emit_finish(Part *part, const Span *s) {
    Emitter *e = &part->emitter;
    const Expr *sum = part->kernel->product->sum;
    open_span(part, s, "finish", FORMAT(", const Loaded &loaded, const %s *sums", value_type(sum->dtype)));
    for (int i = 0; i < s->early.count; i++)
        if (s->early.items[i].is_share) emit_line(e, "const auto whole%d = join_shares(loaded.v%d);", i, i);
    open_steps(part, &s->lanes);
    for (int i = 0; i < s->early.count; i++) {
        const Expr *load = s->early.items[i].load;
        const char *element =
            FORMAT("%s[%s]", s->early.items[i].is_share ? FORMAT("whole%d", i) : loaded_field(part, s, i),
                   expr_depends(load, s->lanes.lane) ? "lane" : "0");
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
    if (!find_early_loads(part, &s, false)) find_early_loads(part, &s, true);
    emit_load(part, &s);
    emit_finish(part, &s);
    int64_t ahead = clamp64(t->spare_registers / max64(s.registers, 1), 1, t->width / span_for(s.lanes.count));
    emit_line(&part->emitter, "const Spans<%s, %d, %d, decltype(load), decltype(finish)> spans = {load, finish};",
              value_type(part->kernel->product->sum->dtype), s.lanes.count, is_unrolled(part->kernel) ? (int)ahead : 0);
}
