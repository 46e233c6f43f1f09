/* Chooses attention's template and tile, from a rough model of their time in cycles on an H100. */
#include "backend/cuda/attention.h"

#include "backend/candidates.h"
#include "kernel/attention.h"
#include <math.h>

enum {
    MOST_WGMMA_BYTES = 227 << 10,
    CHUNK_BYTES = 16 * 36 * 4, /* in which a warp trades its sums */
    LEAST_SKIPPED = 512,       /* queries and keys; fewer do not repay the second launch */
    MOST_MMA_WIDTH = 128,
    MOST_SHARES = 32
};

static int64_t all_tiles(const Attention *a, const AttentionTile *t) {
    return t->matrices * tiles_down(t) * tiles_across(a, t) * t->shares;
}

bool attention_folds(const Cuda *cuda, const AttentionTile *t) {
    return t->skips && t->matrices * tiles_down(t) > cuda->gpu.units;
}

int64_t attention_shared_bytes(const Attention *a, const AttentionTile *t) {
    int64_t depth = round_up(a->depth.extent, t->by_wgmma ? 64 : 32), width = round_up(t->width, t->by_wgmma ? 64 : 32);
    int64_t stages = 2 * t->stages * t->keys * (depth + width);
    if (!t->by_wgmma) return max64(stages, t->splits > 1 ? 8LL * 16 * 4 * width : 0);
    return 1280 + stages + 2 * t->query_stages * t->height * depth + t->height / 16 * CHUNK_BYTES;
}

/* It assumes that a mask is causal. */
static double blocks_of_keys(const Attention *a, const AttentionTile *t) {
    double all = (double)ceil_div(ceil_div(a->key.extent, t->keys), t->shares);
    return t->skips ? fmin(all, (all + 0.6 + (double)t->height / (double)t->keys) / 2) : all;
}

static double wgmma_cycles(const Cuda *cuda, const Attention *a, const AttentionTile *t) {
    int64_t folded = 1 + attention_folds(cuda, t), groups = t->height / 64;
    double turns = (double)ceil_div(t->matrices * ceil_div(tiles_down(t), folded), cuda->gpu.units) *
                   (double)tiles_down(t) / (double)ceil_div(tiles_down(t), folded);
    double multiplying = (double)(t->keys * (round_up(a->depth.extent, 16) + t->width)) / 32;
    double weighing = 4 * (double)t->keys + 60;
    double block = fmax((double)groups * (fmax(multiplying, weighing) + 0.35 * fmin(multiplying, weighing)),
                        multiplying / 2 + 2 * weighing + 200);
    return 3000 + turns * (blocks_of_keys(a, t) * block + 8 * (double)t->width + (t->query_stages > 1 ? 0 : 1000));
}

static double mma_cycles(const Cuda *cuda, const Attention *a, const AttentionTile *t) {
    double blocks = (double)all_tiles(a, t), units = cuda->gpu.units;
    double elements = (double)(t->keys * (round_up(a->depth.extent, 32) + t->width));
    double rows = (double)min64(t->height, round_up(t->rows, 16));
    double multiplying = rows * (elements / 1000 + (double)t->keys / 12) + elements / 40 + 300;
    double fetching = 2 * elements * fmin(blocks, units) / (double)tiles_down(t) / (12 * units);
    double round = fmax(fmax(multiplying, fetching), 800);
    return 2000 + ceil(blocks / units) * (blocks_of_keys(a, t) * round + 1200 + (t->splits > 1 ? 400 : 0)) +
           (t->shares > 1 ? 3500 + blocks * rows * (double)t->width / 200 : 0);
}

static void add_tile(Program *p, const Kernel *k, Candidates *candidates, AttentionTile t) {
    const Attention *a = k->attention;
    const Cuda *cuda = cuda_of(p);
    int64_t room = t.by_wgmma ? MOST_WGMMA_BYTES : cuda->shared_bytes;
    int64_t *spare = t.by_wgmma ? &t.query_stages : &t.stages;
    if (attention_shared_bytes(a, &t) > room) *spare = 1;
    if (attention_shared_bytes(a, &t) > room) return;
    t.skips = !t.joins_heads && t.shares == 1 && min64(t.rows, a->key.extent) >= LEAST_SKIPPED &&
              all_tiles(a, &t) > cuda->gpu.units && attention_is_masked_by_position(k);
    candidates_add(p, candidates, &t, sizeof t, (t.by_wgmma ? wgmma_cycles : mma_cycles)(cuda, a, &t),
                   "%s %dx%d keys %d shares %d", t.by_wgmma ? "wgmma" : "mma", (int)t.height, (int)t.width, (int)t.keys,
                   (int)t.shares);
}

static void add_wgmma_tiles(Program *p, const Kernel *k, Candidates *candidates, AttentionTile t) {
    static const int64_t lengths[] = {64, 96, 128, 192, 256};
    int64_t columns = k->attention->column.extent;
    t.by_wgmma = true;
    t.width = round_up(columns, columns > 128 ? 64 : 32);
    t.query_stages = 2;
    for (t.height = 64; t.height <= 192 && t.height < t.rows + 64; t.height += 64)
        for (int i = 0; i < COUNT(lengths); i++) {
            t.keys = lengths[i];
            int64_t registers = t.keys * 3 / 4 + t.width / 2; /* of scores, weights and sums */
            if (registers <= (t.height > 128 ? 128 : 192)) add_tile(p, k, candidates, t);
        }
}

static void add_mma_tiles(Program *p, const Kernel *k, Candidates *candidates, AttentionTile t) {
    const Attention *a = k->attention;
    t.width = round_up(ceil_div(a->column.extent, ceil_div(a->column.extent, MOST_MMA_WIDTH)), 32);
    for (t.splits = 1; t.splits <= 8; t.splits *= 2) {
        t.height = 128 / t.splits;
        t.keys = t.splits > 4 ? 128 : 64;
        t.shares = a->top_index ? a->split.extent : 1;
        add_tile(p, k, candidates, t);
        if (a->top_index || a->query.live) continue; /* split_attention has seen to those */
        for (t.shares = 2; t.shares <= min64(MOST_SHARES, a->key.extent / t.keys); t.shares += (t.shares + 3) / 4)
            if (all_tiles(a, &t) <= 4LL * cuda_of(p)->gpu.units) add_tile(p, k, candidates, t);
    }
}

AttentionTile choose_attention_tile(Program *p, const Kernel *k, bool allows_wgmma) {
    const Attention *a = k->attention;
    Candidates candidates = {.subject = "attention tile", .released = NEW(p->job, Candidates, 1)};
    AttentionTile t = {
        .matrices = a->group.extent * a->head.extent, .rows = a->query.extent, .stages = 2, .splits = 1, .shares = 1};
    if (allows_wgmma && t.rows >= 32 && a->column.extent <= MOST_HEAD_SIZE) add_wgmma_tiles(p, k, &candidates, t);
    if (a->head.extent > 1 && t.rows < LEAST_SKIPPED) {
        t.joins_heads = true;
        t.matrices = a->group.extent;
        t.rows *= a->head.extent;
    }
    add_mma_tiles(p, k, &candidates, t);
    return *(const AttentionTile *)candidates_choose(p, k, &candidates);
}
