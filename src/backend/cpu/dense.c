/* Matrix products and convolutions. A tile broadcasts single elements of its rows, straight from the tensor, and
 * multiplies them by a packed panel of the right operand. */
#include "backend/cpu/quantised.h"

enum {
    LEAST_SHARED_STRIPS = 16,
    LIVE_SHARERS = 3,
    LEAST_HALF_RUN = 16,
    LEAST_SKIPPED_RUN = 16,
    LEAST_PADDED_SHARE = 16,
    ROWS_FOR_EACH_REPEATED = 200
};

typedef struct {
    CpuRoutine *r;
    const Contraction *c;
    const Expr *a;
    ByteWork *bytes; /* or NULL */

    /* Strips keep within a line of the image where that costs little, since their rows then lie evenly apart.
     * Otherwise all the rows are one line. */
    Tiling tiling; /* of a line */
    int64_t line, strips;
    bool overlaps; /* a long line's last strip moves back, which saves compiling a second height of tile */

    /* Where the rows vary, a line is as many as lie together. These count what is live, and are otherwise constants. */
    AxisList lines;
    const Expr *line_rows; /* or NULL */
    const Expr *line_strips, *live_strips, *live_panels, *live_groups;

    Runs runs;      /* if scattered, each strip is copied to the workspace */
    int64_t a_step; /* between the steps of a left operand that is transposed and read in place, or 0 */
    bool skips;     /* runs that are in the padding for a whole strip */

    /* Constant weights are packed now, and another right operand by a launch before this one if many blocks read it.
     * Otherwise each item packs a panel in the workspace, or reads it in place. */
    Buffer packed;
    bool widens;    /* large panels of halves, in the workspace; small ones are stored wide */
    int64_t b_step; /* between the rows of a right operand that is read in place, or 0 */

    bool strips_outermost; /* an item is one strip under every panel; else each panel passes over a block of strips */
    int64_t blocks, block_strips;
    int sharers;

    /* The variables of loops that more than one place opens. */
    const Expr *group, *panel;
} Dense;

static bool tames(const Dense *d) { return d->bytes && d->bytes->tamed_limit; }

static const Expr *operand_at(const Dense *d, const Expr *operand, const Expr *row, const Expr *step,
                              const Expr *column) {
    Substitution s = {.exprs = d->r->kernel->exprs};
    substitution_set(&s, d->c->g.variable, d->group);
    if (row) substitution_set(&s, d->c->m.variable, row);
    substitution_set(&s, d->c->k.variable, step);
    if (column) substitution_set(&s, d->c->n.variable, column);
    return substitute(&s, operand);
}

static void choose_left_operand(Dense *d) {
    Exprs *x = d->r->kernel->exprs;
    ByteOperands operands = byte_operands(d->r->kernel);
    if ((d->a = operands.codes)) d->runs = runs_of(x, d->c, d->a);
    if (d->a && !d->runs.is_scattered && (d->bytes = byte_work(d->r, operands, d->runs.length))) return;
    d->a = d->c->a;
    d->runs = runs_of(x, d->c, d->a);
    bool is_transposed = d->runs.is_scattered && stride_along(x, d->a, d->c->m.variable) == 1 && !expr_is_guarded(d->a);
    if (is_transposed && !d->c->weights && !d->c->k.live) d->a_step = max64(stride_along(x, d->a, d->c->k.variable), 0);
    d->runs.is_scattered &= !d->a_step;
    d->r->in_halves = d->r->program->options->fp16 && d->c->weights && d->c->weights->dtype == DT_F16 &&
                      !d->c->k.live && d->runs.length >= LEAST_HALF_RUN && d->runs.length % 4 == 0 &&
                      use_extension(d->r->program, ARM_FP16);
}

static void choose_live_strips(Dense *d, int bytes) {
    Exprs *x = d->r->kernel->exprs;
    d->lines = d->c->rows;
    while (!d->lines.items[--d->lines.count].live) continue;
    Axis line = digits_joined(x, (AxisList){d->lines.items + d->lines.count, d->c->rows.count - d->lines.count});
    d->line = line.extent;
    d->line_rows = line.live;
    d->tiling = tiling_for_any_rows(choose_tiling(d->r, MANY_ROWS, bytes), d->line, true);
    d->strips = d->c->m.extent / d->line * d->tiling.strips;
    d->line_strips = index_ceil_div(x, line.live, d->tiling.rows);
    d->live_strips = index_mul(x, live_points(x, d->lines), d->line_strips);
}

static void choose_strips(Dense *d, int bytes) {
    const Contraction *c = d->c;
    const CpuTarget *target = d->r->target;
    int64_t lines = c->m.extent / c->width;
    Tiling of_all = best_tiling(target, c->m.extent, c->n.extent, MOST_WIDTH);
    Tiling of_line = best_tiling(target, c->width, c->n.extent, MOST_WIDTH);
    bool has_weak_strips = (of_line.rows - (of_line.tall < of_line.strips)) * of_line.vectors < LEAST_BUSY_SUMS;
    bool by_lines = c->taps[0] * c->taps[1] > 1 && !has_weak_strips &&
                    tiling_cycles(&of_line) * (double)lines <= 1.03 * tiling_cycles(&of_all);
    d->line = by_lines ? c->width : c->m.extent;
    d->tiling = c->weights && d->r->program->options->shares_weights
                    ? tiling_for_any_rows(choose_tiling(d->r, MANY_ROWS, bytes), d->line, false)
                    : choose_tiling(d->r, d->line, bytes);
    Tiling *t = &d->tiling;
    d->overlaps = t->tall < t->strips && (t->strips - t->tall) * ROWS_FOR_EACH_REPEATED <= d->line;
    if (d->overlaps) t->tall = t->strips;
    d->strips = c->m.extent / d->line * t->strips;
    d->live_strips = index_const(d->r->kernel->exprs, d->strips);
}

/* A strip's first row within its line, and among all the rows. */
static const Expr *start_in_line(const Dense *d, const Expr *strip) {
    Exprs *x = d->r->kernel->exprs;
    strip = index_mod(x, strip, d->tiling.strips);
    const Expr *start = index_scale_add(x, strip, d->tiling.rows - 1, index_min(x, strip, d->tiling.tall));
    return d->overlaps ? index_min(x, start, d->line - d->tiling.rows) : start;
}

static const Expr *start_of(const Dense *d, const Expr *strip) {
    Exprs *x = d->r->kernel->exprs;
    return index_scale_add(x, index_div(x, strip, d->tiling.strips), d->line, start_in_line(d, strip));
}

/* Weights that stay in the cache let each strip be finished in turn, so that a thread keeps to the same rows from
 * layer to layer. Larger ones pass once over each block of rows that does. */
static void choose_order(Dense *d) {
    const Contraction *c = d->c;
    const Tiling *t = &d->tiling;
    int64_t weight_bytes = c->k.extent * t->panels * t->width * (t->bytes ? 1 : dtype_size(t->type));
    int64_t row_bytes =
        min64(c->k.extent, c->channels * c->window.stride[0] * c->window.stride[1]) * dtype_size(d->a->dtype);
    if (tames(d)) row_bytes = max64(row_bytes, c->k.extent / 4); /* the copy repeats a pixel for each tap */
    int64_t fitting = max64(CACHE_BUDGET / (row_bytes * t->rows), LEAST_SHARED_STRIPS / 2);
    d->block_strips = ceil_div(d->strips, ceil_div(d->strips, fitting));
    d->blocks = ceil_div(d->strips, d->block_strips);
    d->strips_outermost = (c->weights || (d->blocks > 1 && !kernel_varies(d->r->kernel))) &&
                          weight_bytes <= CACHE_BUDGET && d->strips >= LEAST_SHARED_STRIPS;
}

/* Packs the panel that `group` and `panel` name. */
static void emit_panel_copy(const Dense *d, const char *to) {
    CpuRoutine *r = d->r;
    Emitter *e = &r->emitter;
    const Tiling *t = &d->tiling;
    int depth = e->depth;
    const Expr *step = d->c->k.live ? emit_live_loop(r, "k", d->c->k.live) : emit_loop(e, "k", d->c->k.extent);
    for (int v = 0; v < t->vectors; v++) {
        const Expr *block = index_scale_add(e->exprs, d->panel, t->vectors, index_const(e->exprs, v));
        const char *vector =
            emit_vector(r, operand_at(d, d->c->b, NULL, step, lanes_of_block(r, block, d->c->n.extent)));
        const Expr *at =
            index_scale_add(e->exprs, step, t->width, index_const(e->exprs, (int64_t)v * r->target->lanes));
        emit_line(e, "store_%s(%s + %s, %s, LANES);", value_type(t->type), to, emit_value(e, at), vector);
    }
    emit_close_to(e, depth);
}

static CpuRoutine *packing_routine(Dense d) {
    const Kernel *k = d.r->kernel;
    CpuRoutine *r = d.r = routine_begin(d.r->program, k);
    int64_t panel_size = d.c->k.extent * d.tiling.width;
    r->summary = FORMAT("panels for %s", kernel_summary(k));
    const Expr *item = open_items(r, d.c->g.extent * d.tiling.panels, 4 * panel_size / r->target->lanes);
    d.group = index_div(k->exprs, item, d.tiling.panels);
    d.panel = index_mod(k->exprs, item, d.tiling.panels);
    emit_panel_copy(
        &d, emit_address(r, d.packed, true, index_scale_add(k->exprs, item, panel_size, index_const(k->exprs, 0))));
    return r;
}

/* One strip reads each weight once, so memory sets the time if they are too many for the cache. Weights that plans
 * share are packed alike for any number of strips. */
static bool may_be_bound_by_weights(const Dense *d) {
    const Node *weights = d->c->weights;
    return weights->dtype == DT_F32 && weights->count * 4 > CACHE_BUDGET && d->r->target->has_avx2 &&
           (d->strips == 1 || d->r->program->options->shares_weights);
}

static void choose_right_operand(Dense *d) {
    Exprs *x = d->r->kernel->exprs;
    Schedule *schedule = d->r->program->schedule;
    const Contraction *c = d->c;
    const Tiling *t = &d->tiling;
    int64_t b_step = stride_along(x, c->b, c->k.variable);
    bool may_stay = b_step > 0 && c->n.extent % t->width == 0 && stride_along(x, c->b, c->n.variable) == 1;
    if (c->weights) {
        const Node *weights = d->bytes ? d->bytes->weights : c->weights;
        if (may_be_bound_by_weights(d)) weights = narrowed_without_loss(schedule->graph, weights);
        weights = pack_panels(d->r, weights, t->width);
        bool is_shared =
            dtype_is_half(weights->dtype) && !d->r->in_halves && d->block_strips * t->rows >= LEAST_WIDENING_ROWS;
        bool may_widen = !d->r->program->options->shares_weights;
        if (is_shared && d->strips_outermost && may_widen) weights = node_cast(schedule->graph, weights, DT_F32);
        d->widens = is_shared && !d->strips_outermost;
        d->packed.tensor = schedule_constant(schedule, weights);
    } else if (may_stay && d->a_step && c->k.extent * c->n.extent * 4 <= 2 * CACHE_BUDGET) {
        d->b_step = b_step;
    } else if (d->blocks > 1 && !kernel_varies(d->r->kernel)) {
        d->packed.tensor = schedule_scratch(schedule, t->type, c->g.extent * t->panels * c->k.extent * t->width);
        d->r->preparation = packing_routine(*d);
    } else if (may_stay && d->strips <= 2) {
        d->b_step = b_step;
    }
    d->sharers = d->packed.tensor && !d->strips_outermost ? (int)d->block_strips : 0;
    if (d->line_rows) d->sharers = (int)min64(d->sharers, LIVE_SHARERS);
}

static void emit_strip_copy(const Dense *d, const Expr *first_row, int rows) {
    CpuRoutine *r = d->r;
    Emitter *e = &r->emitter;
    int depth = e->depth;
    const Expr *row = emit_loop(e, "row", rows);
    const Expr *block = d->c->k.live
                            ? emit_live_loop(r, "block", index_ceil_div(e->exprs, d->c->k.live, r->target->lanes))
                            : emit_loop(e, "block", ceil_div(d->runs.length, r->target->lanes));
    const Expr *step = lanes_of_block(r, block, d->runs.length);
    const char *vector = emit_vector(r, operand_at(d, d->c->a, index_add(e->exprs, first_row, row), step, NULL));
    const Expr *at =
        expr_replace(e->exprs, index_scale_add(e->exprs, row, d->runs.length, step), r->lane, index_const(e->exprs, 0));
    emit_line(e, "store_%s(strip_copy + %s, %s, %d);", value_type(d->tiling.type), emit_value(e, at), vector,
              r->active);
    emit_close_to(e, depth);
}

/* Declares `panel_at`, and returns the run that reads it. */
static Run emit_panel_pointer(const Dense *d, int rows) {
    CpuRoutine *r = d->r;
    Emitter *e = &r->emitter;
    const Tiling *t = &d->tiling;
    Run run = {rows,
               d->runs.length / max64(t->bytes, 1),
               d->packed.tensor ? d->packed.tensor->dtype : t->type,
               d->b_step ? d->b_step : t->width,
               d->line_rows && rows == 1 ? (int)min64(d->sharers, 1) : d->sharers,
               d->c->k.live,
               d->a_step};
    const Expr *zero = index_const(e->exprs, 0);
    const char *pointer = "panel_copy";
    int64_t panel_size = d->c->k.extent / max64(t->bytes, 1) * t->width;
    if (d->packed.tensor) {
        const Expr *number = index_scale_add(e->exprs, d->group, t->panels, d->panel);
        pointer = emit_address(r, d->packed, false, index_scale_add(e->exprs, number, panel_size, zero));
    } else if (d->b_step) {
        const Expr *load = operand_at(d, d->c->b, NULL, zero, index_scale_add(e->exprs, d->panel, t->width, zero));
        pointer = emit_address(r, load->buffer, false, load->sources[0]);
    }
    emit_line(e, "const %s *panel_at = %s;", memory_type(run.stored), pointer);
    emit_ahead(r, panel_size * dtype_size(run.stored), run.sharers,
               d->line_rows ? FORMAT("turn %% %d", LIVE_SHARERS) : "turn");
    if (!d->widens || (d->line_rows && rows == 1)) return run;
    emit_widening(r, "item == first || turn == 0", run.stored, "panel_at", FORMAT("%" PRId64, panel_size));
    emit_open(e, "%s", "");
    emit_line(e, "const f32 *panel_at = widened;");
    run.stored = DT_F32;
    run.sharers *= 2; /* the panel that they fetch is half as large */
    return run;
}

static const char *emit_row_pointer(const Dense *d, const Expr *row) {
    Exprs *x = d->r->kernel->exprs;
    return emit_run_pointer(d->r, operand_at(d, d->a, row, step_in_run(x, d->c, &d->runs, index_const(x, 0)), NULL));
}

/* Whether so much of the window is in the padding that tiles should look for taps at which all their rows are. */
static bool skips_padding(const Dense *d) {
    const Contraction *c = d->c;
    const Window *w = &c->window;
    int64_t above = w->pad_before[0] + w->pad_after[0], beside = w->pad_before[1] + w->pad_after[1];
    bool has_much = above * LEAST_PADDED_SHARE > c->height * w->stride[0] || beside >= 2 * d->tiling.rows;
    return has_much && !d->bytes && expr_is_guarded(d->a) && d->runs.length >= LEAST_SKIPPED_RUN &&
           !d->runs.is_scattered && c->taps[0] * c->taps[1] > 1 && c->weights && c->sum->dtype == DT_F32 &&
           are_finite(d->r->program->schedule->graph, c->weights);
}

static void emit_skipping(const Dense *d, Run run) {
    CpuRoutine *r = d->r;
    const char *all = "a0 == zeros";
    for (int row = 1; row < run.rows; row++) all = FORMAT("%s && a%d == zeros", all, row);
    emit_open(&r->emitter, "if (%s)", all);
    emit_line(&r->emitter, "panel_at += %" PRId64 ";", run.depth * run.b_step);
    emit_close(&r->emitter);
    emit_open(&r->emitter, "else");
}

static void open_runs(const Dense *d) {
    for (int i = 0; i < 2; i++) {
        if (d->runs.tap[i]->op == OP_CONST) continue;
        emit_line(&d->r->emitter, "ROLL");
        emit_axis_loops(&d->r->emitter, &(Axis){d->runs.tap[i], d->c->taps[i]}, 1, i ? "kx" : "ky");
    }
}

static void emit_row_pointers(const Dense *d, const Expr *first_row, int rows) {
    CpuRoutine *r = d->r;
    for (int row = 0; row < rows; row++) {
        const char *pointer = d->runs.is_scattered ? FORMAT("strip_copy + %" PRId64, row * d->runs.length)
                              : d->a_step && row   ? FORMAT("a0 + %d", row)
                                                 : emit_row_pointer(d, index_offset(r->kernel->exprs, first_row, row));
        if (d->bytes) pointer = FORMAT("(const void *)(%s)", pointer);
        emit_line(&r->emitter, "const %s *const a%d = %s;", d->bytes ? "quad" : value_type(d->tiling.type), row,
                  pointer);
    }
}

static void emit_taming(const Dense *d, const Expr *first_row, int rows) {
    Emitter *e = &d->r->emitter;
    open_taming(d->bytes, &d->tiling, rows, d->strips_outermost ? "0" : "turn", d->group, first_row);
    emit_line(e, "const void **run = runs;");
    int depth = e->depth;
    const Expr *row = index_add(e->exprs, first_row, emit_rolled(d->r, "row", rows));
    open_runs(d);
    emit_line(e, "*run++ = %s;", emit_row_pointer(d, row));
    emit_close_to(e, depth);
    close_taming(d->bytes);
}

static void emit_byte_tile(const Dense *d, const Expr *first_row, int rows) {
    Emitter *e = &d->r->emitter;
    const Tiling *t = &d->tiling;
    const Expr *panel = index_scale_add(e->exprs, d->group, t->panels, d->panel);
    Run run = emit_panel_pointer(d, rows);
    emit_sums(d->r, DT_I32, rows, t->vectors);
    int depth = e->depth;
    if (tames(d)) {
        emit_open(e, "if (!vnni)");
        emit_taming(d, first_row, rows);
        emit_tamed_sums(d->bytes, t, run, panel);
        emit_close(e);
        emit_open(e, "else");
    }
    emit_first_sums(d->bytes, t, rows, panel);
    open_runs(d);
    emit_row_pointers(d, first_row, rows);
    for (int way = 0; way < d->bytes->way_count - tames(d); way++) {
        open_way(d->bytes, way);
        emit_byte_run(d->bytes, t, run, way);
        emit_close(e);
    }
    emit_close_to(e, depth);
    emit_byte_ending(d->bytes, t, rows);
}

static void emit_plain_tile(const Dense *d, const Expr *first_row, int rows) {
    CpuRoutine *r = d->r;
    if (d->runs.is_scattered) emit_strip_copy(d, first_row, rows);
    emit_sums(r, d->tiling.type, rows, d->tiling.vectors);
    int depth = r->emitter.depth;
    Run run = emit_panel_pointer(d, rows);
    open_runs(d);
    emit_row_pointers(d, first_row, rows);
    if (d->skips) emit_skipping(d, run);
    emit_run(r, &d->tiling, run);
    emit_close_to(&r->emitter, depth);
}

static void emit_tile(const Dense *d, const Expr *first_row, int rows) {
    CpuRoutine *r = d->r;
    Emitter *e = &r->emitter;
    const Tiling *t = &d->tiling;
    if (d->strips_outermost)
        emit_result_fetch(r, index_offset(e->exprs, first_row, 2 * rows), rows, d->panel, t->panels);
    (d->bytes ? emit_byte_tile : emit_plain_tile)(d, first_row, rows);
    const Expr *first_block = index_scale_add(e->exprs, d->panel, t->vectors, index_const(e->exprs, 0));
    emit_tile_results(r, (Placement){rows, t->vectors, first_row, first_block, d->group});
}

/* A strip of a line that varies. The rows are shared out evenly, and a tile that is too tall for its share does some
 * of the next strip's too, or dead ones. */
typedef struct {
    const Expr *line, *start, *rows;
} LiveStrip;

static LiveStrip emit_live_strip_place(const Dense *d, const Expr *strip) {
    Emitter *e = &d->r->emitter;
    Exprs *x = e->exprs;
    const Expr *each = index_div_by(x, d->line_rows, d->line_strips),
               *tall = index_mod_by(x, d->line_rows, d->line_strips);
    const Expr *number = d->lines.count ? index_mod_by(x, strip, d->line_strips) : strip;
    LiveStrip place = {live_position(x, d->lines, index_div_by(x, strip, d->line_strips)),
                       index_add(x, index_mul(x, number, each), expr_binary(x, OP_MIN, number, tall)),
                       expr_select(x, expr_binary(x, OP_LT, number, tall), index_offset(x, each, 1), each)};
    emit_value(e, place.line), emit_value(e, place.start), emit_value(e, place.rows);
    return place;
}

/* Lower tiles are worth their code only where a few rows meet weights that come from memory. */
static void emit_live_strip(const Dense *d, LiveStrip place) {
    Emitter *e = &d->r->emitter;
    Exprs *x = e->exprs;
    int most = d->tiling.rows, count = 0, heights[4];
    bool has_low_tiles = d->c->weights && !d->strips_outermost && d->c->height * d->c->taps[1] == 1;
    const int wanted[] = {has_low_tiles && d->line_rows->low <= 1 && most > 3, has_low_tiles ? 2 * most / 3 : 0,
                          most - 1, most};
    for (int i = 0; i < COUNT(wanted); i++)
        if (wanted[i] > (count ? heights[count - 1] : 0)) heights[count++] = wanted[i];
    const char *rows = emit_value(e, place.rows), *start = emit_value(e, place.start);
    for (int i = 0; i < count; i++) {
        int64_t last = d->line - heights[i];
        if (i + 1 < count)
            emit_open(e, "%sif (%s <= %d)", i ? "else " : "", rows, heights[i]);
        else
            emit_open(e, "%s", i ? "else" : "");
        emit_line(e, "const i32 start = %s < %" PRId64 " ? %s : %" PRId64 ";", start, last, start, last);
        emit_tile(d, index_scale_add(x, place.line, d->line, emit_named_index(e, "start", last + 1)), heights[i]);
        emit_close(e);
    }
}

static const Expr *emit_group(const Dense *d, const Expr *ordinal) {
    if (!d->c->groups.count) return ordinal;
    const Expr *group = live_position(d->r->kernel->exprs, d->c->groups, ordinal);
    emit_value(&d->r->emitter, group);
    return group;
}

static void emit_strip(const Dense *d, const Expr *strip) {
    Emitter *e = &d->r->emitter;
    Exprs *x = e->exprs;
    const Tiling *t = &d->tiling;
    emit_line(e, "const i32 start = %s;", emit_value(e, start_in_line(d, strip)));
    for (int thin = 0; thin <= (t->tall < t->strips); thin++) {
        if (t->tall < t->strips && !thin)
            emit_open(e, "if (%s < %" PRId64 ")", emit_value(e, index_mod(x, strip, t->strips)), t->tall);
        else
            emit_open(e, "%s", thin ? "else" : "");
        const Expr *start = emit_named_index(e, "start", d->line - (t->rows - thin) + 1);
        emit_tile(d, index_scale_add(x, index_div(x, strip, t->strips), d->line, start), t->rows - thin);
        emit_close(e);
    }
}

/* A convolution's groups lie side by side in each pixel, so a strip does them all if the cache holds their weights. */
static bool joins_groups(const Dense *d) {
    const Contraction *c = d->c;
    return c->g.extent == 1 || (c->weights && c->taps[0] * c->taps[1] > 1 && !c->groups.count &&
                                c->weights->count * dtype_size(d->a->dtype) <= 2 * CACHE_BUDGET);
}

static void emit_by_strips(Dense *d, int64_t tile_cost) {
    CpuRoutine *r = d->r;
    Exprs *x = r->kernel->exprs;
    const Tiling *t = &d->tiling;
    bool joins = joins_groups(d);
    const Expr *item = joins ? open_live_items(r, d->live_strips, d->c->g.extent * t->panels * tile_cost)
                             : open_live_items(r, index_mul(x, d->live_groups, d->live_strips), t->panels * tile_cost);
    const Expr *first = start_of(d, item),
               *end = d->overlaps ? index_offset(x, first, t->rows) : start_of(d, index_offset(x, item, 1));
    if (joins) r->sweep = (Sweep){d->c->m, d->c->width, {item, d->strips}, first, end};
    d->group = emit_group(d, joins ? emit_rolled(r, "group", d->c->g.extent) : index_div_by(x, item, d->live_strips));
    const Expr *strip = joins ? item : index_mod_by(x, item, d->live_strips);
    LiveStrip place = d->line_rows ? emit_live_strip_place(d, strip) : (LiveStrip){0};
    d->panel = emit_live_loop(r, "panel", d->live_panels);
    if (d->line_rows)
        emit_live_strip(d, place);
    else
        emit_strip(d, strip);
}

/* Each tile is an item, unless the tiles of a block share a panel in the workspace. */
static void emit_by_panels(Dense *d, int64_t tile_cost) {
    CpuRoutine *r = d->r;
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Tiling *t = &d->tiling;
    bool copies_b = !d->packed.tensor && !d->b_step;
    const Expr *blocks = index_ceil_div(x, d->live_strips, d->block_strips), *one = index_const(x, 1);
    const Expr *turns = index_const(x, d->block_strips);
    if (d->line_rows)
        turns = expr_binary(x, OP_MIN,
                            index_div_by(x, index_add(x, d->live_strips, index_offset(x, blocks, -1)), blocks), turns);
    if (d->line_rows) turns = expr_binary(x, OP_MAX, turns, one);
    const Expr *parts = copies_b ? one : turns,
               *columns = index_mul(x, index_mul(x, d->live_groups, blocks), d->live_panels);
    const Expr *item = open_live_items(r, index_mul(x, columns, parts), tile_cost * (copies_b ? d->block_strips : 1));
    const Expr *column = index_div_by(x, item, parts), *block = index_div_by(x, column, d->live_panels);
    d->group = emit_group(d, index_below_extent(x, index_div_by(x, block, blocks), d->c->g.extent));
    d->panel = index_mod_by(x, column, d->live_panels);
    if (copies_b) {
        emit_workspace(r, value_type(t->type), dtype_size(t->type), "panel_copy", d->c->k.extent * t->width);
        emit_panel_copy(d, "panel_copy");
    }
    const Expr *turn = copies_b ? emit_live_loop(r, "copied_turn", turns) : index_mod_by(x, item, parts);
    const Expr *strip = index_add(x, index_mul(x, index_mod_by(x, block, blocks), turns), turn);
    const char *number = emit_value(e, strip);
    emit_line(e, "const i32 strip = %s, turn = %s;", number, emit_value(e, turn));
    if (strip->high >= d->live_strips->low) emit_line(e, "if (strip >= %s) continue;", emit_value(e, d->live_strips));
    strip = emit_named_index(e, "strip", d->strips);
    if (d->line_rows)
        emit_live_strip(d, emit_live_strip_place(d, strip));
    else
        emit_strip(d, strip);
}

CpuRoutine *cpu_dense(Program *p, const Kernel *k) {
    CpuRoutine *r = routine_begin(p, k);
    Emitter *e = &r->emitter;
    Exprs *x = k->exprs;
    const Contraction *c = k->product;
    Dense d = {.r = r, .c = c};
    choose_left_operand(&d);
    (c->rows.count ? choose_live_strips : choose_strips)(&d, d.bytes ? d.bytes->step : 0);
    const Tiling *t = &d.tiling;
    d.live_groups = c->groups.count ? live_points(x, c->groups) : index_const(x, c->g.extent);
    d.live_panels = index_ceil_div(x, live_count(x, c->n), t->width);
    d.skips = skips_padding(&d);
    choose_order(&d);
    choose_right_operand(&d);
    ExprList all = kernel_expressions(k);
    for (int i = 0; kernel_varies(k) && i < all.count; i++) /* sizes are read once */
        if (!all.items[i]->variables && all.items[i]->dtype == DT_I32) emit_value(e, all.items[i]);
    if (d.line_rows)
        emit_value(e, index_div_by(x, d.line_rows, d.line_strips)),
            emit_value(e, index_mod_by(x, d.line_rows, d.line_strips));
    if (tames(&d))
        emit_tamer(d.bytes, t, d.runs.length, d.strips_outermost ? 1 : d.block_strips,
                   !d.strips_outermost && c->g.extent == 1);
    if (d.widens) emit_workspace(r, "f32", 4, "widened", c->k.extent * t->width);
    if (d.runs.is_scattered)
        emit_workspace(r, value_type(t->type), dtype_size(t->type), "strip_copy", t->rows * d.runs.length);
    else if (d.bytes && expr_is_guarded(d.a))
        emit_zero_codes(r, d.bytes->operands, d.runs.length);
    else if (expr_is_guarded(d.a))
        emit_line(e, "static const %s zeros[%" PRId64 "];", value_type(d.a->dtype), d.runs.length);

    int64_t fetching = t->width * dtype_size(c->dtype) / 8 / min64(d.strips, 4); /* the weights come from memory */
    int64_t tile_cost = c->k.extent / (d.bytes ? 2 : 1) * (t->rows * t->vectors + fetching) +
                        t->rows * t->vectors * vector_cost(r, k->value, c->sum->variables);
    if (c->g.extent > 1) r->sweep = sweep_of_axis(x, c->g);
    (d.strips_outermost ? emit_by_strips : emit_by_panels)(&d, tile_cost);
    return r;
}
