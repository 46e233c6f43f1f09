/* Sorts that threads share. Blocks sort tiles of a line in shared memory, and a few more launches merge those runs. A
 * run keeps only as many positions as are wanted. */
#include "backend/gpu/line.h"

#include <math.h>

enum { MOST_RANKED = 256, TILE_BYTES_FOR_A_THREAD = 64, MOST_TILE_BYTES = 16 << 10, LEAST_MERGED = 4, MOST_MERGES = 3 };

/* Each of a line's `count` runs has the best positions of `span` elements, in `room` places. A single run is the
 * result. */
typedef struct {
    Buffer buffer;
    int count, span, room;
} Runs;

static Runs runs_of(const Kernel *k, int64_t span) {
    span = min64(span, k->line->position.extent);
    Runs runs = {k->target, (int)ceil_div(k->line->position.extent, span), (int)span,
                 (int)clamp64(k->line->operands[1]->high, 1, span)};
    if (runs.count > 1) runs.buffer = line_scratch(k, DT_I32, axes_points(k->outer) * runs.count * runs.room);
    return runs;
}

static const char *place_in(const LineWriter *w, Runs runs, const char *run, const char *slot) {
    return job_format(w->job, "(line * %d + %s) * %d + %s", runs.count, run, runs.room, slot);
}

static void set_in(const LineWriter *w, Runs runs, const char *run, const char *slot, const char *position) {
    if (runs.count == 1)
        line_set(w, slot, position);
    else
        emit_set_element(w->e, runs.buffer, place_in(w, runs, run, slot), position);
}

/* Each element of a short line counts those that sort before it, which is its place. */
static Part *sort_by_rank(Program *p, const Kernel *k, const Gpu *gpu) {
    LineWriter w;
    Part *part = part_of_items(p, k, gpu, k->line->position.extent, false, &w);
    emit_open(w.e, "if (item < %s)", line_length(&w));
    emit_bind(w.e, w.second, "item");
    emit_value(w.e, line_key(&w, w.second));
    emit_line(w.e, "i32 rank = 0;");
    open_positions(&w, w.first, "other", "0", line_length(&w), 1);
    emit_line(w.e, "rank += %s ? 1 : 0;", emit_value(w.e, line_sorts_before(&w)));
    emit_close(w.e);
    line_set(&w, "rank", "item");
    emit_close_to(w.e, 1);
    return part;
}

/* A bitonic network whose comparisons all point one way, so that those with a place past the end can be left out. */
static Part *sort_tiles(Program *p, const Kernel *k, const Gpu *gpu, Runs runs) {
    LineWriter w;
    Part *part = part_of_chunks(p, k, gpu, runs.count, &w);
    Emitter *e = w.e;
    const Expr *key = line_key(&w, w.first);
    const char *type = value_type(key->dtype);
    part_shared(part, "keys", key->dtype, runs.span);
    part_shared(part, "places", DT_I32, runs.span);
    emit_line(e, "const i32 start = chunk * %d, count = min(%s - start, %d);", runs.span, line_length(&w), runs.span);
    open_positions(&w, w.first, "i", "start + thread", "start + count", gpu->threads);
    emit_line(e, "keys[i - start] = %s;", emit_value(e, key));
    emit_line(e, "places[i - start] = i;");
    emit_close(e);
    emit_line(e, "BARRIER();");

    emit_open(e, "for (i32 size = 1; size < count; size *= 2)");
    emit_open(e, "for (i32 gap = size; gap > 0; gap /= 2)");
    emit_open(e, "for (i32 pair = thread; pair + (pair & -gap) < count; pair += %d)", gpu->threads);
    emit_line(e, "const i32 low = pair + (pair & -gap), high = low ^ (gap == size ? 2 * gap - 1 : gap);");
    emit_line(e, "if (high >= count) continue;");
    emit_line(e, "const %s a = keys[low], b = keys[high];", type);
    emit_line(e, "const i32 at_a = places[low], at_b = places[high];");
    emit_line(e, "if (%s ? at_a < at_b : %s) continue;", emit_operation(e, OP_EQ, key->dtype, "a", "b"),
              emit_operation(e, OP_LT, key->dtype, "a", "b"));
    emit_line(e, "keys[low] = b, places[low] = at_b;");
    emit_line(e, "keys[high] = a, places[high] = at_a;");
    emit_close(e);
    emit_line(e, "BARRIER();");
    emit_close(e);
    emit_close(e);

    emit_open(e, "for (i32 i = thread; i < min(count, %s); i += %d)", line_wanted(&w), gpu->threads);
    set_in(&w, runs, "chunk", "i", "places[i]");
    emit_close_to(e, 1);
    return part;
}

/* A position's place is the number that sort before it in its own run and its neighbours. The searches of all those go
 * step by step together, so that their loads overlap. */
static Part *merge_runs(Program *p, const Kernel *k, const Gpu *gpu, Runs from, Runs to) {
    LineWriter w;
    Part *part = part_of_items(p, k, gpu, (int64_t)from.count * from.room, false, &w);
    Emitter *e = w.e;
    int merged = (int)ceil_div(to.span, from.span), stride = 1;
    while (2 * stride <= from.room) stride *= 2;
    emit_line(e, "const i32 run = item / %d, slot = item %% %d, group = run / %d;", from.room, from.room, merged);
    emit_line(e, "const i32 wanted = min(%s, %d), elements = %s;", line_wanted(&w), from.room, line_length(&w));
    emit_open(e, "if (slot < min(wanted, elements - run * %d))", from.span);
    emit_line(e, "const i32 own = %s;", emit_element(e, from.buffer, place_in(&w, from, "run", "slot")));
    emit_bind(e, w.second, "own");
    emit_value(e, line_key(&w, w.second));
    emit_array(part, "ahead", DT_I32, 0, merged, (Scalar){0});
    emit_open(e, "for (i32 stride = %d; stride > 0; stride /= 2)", stride);
    emit_open(e, "UNROLL for (i32 i = 0; i < %d; i++)", merged);
    emit_line(e, "const i32 other = group * %d + i, probe = ahead[i] + stride - 1;", merged);
    emit_line(e, "const bool inside = other != run && other < %d && probe < min(wanted, elements - other * %d);",
              from.count, from.span);
    emit_bind(e, w.first,
              emit_temporary(e, "i32", "inside ? %s : own",
                             emit_element(e, from.buffer, place_in(&w, from, "other", "probe"))));
    emit_line(e, "ahead[i] += %s ? stride : 0;", emit_value(e, line_sorts_before(&w)));
    emit_close(e);
    emit_close(e);
    emit_line(e, "i32 rank = slot;");
    emit_line(e, "UNROLL for (i32 i = 0; i < %d; i++) rank += ahead[i];", merged);
    emit_open(e, "if (rank < %s)", line_wanted(&w));
    set_in(&w, to, "group", "rank", "own");
    emit_close_to(e, 1);
    return part;
}

Part *gpu_sort(Program *p, const Kernel *k, const Gpu *gpu) {
    if (k->line->position.extent <= MOST_RANKED) return sort_by_rank(p, k, gpu);
    int element_bytes = 4 + (int)max64(dtype_size(k->line->operands[0]->dtype), 4);
    Runs runs = runs_of(k, min64(TILE_BYTES_FOR_A_THREAD * gpu->threads, MOST_TILE_BYTES) / element_bytes);
    int64_t merged = LEAST_MERGED;
    while (pow((double)merged, MOST_MERGES) < runs.count) merged++;
    Part *part = sort_tiles(p, k, gpu, runs);
    while (runs.count > 1) {
        Runs longer = runs_of(k, runs.span * merged);
        Part *merge = merge_runs(p, k, gpu, runs, longer);
        merge->preparation = part;
        part = merge;
        runs = longer;
    }
    return part;
}
