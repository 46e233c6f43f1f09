/* Lanes, and the loads and stores that move them as one. */
#include "backend/gpu/part.h"

#include <inttypes.h>

enum { WIDEST_ACCESS = 16 };

Part *part_begin(Program *p, const Kernel *k, const Gpu *gpu, int64_t blocks) {
    Part *part = NEW(p->job, Part, 1);
    *part = (Part){.emitter = emitter_create(k->exprs, 1), .program = p, .kernel = k, .gpu = gpu, .blocks = blocks};
    part->emitter.dialect = part;
    part->emitter.syntax = gpu->syntax;
    part->emitter.render_load = gpu->memory ? gpu->memory->load : NULL;
    part->emitter.render_quicker = gpu->render_quicker;
    part->thread = emit_named_index(&part->emitter, "thread", gpu->threads);
    part->block = emit_named_index(&part->emitter, "block", blocks);
    load_given_sizes(part);
    return part;
}

/* Without pointers the dialect declares the arrays itself, and no element is narrower than a word. */
void part_shared(Part *part, const char *name, DType t, int64_t count) {
    PUSH(part->program->job, part->shared, (SharedArray){name, t, count});
    if (!part->gpu->syntax)
        emit_line(&part->emitter, "LOCAL %s *const %s = (LOCAL %s *)(shared + %" PRId64 ");", memory_type(t), name,
                  memory_type(t), part->shared_bytes);
    bool is_widened = part->gpu->syntax && !(t == DT_F16 && part->gpu->fragment.rows);
    part->shared_bytes += round_up(count * max64(dtype_size(t), is_widened ? 4 : 1), WIDEST_ACCESS);
}

void emit_array(Part *part, const char *name, DType t, int64_t rows, int64_t count, Scalar value) {
    Emitter *e = &part->emitter;
    emit_line(e, "%s %s%s[%" PRId64 "];", value_type(t), name, rows ? FORMAT("[%" PRId64 "]", rows) : "", count);
    emit_line(e, "%sUNROLL for (i32 j = 0; j < %" PRId64 "; j++) %s%s[j] = %s;",
              rows ? FORMAT("UNROLL for (i32 r = 0; r < %" PRId64 "; r++) ", rows) : "", count, name, rows ? "[r]" : "",
              emit_literal(e, t, value));
}

Lanes lanes_create(Part *part, int64_t steps, int64_t count) {
    return (Lanes){index_variable(part->kernel->exprs, steps), index_variable(part->kernel->exprs, count), (int)steps,
                   (int)count};
}

int64_t lanes_dividing(int64_t extent, int64_t most) {
    int64_t lanes = 1;
    while (2 * lanes <= most && extent % (2 * lanes) == 0) lanes *= 2;
    return lanes;
}

void open_steps(Part *part, const Lanes *lanes) {
    emit_open(&part->emitter, "UNROLL for (i32 i = 0; i < %d; i++)", lanes->steps);
    emit_bind(&part->emitter, lanes->step, "i");
}

void open_lanes(Part *part, const Lanes *lanes) {
    emit_open(&part->emitter, "UNROLL for (i32 lane = 0; lane < %d; lane++)", lanes->count);
    emit_bind(&part->emitter, lanes->lane, "lane");
}

const Expr *keep_inside(Exprs *x, const Expr *position, const Lanes *lanes, int64_t extent, const Expr **inside) {
    if (position->high < extent) return position;
    int64_t count = lanes && expr_depends(position, lanes->lane) ? lanes->count : 1;
    const Expr *vector = index_div(x, position, count);
    if (inside) *inside = expr_binary(x, OP_AND, *inside, index_below(x, vector, extent / count));
    return index_scale_add(x, index_min(x, vector, extent / count - 1), count, index_mod(x, position, count));
}

static bool is_aligned_run(Part *part, const Lanes *lanes, Buffer buffer, const Expr *index, const Expr **start) {
    int64_t stride, alignment = min64(lanes->count, WIDEST_ACCESS / dtype_size(buffer.tensor->dtype));
    return lanes->count > 1 && index_split(part->kernel->exprs, index, lanes->lane, start, &stride) && stride == 1 &&
           index_is_multiple(*start, alignment) && buffer.base % alignment == 0;
}

bool loads_a_pack(Part *part, const Lanes *lanes, const Expr *load, const Expr **start) {
    return is_aligned_run(part, lanes, load->buffer, load->sources[0], start) &&
           !expr_depends(load->sources[1], lanes->lane);
}

const char *render_pack_load(Part *part, const Lanes *lanes, const Expr *load) {
    Emitter *e = &part->emitter;
    const Expr *start;
    if (load->op != OP_LOAD || !loads_a_pack(part, lanes, load, &start)) return NULL;
    if (part->gpu->memory) return part->gpu->memory->load_run(part, load, start, lanes->count);
    const char *offset = emit_value(e, start), *guard = emit_value(e, load->sources[1]);
    return FORMAT("LOAD_PACK(%s, %d, %s + %s, %s)", memory_type(load->buffer.tensor->dtype), lanes->count,
                  emit_buffer(e, load->buffer, false), offset, guard);
}

static void preload_one(Part *part, const Lanes *lanes, const Expr *load) {
    Emitter *e = &part->emitter;
    bool per_step = expr_depends(load, lanes->step) && !emit_is_named(e, lanes->step),
         per_lane = expr_depends(load, lanes->lane);
    if (!per_step && !per_lane) {
        emit_value(e, load);
        return;
    }
    const Expr *start;
    DType stored = part->gpu->memory ? load->dtype : load->buffer.tensor->dtype;
    bool packed = per_lane && loads_a_pack(part, lanes, load, &start);
    const char *name = FORMAT("t%d", e->temporaries++), *steps = per_step ? FORMAT("[%d]", lanes->steps) : "";
    const char *element = FORMAT("%s%s%s", name, per_step ? "[i]" : "", per_lane && !packed ? "[lane]" : "");
    if (packed)
        emit_line(e, "PACK(%s, %d) %s%s;", memory_type(stored), lanes->count, name, steps);
    else
        emit_line(e, "%s %s%s%s;", value_type(load->dtype), name, steps, per_lane ? FORMAT("[%d]", lanes->count) : "");
    int depth = e->depth;
    if (per_step) open_steps(part, lanes);
    if (per_lane && !packed) open_lanes(part, lanes);
    emit_line(e, "%s = %s;", element, packed ? render_pack_load(part, lanes, load) : emit_value(e, load));
    emit_close_to(e, depth);
    if (packed) element = FORMAT("LANE(%s, lane)", element);
    emit_bind(e, load, packed ? render_loaded(part->program->job, stored, element) : element);
}

bool is_known_early(const Part *part, const Expr *value) {
    ExprList below = expr_reach(part->kernel->exprs, &value, 1);
    for (int i = 0; i < below.count; i++) {
        const Tensor *read = below.items[i]->buffer.tensor;
        if (read && read->kind != TENSOR_CONSTANT && !read->holds_sizes) return false;
    }
    return true;
}

void preload(Part *part, const Lanes *lanes, const Expr *const *roots, int count, Preload which, uint64_t later) {
    Exprs *x = part->kernel->exprs;
    ExprList all = expr_reach(x, roots, count);
    for (int i = 0; i < all.count; i++) {
        const Expr *load = all.items[i];
        if (load->op != OP_LOAD || load->variables & later || emit_is_named(&part->emitter, load)) continue;
        if (which == LOAD_ALL || is_known_early(part, load)) preload_one(part, lanes, load);
    }
}

const char *emit_lane_values(Part *part, const Lanes *lanes, const Expr *value) {
    Emitter *e = &part->emitter;
    if (part->gpu->before_lanes) part->gpu->before_lanes(part, lanes, value);
    const char *name = FORMAT("t%d", e->temporaries++);
    emit_line(e, "%s %s[%d];", value_type(value->dtype), name, lanes->count);
    open_lanes(part, lanes);
    emit_line(e, "%s[lane] = %s;", name, emit_value(e, value));
    emit_close(e);
    return name;
}

void emit_lane_store(Part *part, const Lanes *lanes, const Expr *index, const Expr *value, const Expr *wanted) {
    Emitter *e = &part->emitter;
    Buffer target = part->kernel->target;
    DType stored = target.tensor->dtype;
    const char *values = emit_lane_values(part, lanes, value);
    int depth = e->depth;
    if (!expr_is_int(wanted, 1)) emit_open(e, "if (%s)", emit_value(e, wanted));
    const Expr *start;
    bool is_run = is_aligned_run(part, lanes, target, index, &start);
    if (is_run && part->gpu->memory) {
        part->gpu->memory->store_run(part, start, lanes->count, values);
    } else if (is_run) {
        emit_line(e, "STORE_PACK(%s, %d, %s + %s, %s);", memory_type(stored), lanes->count,
                  emit_buffer(e, target, true), emit_value(e, start), values);
    } else {
        open_lanes(part, lanes);
        emit_set_element(e, target, emit_value(e, index), FORMAT("%s[lane]", values));
    }
    emit_close_to(e, depth);
}
