/* Chooses the tile of a tensor-core contraction, from a rough model of its time in cycles. */
#include "backend/cuda/cuda.h"

#include "backend/candidates.h"
#include <math.h>

enum { WARPS = 8, REGISTER_BUDGET = 96, LOAD_LATENCY = 600, BUS_CYCLES = 400, L2_BYTES_A_CYCLE = 64 };
enum { LONG_ROW_BYTES = 4096, LONGEST_ROW_BYTES = 16384, LEAST_THIN_DEPTH = 1024 };

bool reads_from_afar(const Kernel *k, const Expr *value) {
    ExprList all = expr_reach(k->exprs, &value, 1);
    for (int i = 0; i < all.count; i++) {
        const Tensor *t = all.items[i]->buffer.tensor;
        if (t && may_be_distant(k->schedule, t)) return true;
    }
    return false;
}

bool mma_stages(const Kernel *k) {
    const Contraction *c = k->product;
    if (is_staged(k) || c->taps[0] * c->taps[1] > 1 || multiplies_bytes(c)) return is_staged(k);

    /* The fragments of long rows would not fit in registers beside the weights. */
    int64_t row_bytes = c->k.extent * dtype_size(c->dtype);
    if (c->m.extent <= 2 && has_weights(c) && row_bytes >= LONG_ROW_BYTES && row_bytes <= LONGEST_ROW_BYTES)
        return true;
    return c->m.extent <= 4 && c->a->op != OP_LOAD && reads_from_afar(k, c->a);
}

static int64_t products_of(const Kernel *k) { return k->twin ? 2 : 1; }

static MmaTile finished(MmaTile t, const Contraction *c, int64_t products) {
    int64_t columns = products * t.columns, held = (t.is_thin ? 4 : 8) * columns; /* registers, of a step's weights */
    t.steps = ceil_div(c->k.extent, t.splits * step_depth(c->dtype));
    t.ahead = clamp64((REGISTER_BUDGET - 4 * t.rows * columns) / (4 * t.rows + held), 1, t.steps);

    /* Weights that are left for later come from memory, or must be decoded, which costs more than waiting for a few
     * rows. */
    if ((c->packed || (c->weights && c->m.extent <= 8)) && t.rows == 1 && held * t.steps <= REGISTER_BUDGET)
        t.ahead = t.steps;
    return t;
}

MmaTile scores_tile(const Kernel *k, const MmaTile *product) {
    MmaTile t = {.rows = product->rows * product->warp_rows, .warp_rows = 1, .warp_columns = WARPS, .splits = 1};
    t.columns = ceil_div(k->scores->n.extent, 16LL * WARPS);
    return finished(t, k->scores, 1);
}

static int64_t shared_bytes(const Kernel *k, const MmaTile *t) {
    int64_t row = 4 * products_of(k) * t->splits * sums_stride(t);
    if (k->scores) row += 4 * (round_up(k->scores->n.extent, 16LL * WARPS) + 4);
    int64_t stage = mma_stages(k) ? staged_rows(t, k->product) * (64 * t->splits * t->steps + 128) : 0;
    return row * tile_height(t) + stage;
}

/* The constants are rough: adjusted from a fit to tile times for the benchmark models' layers on an H200. */
static double cycles(const Cuda *cuda, const Kernel *k, const MmaTile *t) {
    const Contraction *c = k->product;
    int64_t height = tile_height(t), width = tile_width(t), used_rows = min64(height, c->m.extent);
    int64_t blocks = c->g.extent * ceil_div(c->m.extent, height) * ceil_div(c->n.extent, width);
    double per_unit = (double)ceil_div(blocks, cuda->gpu.units), waves = ceil(per_unit / 2), steps = (double)t->steps;
    double row_bytes = (double)(c->k.extent * dtype_size(c->dtype)), taps = (double)(c->taps[0] * c->taps[1]);
    double a_loads = steps * (double)t->rows, staged = mma_stages(k) ? (double)(height * c->k.extent) : 0;

    /* What blocks on one multiprocessor compete for. Weights fetched while the launch before runs are nearly free. */
    double late_weights = has_weights(c) && waves == 1 ? 1 - 0.8 * (double)t->ahead / steps : 1;
    double from_l2 = ((double)used_rows / sqrt(taps) + (double)(products_of(k) * width) * late_weights) * row_bytes /
                     L2_BYTES_A_CYCLE;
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
    if (t->rows * t->columns > 16 || (mma_stages(k) && height > (k->scores ? 16 : 64))) return false;
    if (k->scores && t->warp_rows > 1) return false; /* each warp would gather the same values again */
    return (least || !oversized) && shared_bytes(k, t) <= cuda->shared_bytes;
}

static void add_candidate(Program *p, Candidates *candidates, const Kernel *k, MmaTile t) {
    t = finished(t, k->product, products_of(k));
    if (!is_sensible(cuda_of(p), k, &t)) return;
    int64_t readers = ceil_div(k->product->n.extent, tile_width(&t)) * (mma_stages(k) ? 1 : t.warp_columns);
    double bus_cycles = reads_from_afar(k, k->product->a) ? (double)(BUS_CYCLES * readers) : 0;
    candidates_add(p, candidates, &t, sizeof t, cycles(cuda_of(p), k, &t) + bus_cycles,
                   "warp tile %dx%d warps %dx%d splits %d", (int)(8 * t.rows), (int)(tile_width(&t) / t.warp_columns),
                   (int)t.warp_rows, (int)t.warp_columns, (int)t.splits);
}

/* Where there would otherwise be too few blocks to share out the weights. Those are packed in another order. Weights
 * of a few bits are quicker without. */
static bool may_be_thin(const Program *p, const Contraction *c) {
    return c->m.extent <= 8 && c->g.extent * ceil_div(c->n.extent, 8) <= cuda_of(p)->gpu.units &&
           c->k.extent >= LEAST_THIN_DEPTH && c->weights && !p->options->shares_weights;
}

MmaTile choose_mma_tile(Program *p, const Kernel *k) {
    Candidates candidates = {0};
    for (int64_t splits = 1; splits <= WARPS; splits *= 2)
        for (int64_t warp_rows = 1; warp_rows * splits <= WARPS; warp_rows *= 2)
            for (int64_t rows = 1; rows <= 8; rows *= 2)
                for (int64_t columns = 1; columns <= 4; columns++)
                    add_candidate(p, &candidates, k,
                                  (MmaTile){rows, columns, warp_rows, WARPS / splits / warp_rows, .splits = splits});
    if (may_be_thin(p, k->product)) add_candidate(p, &candidates, k, (MmaTile){1, 1, 1, 1, WARPS, .is_thin = true});
    return *(const MmaTile *)candidates_choose(p, k, &candidates);
}
