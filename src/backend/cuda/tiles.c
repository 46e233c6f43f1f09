/* Chooses the tile of a tensor-core contraction, from a rough model of its time in cycles. */
#include "backend/cuda/cuda.h"

#include "backend/candidates.h"
#include <math.h>

enum { WARPS = 8, REGISTER_BUDGET = 96, LOAD_LATENCY = 600, BUS_CYCLES = 150, L2_BYTES_A_CYCLE = 64 };

static int64_t steps_ahead(const MmaTile *t) {
    return clamp64((REGISTER_BUDGET - 4 * t->rows * t->columns) / (4 * t->rows + 8 * t->columns), 1, t->steps);
}

static MmaTile finished(MmaTile t, const Contraction *c) {
    t.steps = ceil_div(c->k.extent, t.splits * step_depth(c->dtype));
    t.ahead = steps_ahead(&t);

    /* Packed weights that are left for later must be decoded too, which costs more than waiting for a few rows. */
    if (c->packed && t.rows == 1 && 8 * t.columns * t.steps <= REGISTER_BUDGET) t.ahead = t.steps;
    return t;
}

MmaTile scores_tile(const Kernel *k, const MmaTile *product) {
    MmaTile t = {.rows = product->rows * product->warp_rows, .warp_rows = 1, .warp_columns = WARPS, .splits = 1};
    t.columns = ceil_div(k->scores->n.extent, 16LL * WARPS);
    return finished(t, k->scores);
}

static int64_t shared_bytes(const Kernel *k, const MmaTile *t) {
    int64_t row = 4 * t->splits * (tile_width(t) + 4);
    if (is_staged(k)) row += 64 * t->splits * t->steps + 128;
    if (k->scores) row += 4 * (round_up(k->scores->n.extent, 16LL * WARPS) + 4);
    return row * tile_height(t);
}

/* The constants are rough: adjusted from a fit to tile times for the benchmark models' layers on an H200. */
static double cycles(const Cuda *cuda, const Kernel *k, const MmaTile *t) {
    const Contraction *c = k->product;
    int64_t height = tile_height(t), width = tile_width(t), used_rows = min64(height, c->m.extent);
    int64_t blocks = c->g.extent * ceil_div(c->m.extent, height) * ceil_div(c->n.extent, width);
    double per_unit = (double)ceil_div(blocks, cuda->gpu.units), waves = ceil(per_unit / 2), steps = (double)t->steps;
    double row_bytes = (double)(c->k.extent * dtype_size(c->dtype)), taps = (double)(c->taps[0] * c->taps[1]);
    double a_loads = steps * (double)t->rows, staged = is_staged(k) ? (double)(height * c->k.extent) : 0;

    /* What blocks on one multiprocessor compete for. Weights fetched while the launch before runs are nearly free. */
    double late_weights = has_weights(c) && waves == 1 ? 1 - 0.8 * (double)t->ahead / steps : 1;
    double from_l2 = ((double)used_rows / sqrt(taps) + (double)width * late_weights) * row_bytes / L2_BYTES_A_CYCLE;
    double shared = fmax(from_l2, a_loads * (double)(18 + 4 * t->columns)) + (double)(height * width * t->splits) / 20 +
                    staged / 16 + 110;

    /* What each only waits for. */
    double refills = (steps - (double)t->ahead) / (double)t->ahead;
    double waited =
        LOAD_LATENCY * refills + (taps > 1 ? 45 * a_loads : 0) + (double)(used_rows * width) / 5 + staged / 8;
    return per_unit * shared + waves * waited + (is_staged(k) ? 2 * (double)blocks : 0);
}

static bool is_sensible(const Cuda *cuda, const Kernel *k, const MmaTile *t) {
    const Contraction *c = k->product;
    int64_t height = tile_height(t), width = tile_width(t);
    bool least = height == 8 && t->columns == 1; /* always a choice, however little of it is used */
    bool oversized = height >= 2 * round_up(c->m.extent, 8) || width >= 2 * round_up(c->n.extent, 16) ||
                     t->splits >= 2 * ceil_div(c->k.extent, step_depth(c->dtype));
    if (t->rows * t->columns > 16 || (is_staged(k) && height > (k->scores ? 16 : 64))) return false;
    if (k->scores && t->warp_rows > 1) return false; /* each warp would gather the same values again */
    return (least || !oversized) && shared_bytes(k, t) <= cuda->shared_bytes;
}

/* A small input is read in place from host memory, where each block's reads queue on the bus. */
static bool reads_from_afar(const Kernel *k) {
    ExprList all = expr_reach(k->exprs, &k->product->a, 1);
    for (int i = 0; i < all.count; i++) {
        const Tensor *t = all.items[i]->buffer.tensor;
        if (t && may_be_distant(k->schedule, t)) return true;
    }
    return false;
}

MmaTile choose_mma_tile(Program *p, const Kernel *k) {
    double bus_cycles = reads_from_afar(k) ? BUS_CYCLES : 0;
    Candidates candidates = {0};
    for (int64_t splits = 1; splits <= WARPS; splits *= 2)
        for (int64_t warp_rows = 1; warp_rows * splits <= WARPS; warp_rows *= 2)
            for (int64_t rows = 1; rows <= 8; rows *= 2)
                for (int64_t columns = 1; columns <= 4; columns++) {
                    MmaTile t = finished(
                        (MmaTile){rows, columns, warp_rows, WARPS / splits / warp_rows, .splits = splits}, k->product);
                    if (!is_sensible(cuda_of(p), k, &t)) continue;
                    double readers = (double)(ceil_div(k->product->n.extent, tile_width(&t)) * t.warp_columns);
                    candidates_add(p, &candidates, &t, sizeof t, cycles(cuda_of(p), k, &t) + bus_cycles * readers,
                                   "warp tile %dx%d warps %dx%d splits %d", (int)(8 * rows), (int)(16 * columns),
                                   (int)warp_rows, (int)t.warp_columns, (int)splits);
                }
    return *(const MmaTile *)candidates_choose(p, k, &candidates);
}
