/* Depthwise convolutions of bytes. A channel's codes from four rows of the image are stacked in its lane, so one
 * product does a whole column of a small window, and neighbouring pixels share their stacks.
 *
 * A row in the padding has its weights cleared, and reads any memory. A column there is the zero point. */
#include "backend/cpu/quantised.h"

enum { STACK = 4, WHOLE = -1 };

/* The codes, in terms of a pixel's place and a tap's. */
typedef struct Stacks {
    const Expr *line, *x, *ky, *kx;
    const Expr *load, *row_guard, *column_guard;
    int64_t pitch;      /* elements from a column of the image to the next */
    const Node *packed; /* the weights as [panels, stacks * taps across, width] */
} Stacks;

static bool sort_guards(Exprs *x, Stacks *s, const Expr *guard) {
    if (guard->op == OP_AND) return sort_guards(x, s, guard->sources[0]) && sort_guards(x, s, guard->sources[1]);
    uint64_t down = s->line->variables | s->ky->variables, across = s->x->variables | s->kx->variables;
    if (guard->variables & ~down && guard->variables & ~across) return false;
    const Expr **side = guard->variables & across ? &s->column_guard : &s->row_guard;
    *side = expr_binary(x, OP_AND, *side, guard);
    return true;
}

static bool find_pitch(const CpuRoutine *r, Stacks *s) {
    Exprs *x = r->kernel->exprs;
    const Contraction *c = r->kernel->product;
    const Expr *rest = s->load->sources[0];
    int64_t channel, pixel, tap;
    if (!index_split(x, rest, c->g.variable, &rest, &channel) || !index_split(x, rest, s->x, &rest, &pixel) ||
        !index_split(x, rest, s->kx, &rest, &tap))
        return false;
    s->pitch = c->width > 1 ? pixel / c->window.stride[1] : tap / c->window.dilation[1];
    return channel == 1 && s->pitch >= 0 && (c->width == 1 || pixel == s->pitch * c->window.stride[1]) &&
           (c->taps[1] == 1 || tap == s->pitch * c->window.dilation[1]);
}

/* [1, stacks * taps across, channels] */
static const Node *stacked_weights(Graph *g, const Contraction *c, const Node *weights) {
    int64_t rows = round_up(c->taps[0], STACK), channels = c->g.extent;
    weights = node_reshape(g, weights, SHAPE(channels, c->taps[0], c->taps[1]));
    weights = node_pad(g, weights, (int64_t[3]){0}, (int64_t[]){0, rows - c->taps[0], 0}, (Scalar){0});
    weights = node_reshape(g, weights, SHAPE(channels, rows / STACK, STACK, c->taps[1]));
    weights = node_reshape(g, node_permute(g, weights, (int[]){1, 3, 2, 0}), SHAPE(1, rows * c->taps[1], channels));
    return bytes_in_steps(g, weights, STACK);
}

ByteWork *stacked_work(CpuRoutine *r) {
    Exprs *x = r->kernel->exprs;
    const Contraction *c = r->kernel->product;
    ByteOperands operands = byte_operands(r->kernel);
    if (!operands.codes || c->channels * c->n.extent > 1 || c->g.extent < r->target->lanes ||
        max64(c->taps[0], c->taps[1]) > MOST_STACKED_TAPS)
        return NULL;
    Stacks s = {index_variable(x, c->m.extent / c->width),
                index_variable(x, c->width),
                index_variable(x, c->taps[0]),
                index_variable(x, c->taps[1]),
                .row_guard = expr_bool(x, true),
                .column_guard = expr_bool(x, true)};
    Substitution digits = {.exprs = x};
    substitution_set(&digits, c->m.variable, index_scale_add(x, s.line, c->width, s.x));
    substitution_set(&digits, c->k.variable, index_scale_add(x, s.ky, c->taps[1], s.kx));
    s.load = substitute(&digits, operands.codes);
    if (s.load->op != OP_LOAD || !sort_guards(x, &s, s.load->sources[1]) || !find_pitch(r, &s)) return NULL;
    ByteWork *w = byte_work_on_quads(r, operands, stacked_weights(r->program->schedule->graph, c, operands.weights));
    w->stacks = job_copy(x->job, &s, sizeof s);
    return w;
}

static const Expr *at_tap(const ByteWork *w, const Expr *e, const Expr *first_pixel, int pixel, int64_t ky,
                          int64_t kx) {
    Exprs *x = w->r->kernel->exprs;
    const Contraction *c = w->r->kernel->product;
    Substitution s = {.exprs = x};
    substitution_set(&s, c->g.variable, index_const(x, 0));
    substitution_set(&s, w->stacks->line, index_div(x, first_pixel, c->width));
    substitution_set(&s, w->stacks->x, index_offset(x, index_mod(x, first_pixel, c->width), pixel));
    substitution_set(&s, w->stacks->ky, index_const(x, ky));
    substitution_set(&s, w->stacks->kx, index_const(x, kx));
    return substitute(&s, e);
}

/* Declares row0, row1 and so on, and for each stack which of its bytes are inside the image. */
static void emit_rows(const ByteWork *w, const Expr *first_pixel) {
    CpuRoutine *r = w->r;
    Emitter *e = &r->emitter;
    const Stacks *s = w->stacks;
    for (int ky = 0; ky < r->kernel->product->taps[0]; ky++) {
        const char *inside = emit_value(e, at_tap(w, s->row_guard, first_pixel, 0, ky, 0));
        const char *row =
            emit_address(r, s->load->buffer, false, at_tap(w, s->load->sources[0], first_pixel, 0, ky, 0));
        emit_line(e, "const u8 *const row%d = %s ? (const u8 *)(%s) : anything;", ky, inside, row);
        if (ky % STACK == 0) emit_line(e, "u32 inside%d = 0;", ky / STACK);
        emit_line(e, "inside%d |= %s ? 0xffu << %d : 0;", ky / STACK, inside, 8 * (ky % STACK));
    }
}

static int64_t column_of(const Contraction *c, int pixel, int64_t kx) {
    return pixel * c->window.stride[1] + kx * c->window.dilation[1];
}

static int64_t last_column(const Contraction *c, Placement at) { return column_of(c, at.rows - 1, c->taps[1] - 1); }

/* Adds one stack's products to the sums of a vector, whose weights are w<stack>_<kx>. Each column is loaded once.
 * Unless `half` is WHOLE, it does only the even rows or the odd ones, as int16. */
static void emit_stack(const ByteWork *w, Placement at, ByteWay way, int vector, int stack, int half) {
    CpuRoutine *r = w->r;
    Emitter *e = &r->emitter;
    const Contraction *c = r->kernel->product;
    int rows = (int)min64(c->taps[0] - stack * STACK, STACK);
    if (half >= rows) return;
    const char *weights[MOST_STACKED_TAPS] = {0};
    for (int kx = 0; kx < c->taps[1]; kx++)
        weights[kx] = half == WHOLE ? FORMAT("w%d_%d", stack, kx)
                                    : emit_temporary(e, "v_i32", "half_of_weights(%d, w%d_%d)", half, stack, kx);
    for (int64_t column = 0, next; column <= last_column(c, at); column = next) {
        const char *codes = NULL;
        next = INT64_MAX;
        for (int i = 0; i < at.rows * c->taps[1]; i++) {
            int pixel = i % at.rows, kx = i / at.rows;
            if (column_of(c, pixel, kx) > column) next = min64(next, column_of(c, pixel, kx));
            if (column_of(c, pixel, kx) != column) continue;
            if (!codes) {
                const char *inside = emit_value(e, at_tap(w, w->stacks->column_guard, at.first_row, pixel, 0, kx));
                const char *place = FORMAT("%d, rows%d, %" PRId64, rows, stack, column * w->stacks->pitch);
                codes =
                    half == WHOLE
                        ? emit_temporary(e, "v_i32", "%s ? shifted_codes(%d, stack_rows(%s)) : zero", inside,
                                         is_signed(w), place)
                        : emit_temporary(e, "v_i32",
                                         "%s ? stack_half(%d, %s) ^ code_shift(%d) * 0x10001 : half_of_codes(0, zero)",
                                         inside, half, place, is_signed(w));
            }
            const char *sum = FORMAT("sums[%d][%d]", pixel, vector);
            int number = register_of_sum(r, pixel, vector);
            if (half == WHOLE)
                emit_add_quads(w, way, number, sum, codes, weights[kx]);
            else
                emit_line(e, "add_shorts(%d, %s, %s, %s);", number, sum, codes, weights[kx]);
        }
    }
}

static void emit_vector_sums(const ByteWork *w, Placement at, const Expr *panel, ByteWay way, int vector) {
    CpuRoutine *r = w->r;
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Contraction *c = r->kernel->product;
    int64_t lanes = r->target->lanes, stacks = ceil_div(c->taps[0], STACK), width = at.vectors * lanes;
    const Expr *channel = lanes_of_block(r, index_offset(x, at.first_block, vector), c->g.extent);
    const char *first = emit_value(e, expr_replace(x, channel, r->lane, index_const(x, 0)));
    const char *weights =
        emit_address(r, (Buffer){schedule_constant(r->program->schedule, w->stacks->packed)}, false,
                     index_scale_add(x, panel, stacks * c->taps[1] * width, index_const(x, vector * lanes)));
    emit_open(e, "%s", "");
    emit_line(e, "v_i32 excess = {0};");
    for (int i = 0; i < stacks * c->taps[1]; i++) {
        int stack = i / (int)c->taps[1], kx = i % (int)c->taps[1];
        emit_line(e, "const v_i32 w%d_%d = load_i32(%s + %" PRId64 ") & (i32)inside%d;", stack, kx, weights, i * width,
                  stack);
        if (!expr_is_int(w->operands.zero, is_arm(r->target) ? 128 * !is_signed(w) : -128 * is_signed(w)))
            emit_add_quads(w, way, register_of_sum(r, 0, vector), "excess", "zero", FORMAT("w%d_%d", stack, kx));
    }
    emit_line(e, "UNROLL for (i32 i = 0; i < %d; i++) sums[i][%d] = -excess;", at.rows, vector);
    for (int stack = 0; stack < stacks; stack++) {
        Text rows = {.job = x->job};
        for (int ky = stack * STACK; ky < min64(c->taps[0], (stack + 1) * STACK); ky++)
            text_printf(&rows, "row%d + %s, ", ky, first);
        emit_line(e, "const u8 *const rows%d[] = {%s};", stack, text_string(&rows));
        bool in_halves = way == BY_HALVES && r->target->has_avx2;
        for (int half = 0; half <= in_halves; half++) emit_stack(w, at, way, vector, stack, in_halves ? half : WHOLE);
    }
    emit_close(e);
}

void emit_stacked_sums(ByteWork *w, Placement at, const Expr *panel) {
    CpuRoutine *r = w->r;
    Emitter *e = &r->emitter;
    const Contraction *c = r->kernel->product;
    w->stacks->packed = pack_panels(r, w->weights, (int64_t)at.vectors * r->target->lanes);
    emit_workspace(r, "u8", 1, "anything", last_column(c, at) * w->stacks->pitch + c->g.extent);
    emit_rows(w, at.first_row);
    emit_sums(r, DT_I32, at.rows, at.vectors);
    emit_line(e, "const v_i32 zero = splat_i32((u8)(%s + code_shift(%d)) * 0x01010101u);",
              emit_value(e, w->operands.zero), is_signed(w));
    for (int way = 0; way < w->way_count; way++) {
        open_way(w, way);
        for (int v = 0; v < at.vectors; v++) emit_vector_sums(w, at, panel, w->ways[way], v);
        emit_close(e);
    }
}
