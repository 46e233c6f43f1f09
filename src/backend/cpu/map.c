/* Elementwise work and reductions. The lanes run along whichever axis is most nearly contiguous. */
#include "backend/cpu/vector.h"

enum {
    BLOCKS_IN_AN_ITEM = 256,
    LEAST_CHAINED_STEPS = 16, /* a row this long keeps four totals, so that a step need not wait for the last */
    STEPS_IN_A_BANKING = 256, /* a power of two */
    MOST_UNROLLED_STEPS = 9,
    MOST_UNROLLED_COST = 24,
    LEAST_TURNED = 3,
    STRETCH = 512,        /* elements of a row that is written turned */
    LEAST_KEPT_COST = 12, /* a dearer term is kept for the row's later passes, as softmax's exponentials are */
    MOST_KEPT_STEPS = 8 << 10
};

/* A kernel's axes, with the one that the lanes run along taken out. */
typedef struct {
    AxisList outer, inner;
    Axis lanes;
    bool lanes_are_inner;
    int64_t blocks; /* vectors along `lanes` */
    int64_t steps;  /* vectors in one pass over a row */
    Axis across;    /* where the store is contiguous, if the lanes are elsewhere; it is then the innermost loop */
    const Expr *row_block;
    double cost;   /* of each element */
    ExprList kept; /* terms whose values are in kept0, kept1 and so on */
} Loops;

static Axis axis_across(const Kernel *k, Axis lanes) {
    for (int i = 0; !k->inner.count && i < k->outer.count; i++) {
        const Expr *base;
        int64_t stride;
        Axis axis = k->outer.items[i];
        if (axis.variable != lanes.variable && index_split(k->exprs, k->index, axis.variable, &base, &stride) &&
            stride == 1)
            return axis;
    }
    return (Axis){index_const(k->exprs, 0), 1};
}

/* Whether to compute a square of vectors, and turn it in registers. */
static bool transposes(const CpuRoutine *r, Axis across) {
    DType t = r->kernel->target.tensor->dtype;
    return across.extent >= LEAST_TURNED && dtype_size(t) == 4 && !r->kernel->wanted;
}

/* Whether each lane's results along `across` are bytes that fill it, as the channels of a quantised image do. */
static bool fills_lanes(const Kernel *k, Axis lanes, Axis across) {
    const Expr *rest;
    int64_t pitch;
    DType t = k->target.tensor->dtype;
    return across.extent == 4 && dtype_is_int(t) && dtype_size(t) == 1 && !across.live && !k->wanted &&
           index_split(k->exprs, k->index, lanes.variable, &rest, &pitch) && pitch == 4;
}

static bool reaches(Exprs *x, const Expr *root, const Expr *e) {
    ExprList all = expr_reach(x, &root, 1);
    for (int i = 0; i < all.count; i++)
        if (all.items[i] == e) return true;
    return false;
}

static int passes_reading(const Kernel *k, const Expr *load) {
    int passes = reaches(k->exprs, k->value, load);
    for (int i = 0; i < k->reductions.count; i++) passes += reaches(k->exprs, k->reductions.items[i].term, load);
    return (int)max64(passes, 1);
}

static double cost_with_lanes_on(CpuRoutine *r, ExprList all, Axis axis) {
    const Kernel *k = r->kernel;
    Exprs *x = k->exprs;
    int64_t blocks = ceil_div(axis.extent, r->target->lanes);
    Substitution s = {.exprs = x};
    substitution_set(&s, axis.variable, lanes_of_block(r, index_variable(x, blocks), axis.extent));
    double cost = vector_access_cost(r, substitute(&s, k->index), true);
    if (transposes(r, axis_across(k, axis))) cost = 4;
    if (fills_lanes(k, axis, axis_across(k, axis))) cost = 2;
    if (!k->stores_inner) cost = (expr_depends(k->index, axis.variable) ? cost : 16) / (double)axes_points(k->inner);
    for (int i = 0; i < all.count; i++) {
        const Expr *e = all.items[i];
        if (e->op != OP_LOAD) {
            cost += expr_depends(e, axis.variable) ? 0.5 : 0.25;
            continue;
        }
        int access = vector_access_cost(r, substitute(&s, e->sources[0]), false);
        bool masked = substitute(&s, e->sources[1])->variables & r->lane->variables;
        if (access > 4) access *= passes_reading(k, e);
        cost += !masked ? access : access == 1 && e->buffer.tensor->dtype == DT_F32 ? 3 : access + 4;
    }
    return cost * (double)blocks / (double)axis.extent;
}

static Loops choose_loops(CpuRoutine *r, ExprList all) {
    const Kernel *k = r->kernel;
    Loops loops = {.lanes = {index_const(k->exprs, 0), 1}};
    const AxisList lists[] = {k->outer, k->inner};
    for (int inner = 0; inner < 2; inner++)
        for (int i = 0; i < lists[inner].count; i++) {
            double cost = cost_with_lanes_on(r, all, lists[inner].items[i]);
            if (loops.cost > 0 && cost > loops.cost) continue;
            loops = (Loops){.lanes = lists[inner].items[i], .lanes_are_inner = inner, .cost = cost};
        }
    loops.across = axis_across(k, loops.lanes);
    for (int inner = 0; inner < 2; inner++)
        for (int i = 0; i < lists[inner].count; i++) {
            Axis axis = lists[inner].items[i];
            if (axis.variable != loops.lanes.variable && axis.variable != loops.across.variable)
                PUSH(k->exprs->job, *(inner ? &loops.inner : &loops.outer), axis);
        }
    loops.blocks = ceil_div(loops.lanes.extent, r->target->lanes);
    loops.steps = loops.across.extent * axes_points(loops.inner) * (loops.lanes_are_inner ? loops.blocks : 1);
    loops.row_block = index_variable(k->exprs, loops.lanes_are_inner ? loops.blocks : 1);
    return loops;
}

/* A last axis that cannot fill a vector, as the channels of a group, may do better as one with the axis before it. */
static void join_short_axis(CpuRoutine *r) {
    const Kernel *k = r->kernel;
    int count = k->outer.count;
    if (count < 2 || k->reductions.count || k->inner.count || k->wanted || kernel_varies(k)) return;
    const Axis *last = k->outer.items + count - 2;
    if (r->target->lanes % last[1].extent || last[1].extent == r->target->lanes) return;
    Kernel *joined = job_copy(k->exprs->job, k, sizeof *k);
    Axis both = {index_variable(k->exprs, last[0].extent * last[1].extent), last[0].extent * last[1].extent};
    Substitution s = {.exprs = k->exprs};
    axes_from_flat(&s, last, 2, both.variable);
    joined->index = substitute(&s, k->index);
    joined->value = substitute(&s, k->value);
    joined->outer = (AxisList){0};
    for (int i = 0; i < count - 1; i++) PUSH(k->exprs->job, joined->outer, i < count - 2 ? k->outer.items[i] : both);
    double apart = choose_loops(r, kernel_expressions(k)).cost;
    r->kernel = joined;
    Loops loops = choose_loops(r, kernel_expressions(joined));
    if (loops.cost >= apart || loops.lanes.variable != both.variable) r->kernel = k;
}

static const Expr *live_blocks(const CpuRoutine *r, Axis axis) {
    return index_ceil_div(r->kernel->exprs, live_count(r->kernel->exprs, axis), r->target->lanes);
}

typedef struct {
    Substitution lanes;
    const Expr *step;
} Pass;

/* Opens the loops of one pass over a row. Lanes that run along the row need a loop of their own. */
static Pass open_row(CpuRoutine *r, const Loops *loops) {
    Emitter *e = &r->emitter;
    Pass pass = {{.exprs = e->exprs}, index_const(e->exprs, 0)};
    emit_open(e, "%s", "");
    for (int i = 0; i < loops->inner.count; i++) {
        Axis axis = loops->inner.items[i];
        if (loops->steps <= MOST_UNROLLED_STEPS && !r->kernel->stores_inner && !axis.live) emit_line(e, "UNROLL");
        emit_axis_loops(e, &axis, 1, FORMAT("r%d_", i));
        pass.step = index_scale_add(e->exprs, pass.step, axis.extent, axis.variable);
    }
    if (loops->lanes_are_inner) {
        Axis blocks = {loops->row_block, loops->blocks, loops->lanes.live ? live_blocks(r, loops->lanes) : NULL};
        if (loops->blocks > 1) emit_axis_loops(e, &blocks, 1, "block");
        substitution_set(&pass.lanes, loops->lanes.variable, lanes_of_block(r, loops->row_block, loops->lanes.extent));
        pass.step = index_scale_add(e->exprs, pass.step, loops->blocks, loops->row_block);
    }
    for (int i = 0; i < loops->kept.count; i++)
        emit_bind(e, substitute(&pass.lanes, loops->kept.items[i]), FORMAT("kept%d[%s]", i, emit_value(e, pass.step)));
    return pass;
}

static bool is_worth_keeping(const CpuRoutine *r, const Loops *loops, const Expr *term, const Expr *stored) {
    if (!r->kernel->stores_inner || loops->steps > MOST_KEPT_STEPS || term->dtype != DT_F32) return false;
    if (!expr_depends(term, loops->lanes_are_inner ? loops->lanes.variable : r->lane)) return false;
    return reaches(r->kernel->exprs, stored, term) && vector_cost(r, term, ~(uint64_t)0) >= LEAST_KEPT_COST;
}

/* The lanes that are inside the row, and that the vector before did not count. */
static const char *render_fresh_lanes(CpuRoutine *r, const Loops *loops) {
    int64_t overlap = loops->blocks * r->target->lanes - loops->lanes.extent;
    if (loops->blocks == 1) return FORMAT("lane_numbers < %d", r->active);
    return FORMAT("lane_numbers >= (%s == %" PRId64 " ? %" PRId64 " : 0)", emit_value(&r->emitter, loops->row_block),
                  loops->blocks - 1, overlap);
}

/* Leaves the combination of all lanes in each. */
static void emit_fold(CpuRoutine *r, Op combine, DType t, const char *totals) {
    for (int distance = r->target->lanes / 2; distance; distance /= 2) {
        int64_t order[MOST_LANES];
        for (int i = 0; i < MOST_LANES; i++) order[i] = i ^ distance;
        const char *swapped =
            emit_temporary(&r->emitter, FORMAT("v_%s", lane_type(t)), "%s", render_shuffle(r, totals, totals, order));
        emit_line(&r->emitter, "%s = %s;", totals,
                  render_vector_operation(r->program->job, combine, t, totals, swapped));
    }
}

/* A float32 total far larger than its terms drops their digits, so now and then it moves to a float64 one. */
static void emit_banking(CpuRoutine *r, const char *bank, const char *const *totals, int chains, const Expr *step) {
    Emitter *e = &r->emitter;
    emit_open(e, "if (__builtin_expect(!(~%s & %d), 0))", emit_value(e, step), STEPS_IN_A_BANKING - 1);
    for (int i = 1; i < chains; i++) emit_line(e, "%s += %s, %s = (v_f32){0};", totals[0], totals[i], totals[i]);
    emit_line(e, "%s += convert(%s, v_f64), %s = (v_f32){0};", bank, totals[0], totals[0]);
    emit_close(e);
}

static void emit_reduction(CpuRoutine *r, Loops *loops, int number, const Expr *term, const Expr *counts, bool keep) {
    Emitter *e = &r->emitter;
    Job *job = r->program->job;
    const Reduction *reduction = &r->kernel->reductions.items[number];
    DType t = reduction->result->dtype;
    const char *type = FORMAT("v_%s", lane_type(t)), *totals[4];
    const char *start =
        FORMAT("splat_%s(%s)", lane_type(t), render_constant(job, t, op_identity(reduction->combine, t)));
    int chains = loops->steps >= LEAST_CHAINED_STEPS ? COUNT(totals) : 1;
    for (int i = 0; i < chains; i++)
        emit_line(e, "%s %s = %s;", type, totals[i] = FORMAT("total%d_%d", number, i), start);
    bool banks = reduction->combine == OP_ADD && t == DT_F32 && loops->steps > 2 * STEPS_IN_A_BANKING;
    const char *bank = FORMAT("bank%d", number);
    if (banks) emit_line(e, "v_f64 %s = {0};", bank);
    if (keep) emit_workspace(r, type, 4 * r->target->lanes, FORMAT("kept%d", loops->kept.count), loops->steps);

    int depth = e->depth;
    Pass pass = open_row(r, loops);
    const Expr *each = substitute(&pass.lanes, term);
    if (keep) {
        emit_line(e, "kept%d[%s] = %s;", loops->kept.count, emit_value(e, pass.step), emit_vector(r, each));
        PUSH(job, loops->kept, term);
    }
    if (counts)
        each = expr_select(e->exprs, substitute(&pass.lanes, counts), each,
                           expr_const(e->exprs, t, op_identity(reduction->combine, t)));
    const char *terms = emit_vector(r, each);
    if (loops->lanes_are_inner && loops->lanes.extent % r->target->lanes)
        terms = emit_temporary(e, type, "%s", render_vector_select(job, t, render_fresh_lanes(r, loops), terms, start));
    const char *next =
        emit_temporary(e, type, "%s", render_vector_operation(job, reduction->combine, t, totals[0], terms));
    for (int i = 0; i < chains; i++) emit_line(e, "%s = %s;", totals[i], i + 1 < chains ? totals[i + 1] : next);
    if (banks) emit_banking(r, bank, totals, chains, pass.step);
    emit_close_to(e, depth);

    for (int i = chains - 1; i > 0; i--)
        emit_line(e, "%s = %s;", totals[i / 2],
                  render_vector_operation(job, reduction->combine, t, totals[i / 2], totals[i]));
    if (banks) emit_line(e, "%s += convert(%s, v_f32);", totals[0], bank);
    if (loops->lanes_are_inner) {
        emit_fold(r, reduction->combine, t, totals[0]);
        emit_bind(e, reduction->result, emit_temporary(e, value_type(t), "%s[0]", totals[0]));
    } else {
        bind_vector(r, reduction->result, totals[0]);
    }
}

/* Swaps the blocks on either side of the diagonal of `square`, at each size of block. */
static void emit_transpose(CpuRoutine *r, const char *type) {
    int lanes = r->target->lanes;
    for (int size = 1; size < lanes; size *= 2) {
        int64_t upper[MOST_LANES], lower[MOST_LANES];
        for (int i = 0; i < MOST_LANES; i++) {
            upper[i] = i & size ? lanes + i - size : i;
            lower[i] = upper[i] + size;
        }
        emit_open(&r->emitter, "UNROLL for (i32 i = 0; i < LANES; i++)");
        emit_line(&r->emitter, "if (i & %d) continue;", size);
        emit_line(&r->emitter, "const v_%s a = square[i], b = square[i + %d];", type, size);
        emit_line(&r->emitter, "square[i] = %s;", render_shuffle(r, "a", "b", upper));
        emit_line(&r->emitter, "square[i + %d] = %s;", size, render_shuffle(r, "a", "b", lower));
        emit_close(&r->emitter);
    }
}

/* Opens a loop over the squares along `across`, or over one stretch of them, and returns where each starts. */
static const Expr *open_squares(CpuRoutine *r, Axis across, const Expr *stretch) {
    Exprs *x = r->kernel->exprs;
    int64_t lanes = r->target->lanes, squares = ceil_div(across.extent, lanes);
    const Expr *square = across.live ? emit_live_loop(r, "across", live_blocks(r, across))
                                     : emit_loop(&r->emitter, "across", ceil_div(squares, stretch->high + 1));
    square = index_scale_add(x, stretch, square->high + 1, square);
    return index_min(x, index_scale_add(x, square, lanes, index_const(x, 0)), max64(across.extent - lanes, 0));
}

/* Where the result's rows are long and few, threads share them out, and each writes few of them at once. */
static int64_t count_stretches(const CpuRoutine *r, const Loops *loops) {
    bool is_long =
        transposes(r, loops->across) && loops->across.extent > loops->lanes.extent && !kernel_varies(r->kernel);
    return is_long ? ceil_div(loops->across.extent, STRETCH) : 1;
}

static void emit_turned_store(CpuRoutine *r, Axis across, const Expr *start, const Expr *index, const Expr *value) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const char *type = value_type(value->dtype);
    int64_t lanes = r->target->lanes, side = min64(across.extent, lanes);
    emit_line(e, "v_%s square[LANES];", type);
    if (side < lanes)
        emit_line(e, "UNROLL for (i32 i = %" PRId64 "; i < LANES; i++) square[i] = (v_%s){0};", side, type);
    const Expr *position = index_add(
        x, start,
        (vector_cost(r, value, ~(uint64_t)0) <= MOST_UNROLLED_COST ? emit_unrolled : emit_rolled)(r, "row", side));
    emit_line(e, "square[row] = %s;", emit_vector(r, expr_replace(x, value, across.variable, position)));
    emit_close(e);
    emit_transpose(r, type);
    index = expr_replace(x, index, across.variable, start);

    /* Where short rows lie end to end, each is stored as a whole vector, whose excess the next row overwrites. */
    const Expr *rest;
    int64_t pitch;
    bool packed = index_split(x, index, r->lane, &rest, &pitch) && pitch == side;
    for (int i = 0; i < r->active; i++)
        emit_line(e, "store_%s(%s, square[%d], %" PRId64 ");", type,
                  emit_address(r, r->kernel->target, true, expr_replace(x, index, r->lane, index_const(x, i))), i,
                  packed && (r->active - i) * side >= lanes ? lanes : side);
}

static void emit_filled_store(CpuRoutine *r, Axis across, const Expr *index, const Expr *value) {
    Exprs *x = r->kernel->exprs;
    const Expr *zero = index_const(x, 0);
    const char *lanes = "(v_i32){0}";
    for (int i = 0; i < across.extent; i++)
        lanes = FORMAT("%s | (%s & 0xff) << %d", lanes,
                       emit_vector(r, expr_replace(x, value, across.variable, index_const(x, i))), 8 * i);
    index = expr_replace(x, expr_replace(x, index, across.variable, zero), r->lane, zero);
    emit_line(&r->emitter, "store_i32((i32 *)(%s), %s, %d);", emit_address(r, r->kernel->target, true, index), lanes,
              r->active);
}

/* Vectors widen narrow elements to 32 bits, so a plain run of them is quicker to copy as bytes. */
static bool emit_copy(CpuRoutine *r) {
    const Kernel *k = r->kernel;
    Exprs *x = k->exprs;
    const Expr *load = k->value, *from, *to;
    DType t = k->target.tensor->dtype;
    if (k->outer.count != 1 || k->outer.items[0].live || k->inner.count || load->op != OP_LOAD || expr_is_guarded(load))
        return false;
    if (load->buffer.tensor->dtype != t || dtype_size(t) >= 4 || t == DT_BOOL) return false;
    Axis axis = k->outer.items[0];
    int64_t steps[2], run = BLOCKS_IN_AN_ITEM * CACHE_LINE;
    if (!index_split(x, load->sources[0], axis.variable, &from, &steps[0]) ||
        !index_split(x, k->index, axis.variable, &to, &steps[1]) || steps[0] != 1 || steps[1] != 1 || axis.extent < run)
        return false;
    const Expr *item = open_items(r, ceil_div(axis.extent, run), 2 * BLOCKS_IN_AN_ITEM * dtype_size(t));
    const Expr *start = index_min(x, index_scale_add(x, item, run, index_const(x, 0)), axis.extent - run);
    const char *source = emit_address(r, load->buffer, false, index_add(x, from, start));
    emit_line(&r->emitter, "__builtin_memcpy(%s, %s, %" PRId64 ");",
              emit_address(r, k->target, true, index_add(x, to, start)), source, run * dtype_size(t));
    return true;
}

/* Dividing by sizes that vary is slow, so an item takes several positions of the last outer axis. */
static const Expr *open_live_points(CpuRoutine *r, const Loops *loops, const Expr *runs, int64_t vectors, int64_t cost,
                                    Substitution *s) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    AxisList outer = loops->outer;
    Axis last = outer.count ? outer.items[--outer.count] : (Axis){index_const(x, 0), 1};
    int64_t together = min64(ceil_div(BLOCKS_IN_AN_ITEM, vectors), last.extent);
    const Expr *stretches = index_ceil_div(x, live_count(x, last), together);
    const Expr *item = open_live_items(r, index_mul(x, index_mul(x, live_points(x, outer), stretches), runs),
                                       together * vectors * cost);
    const Expr *point = index_div_by(x, item, runs), *run = index_mod_by(x, item, runs);
    const Expr **coordinates = NEW(x->job, const Expr *, outer.count);
    live_coordinates(x, outer, index_div_by(x, point, stretches), coordinates);
    for (int i = 0; i < outer.count; i++) {
        emit_value(e, coordinates[i]);
        substitution_set(s, outer.items[i].variable, coordinates[i]);
    }
    emit_value(e, run);
    const Expr *start = index_mul(x, index_mod_by(x, point, stretches), index_const(x, together));
    const char *from = emit_value(e, start);
    emit_open(e, "ROLL for (i32 at = %s; at < %s; at++)", from,
              emit_value(e, expr_binary(x, OP_MIN, index_offset(x, start, together), live_count(x, last))));
    emit_bind(e, last.variable, "at");
    return run;
}

static const Expr *open_fixed_points(CpuRoutine *r, const Loops *loops, int64_t runs, int64_t run, int64_t cost,
                                     Substitution *s) {
    Exprs *x = s->exprs;
    const Expr *item = open_items(r, axes_points(loops->outer) * runs, run * loops->steps * cost);
    if (loops->outer.count) {
        r->sweep = sweep_of_axis(x, loops->outer.items[0]);
    } else if (runs > 1) {
        int64_t length = run * r->target->lanes, extent = loops->lanes.extent;
        const Expr *start = index_scale_add(x, item, length, index_const(x, 0));
        r->sweep = (Sweep){loops->lanes,
                           1,
                           {item, runs},
                           index_min(x, start, extent - r->target->lanes),
                           index_min(x, index_offset(x, start, length), extent)};
    }
    axes_from_flat(s, loops->outer.items, loops->outer.count, index_div(x, item, runs));
    return index_mod(x, item, runs);
}

/* The lanes of an exact kernel. The last vector moves back from the true end, and a shorter axis is done one element at
 * a time. Returns NULL if that is all. */
static const Expr *exact_lanes(CpuRoutine *r, const Loops *loops, const Expr *block, Substitution *s) {
    Emitter *e = &r->emitter;
    Exprs *x = e->exprs;
    const Kernel *k = r->kernel;
    int64_t lanes = r->target->lanes;
    int depth = e->depth;
    emit_open(e, "if (%s)", emit_value(e, index_below(x, loops->lanes.live, lanes)));
    emit_axis_loops(e, &loops->lanes, 1, "each");
    if (loops->across.extent > 1) emit_axis_loops(e, &loops->across, 1, "across");
    emit_store(e, k->target, substitute(s, k->index), substitute(s, k->value));
    emit_close_to(e, depth);
    if (loops->lanes.extent < lanes) return NULL;
    emit_open(e, "else");
    r->active = (int)lanes;
    const Expr *start =
        expr_binary(x, OP_MIN, index_mul(x, block, index_const(x, lanes)), index_offset(x, loops->lanes.live, -lanes));
    return index_add(x, expr_binary(x, OP_MAX, start, index_const(x, 0)), r->lane);
}

CpuRoutine *cpu_map(Program *p, const Kernel *k) {
    CpuRoutine *r = routine_begin(p, k);
    Emitter *e = &r->emitter;
    Exprs *x = k->exprs;
    if (k->wanted) emit_line(e, "if (!%s) return;", emit_value(e, k->wanted));
    if (emit_copy(r)) return r;
    join_short_axis(r);
    k = r->kernel;
    Loops loops = choose_loops(r, kernel_expressions(k));
    int64_t cost = 1 + vector_cost(r, k->value, ~(uint64_t)0);
    for (int i = 0; i < k->reductions.count; i++) cost += 1 + vector_cost(r, k->reductions.items[i].term, ~(uint64_t)0);

    /* An item is one point of the other outer axes, and a run of vectors if the lanes are on an outer axis too. */
    const Expr *blocks = loops.lanes_are_inner ? index_const(x, 1) : live_blocks(r, loops.lanes);
    int64_t runs = ceil_div(blocks->high, ceil_div(BLOCKS_IN_AN_ITEM, loops.steps)), run = ceil_div(blocks->high, runs);
    if (loops.across.extent > 1) run = max64(run, CACHE_LINE / 4); /* reads whole lines */
    int64_t stretches = count_stretches(r, &loops);
    loops.steps = ceil_div(loops.steps, stretches);
    Substitution s = {.exprs = x};
    const Expr *which = axes_vary(loops.outer) || blocks->op != OP_CONST
                            ? open_live_points(r, &loops, index_ceil_div(x, blocks, run), run * loops.steps, cost, &s)
                            : open_fixed_points(r, &loops, ceil_div(blocks->high, run) * stretches, run, cost, &s);
    const Expr *stretch = index_mod(x, which, stretches);
    which = index_div(x, which, stretches);
    if (stretches > 1 && !loops.outer.count) r->sweep = (Sweep){0};
    const Expr *square = transposes(r, loops.across) && stretches == 1 ? open_squares(r, loops.across, stretch) : NULL;
    Substitution lanes = {.exprs = x};
    if (!loops.lanes_are_inner) {
        const Expr *start = index_scale_add(x, which, run, index_const(x, 0));
        const char *from = emit_value(e, start),
                   *to = emit_value(e, expr_binary(x, OP_MIN, index_offset(x, start, run), blocks));
        emit_open(e, "for (i32 block = %s; block < %s; block++)", from, to);
        const Expr *block = emit_named_index(e, "block", blocks->high);
        const Expr *position = k->wanted && loops.lanes.live ? exact_lanes(r, &loops, block, &s)
                                                             : lanes_of_block(r, block, loops.lanes.extent);
        if (!position) return r;
        substitution_set(&lanes, loops.lanes.variable, position);
    }
    if (stretches > 1) square = open_squares(r, loops.across, stretch);
    const Expr *index = substitute(&lanes, substitute(&s, k->index)),
               *value = substitute(&lanes, substitute(&s, k->value));
    for (int i = 0; i < k->reductions.count; i++) {
        const Expr *term = substitute(&lanes, substitute(&s, k->reductions.items[i].term));
        const Expr *counts = substitute(&lanes, substitute(&s, k->reductions.items[i].counts));
        emit_reduction(r, &loops, i, term, counts, is_worth_keeping(r, &loops, term, value));
    }
    if (square) {
        emit_turned_store(r, loops.across, square, index, value);
        return r;
    }
    if (fills_lanes(k, loops.lanes, loops.across)) {
        emit_filled_store(r, loops.across, index, value);
        return r;
    }
    if (loops.across.extent > 1) emit_axis_loops(e, &loops.across, 1, "across");
    s = k->stores_inner ? open_row(r, &loops).lanes : (Substitution){.exprs = x};
    if (loops.lanes_are_inner && !k->stores_inner)
        emit_store(e, k->target, index, value);
    else
        emit_vector_store(r, k->target, substitute(&s, index), substitute(&s, value));
    return r;
}
