/* Writes the launches of an attention kernel. */
#include "backend/cuda/attention.h"

#include "backend/cuda/operands.h"
#include "backend/gpu/attention/attention.h"
#include <string.h>

extern const char embedded_cuda_attention[], embedded_cuda_attention_pipeline[];

enum { MAP_UNIT = 8 /* elements, which is the copy engine's alignment */ };

/* ---- Skipping ---- */

typedef struct {
    Buffer doubts, is_second;
} Skipping;

static Buffer constant_flag(const Kernel *k, bool value) {
    return (Buffer){schedule_constant(k->schedule, node_scalar(k->schedule->graph, DT_I32, (Scalar){.i = value})), 0};
}

/* Declares `skipping`. Its flag is the part's next parameter, whose number this returns. */
static int emit_skipping(Part *part, const AttentionTile *t, int64_t warps) {
    Emitter *e = &part->emitter;
    if (!t->skips) {
        emit_line(e, "const Skipping skipping = {};");
        return -1;
    }
    Buffer doubts = {schedule_scratch(part->kernel->schedule, DT_U32, warps), 0};
    int flag = e->parameters.count;
    PUSH(part->program->job, e->parameters, (Parameter){constant_flag(part->kernel, false)});
    emit_line(e, "const Skipping skipping = {%s, *p%d != 0};", emit_buffer(e, doubts, true), flag);
    return flag;
}

/* The second launch is the same code, with the flag set. */
static void add_launches(Part *part, int flag, int threads, bool is_persistent, int resident) {
    Program *p = part->program;
    for (int second = 0; second <= (flag >= 0); second++) {
        if (second) part->emitter.parameters.items[flag].buffer = constant_flag(part->kernel, true);
        Joined joined = cuda_join(p, (PartList){(const Part *[]){part}, 1}, "blockIdx.x");
        joined.launch.block[0] = (uint32_t)threads;
        joined.launch.persistent_cluster = is_persistent || second;
        cuda_add_entry(p, joined, 1, resident);
        Launch *added = &p->calls.items[p->calls.count - 1].launch;
        if (!second) continue;
        added->summary = "attention again, if skipping may have mattered";
        added->flops = added->bytes = 0;
    }
}

/* ---- By wgmma ---- */

/* An operand's map has a last axis that steps by 16 bytes, so a matrix may start anywhere. */
typedef struct {
    Buffer buffer;
    TileMap map;
    const Expr *origin; /* of group and head */
} Rectangle;

static bool find_rectangle(const Kernel *k, const Expr *load, Axis rows, Axis columns, Rectangle *found) {
    Exprs *x = k->exprs;
    const Expr *origin;
    int64_t step, stride;
    if (load->op != OP_LOAD || load->buffer.tensor->dtype != k->attention->dtype || expr_is_guarded(load) ||
        !index_split(x, load->sources[0], columns.variable, &origin, &step) ||
        !index_split(x, origin, rows.variable, &origin, &stride))
        return false;
    if (step != 1 || stride <= 0 || (stride | load->buffer.base) % MAP_UNIT || origin->low < 0 ||
        !index_is_multiple(origin, MAP_UNIT) ||
        origin->variables & ~(k->attention->group.variable->variables | k->attention->head.variable->variables))
        return false;
    *found = (Rectangle){
        load->buffer,
        {.sizes = {(uint32_t)columns.extent, (uint32_t)rows.extent, (uint32_t)(origin->high / MAP_UNIT + 1)},
         .strides = {2 * (uint64_t)stride, 2ULL * MAP_UNIT}},
        index_div(x, origin, MAP_UNIT)};
    return true;
}

/* A map's sizes are fixed, and dead values could be NaN. */
static bool find_rectangles(const Kernel *k, Rectangle found[3]) {
    const Attention *a = k->attention;
    return !kernel_varies(k) && !a->top_index && find_rectangle(k, a->queries, a->query, a->depth, &found[0]) &&
           find_rectangle(k, a->keys, a->key, a->depth, &found[1]) &&
           find_rectangle(k, a->values, a->key, a->column, &found[2]);
}

static void emit_origins(Part *part, const AttentionTile *t, const Rectangle operands[3]) {
    Emitter *e = &part->emitter;
    Substitution s = {.exprs = e->exprs};
    emit_open(e, "const auto origins = [&](i32 matrix)");
    place_row(&s, part->kernel->attention, t, emit_named_index(e, "matrix", t->matrices), index_const(e->exprs, 0),
              NULL);
    const char *origins[3];
    for (int i = 0; i < 3; i++) origins[i] = emit_value(e, substitute(&s, operands[i].origin));
    emit_line(e, "return Origins{%s, %s, %s};", origins[0], origins[1], origins[2]);
    close_lambda(e);
}

static void launch_by_wgmma(Program *p, const Kernel *k, const AttentionTile *t, Rectangle operands[3]) {
    const Attention *a = k->attention;
    cuda_require_wgmma(p);
    cuda_require(p, embedded_cuda_attention_pipeline);
    bool folds = attention_folds(cuda_of(p), t);
    int groups = (int)t->height / 64;
    Part *part = part_begin(p, k, &cuda_of(p)->gpu, t->matrices * ceil_div(tiles_down(t), 1 + folds));
    Emitter *e = &part->emitter;
    part->shared_bytes = attention_shared_bytes(a, t);
    int flag = emit_skipping(part, t, 4LL * groups * part->blocks);
    emit_rules(part, t, index_const(k->exprs, 0), NULL);
    emit_origins(part, t, operands);
    int first = e->parameters.count;
    for (int i = 0; i < 3; i++) {
        operands[i].map.box_rows = (uint32_t)(i ? t->keys : t->height);
        PUSH(p->job, e->parameters,
             (Parameter){operands[i].buffer, .map = job_copy(p->job, &operands[i].map, sizeof(TileMap))});
    }
    emit_line(e, "AttentionPipeline<%s, %d, %d, %d, %d, %d, %d, %d, %d, %d, %d> tiles;", memory_type(a->dtype),
              (int)t->matrices, (int)t->rows, (int)a->key.extent, (int)ceil_div(a->depth.extent, 16), (int)t->width,
              groups, (int)t->keys, (int)t->stages, (int)t->query_stages, folds);
    emit_line(e, "tiles.run(shared, p%d, p%d, p%d, origins, rules, skipping);", first, first + 1, first + 2);
    add_launches(part, flag, 128 * groups + (groups > 1 ? 128 : 96), true, 1);
}

/* ---- By mma ---- */

/* Declares a lambda that loads 16 bytes of a query, a key or a value. `left` counts steps of 32 along the row. */
static void emit_row_loader(Part *part, const AttentionTile *t, const Expr *matrix, const char *name,
                            const Expr *operand, Axis along, int64_t length, const Expr *left) {
    Emitter *e = &part->emitter;
    Exprs *x = e->exprs;
    const Attention *a = part->kernel->attention;
    bool is_query = !strcmp(name, "query");
    emit_open(e, "const auto load_%s = [&](i32 row, i32 step)", name);
    const Expr *row =
        emit_named_index(e, "row", is_query ? tiles_down(t) * t->height : round_up(a->key.extent, t->keys));
    const Expr *step = index_add(x, left, emit_named_index(e, "step", ceil_div(length, 32)));
    Substitution s = {.exprs = x};
    place_row(&s, a, t, matrix, is_query ? row : index_const(x, 0), NULL);
    if (!is_query) axes_from_flat(&s, &a->key, 1, index_min(x, row, a->key.extent - 1));
    const Expr *wanted = is_query ? expr_bool(x, true) : expr_binary(x, OP_LT, row, live_count(x, a->key));
    const Product p = {name, &(Contraction){.k = along, .dtype = a->dtype}};
    close_loader(part, emit_operand(part, &p, operand, &s, step, wanted));
}

static void launch_by_mma(Program *p, const Kernel *k, const AttentionTile *t) {
    Exprs *x = k->exprs;
    const Attention *a = k->attention;
    const Expr *zero = index_const(x, 0);
    int64_t down = tiles_down(t), across = tiles_across(a, t), warps = cuda_of(p)->gpu.threads / 32;
    Part *part = part_begin(p, k, &cuda_of(p)->gpu, t->matrices * down * across * t->shares);
    Emitter *e = &part->emitter;
    part->shared_bytes = attention_shared_bytes(a, t);
    int flag = emit_skipping(part, t, warps * part->blocks);
    emit_line(e, "WAIT();");
    if (t->skips) {
        emit_line(e, "if (skipping.has_nothing_to_do(%d)) return;", (int)(warps * part->blocks));
        emit_open(e, "for (; block < %d; block += gridDim.x, BARRIER())", (int)part->blocks);
        emit_line(e, "skipping.note(%d * block + thread / 32, false);", (int)warps);
    }

    /* The lowest tiles go first, since under a causal mask they are the longest. */
    const Expr *share = index_mod(x, part->block, t->shares), *tile = index_div(x, part->block, t->shares);
    const Expr *left = index_scale_add(x, index_mod(x, tile, across), t->width, zero);
    const Expr *band = index_div(x, tile, across), *matrix = index_div(x, band, down);
    const Expr *top = index_scale_add(x, index_mod(x, band, down), -t->height, index_const(x, (down - 1) * t->height));
    const Expr *rows = index_scale_add(x, live_count(x, a->query), t->rows / a->query.extent, zero);
    const Expr *group = index_div(x, matrix, t->matrices / a->group.extent);
    const Expr *is_live =
        expr_binary(x, OP_AND, expr_binary(x, OP_LT, top, rows), expr_binary(x, OP_LT, group, live_count(x, a->group)));
    emit_open(e, "if (%s)", emit_value(e, is_live));
    emit_rules(part, t, left, share);
    emit_row_loader(part, t, matrix, "query", a->queries, a->depth, a->depth.extent, zero);
    emit_row_loader(part, t, matrix, "key", a->keys, a->depth, a->depth.extent, zero);
    emit_row_loader(part, t, matrix, "value", a->values, a->column, t->width, index_div(x, left, 32));
    const char *place = FORMAT("%s, %s, %s", emit_value(e, matrix), emit_value(e, top), emit_value(e, rows));
    emit_line(e, "const Visits visits = find_visits<%d, %d>(rules, skipping.is_on(), %s, %s).share<%d>(%s);",
              (int)t->keys, (int)t->height, place, emit_value(e, live_count(x, a->key)), (int)t->shares,
              emit_value(e, share));
    emit_line(e, "AttentionWarps<%s, %d, %d, %d, %d> tile;", memory_type(a->dtype), (int)ceil_div(a->depth.extent, 32),
              (int)t->width / 32, (int)t->splits, (int)t->stages);
    emit_line(e,
              "skipping.note(%d * block + thread / 32, tile.run(shared, rules, load_query, load_key, load_value, %s, "
              "visits));",
              (int)warps, place);
    emit_close_to(e, 1);
    add_launches(part, flag, part->gpu->threads, false, a->depth.extent + t->width <= 128 && t->splits < 8 ? 2 : 1);
}

bool cuda_launch_attention(Program *p, const Kernel *k) {
    const Attention *a = k->attention;
    if (!a || !tensor_cores_attend(cuda_of(p), a->dtype, a->depth.extent)) return false;
    cuda_require(p, embedded_cuda_attention);
    Rectangle operands[3] = {0};
    AttentionTile t = choose_attention_tile(p, k, has_wgmma_for(cuda_of(p), a->dtype) && find_rectangles(k, operands));
    if (t.by_wgmma) {
        launch_by_wgmma(p, k, &t, operands);
    } else if (t.shares > 1 && !a->top_index) {
        SplitAttention halves = split_keys(p, k, t.shares);
        launch_by_mma(p, halves.split, &t);
        cuda_launch_alone(p, halves.join);
    } else {
        launch_by_mma(p, k, &t);
    }
    return true;
}
