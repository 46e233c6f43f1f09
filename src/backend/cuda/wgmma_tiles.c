/* Chooses the tile of a Pipeline or a Resident, from a model of its time. The constants are a fit to the times of some
 * 70 layers on many of their tiles, on an H100. */
#include "backend/cuda/wgmma.h"

#include "backend/candidates.h"
#include <math.h>

enum {
    RING_BYTES = 192 << 10,          /* leaves L1 room for the epilogue's loads in flight */
    MOST_RESIDENT_BYTES = 112 << 10, /* and this for the windows */
    MOST_STAGES = 12,
    MOST_HEIGHT = 256,
    MOST_SUMS = 128,
    ADDRESS_REGISTERS = 32
};

static double soft_max(const double *values, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += pow(values[i], 4);
    return sqrt(sqrt(sum));
}

/* A lone warpgroup cannot hide its own arithmetic's latency. */
static double finishing_time(const Kernel *k, const WgmmaTile *t) {
    int64_t instructions = epilogue_length(k) + 2 * (8 / run_of(k) - 1);
    double length = (double)instructions * (t->groups * t->teams > 1 ? 1 : 1.5);
    return (double)(wgmma_height(t) * t->width) * (0.055 + 0.0045 * length);
}

/* The copy engine's time for one step of a row. Short slabs are dear, and dearer if it has to fill them with zeros. */
static double copying_time(const Feeds *feeds) {
    int64_t slab = feeds->a.map.windows.box_channels;
    if (feeds->a.kind != FEED_WINDOWS) return 1;
    return slab == BOX ? 0.63 : (feeds->channels % slab ? 2.5 : 1.1) * BOX / (double)slab;
}

static bool straddles_lines(const Feed *feed) { return feed->kind != FEED_WEIGHTS && feed->map.strides[0] % 32; }

static double pipeline_time(const Feeds *feeds, const WgmmaTile *t, int64_t units) {
    const Contraction *c = feeds->kernel->product;
    int64_t tiles = c->g.extent * t->down * t->cluster * t->across, height = wgmma_height(t);
    double turns = (double)ceil_div(tiles, units / t->cluster * t->cluster),
           busy = (double)tiles / (turns * (double)units);
    double width = (double)t->width, rows = (double)min64(height, c->m.extent);
    bool windows = feeds->a.kind == FEED_WINDOWS, pairs = t->cluster > 1;
    double from_a = rows * (windows ? 2.4 : 1.76) * (straddles_lines(&feeds->a) ? 1.5 : 1);
    double from_b = width * (pairs ? 0.68 : 1) * (straddles_lines(&feeds->b) ? 3 : 1);

    /* A step waits for the tensor cores, which slow down as more of them draw power; for the copy engine; for L2; or
     * for its own barriers. A pair's blocks wait for each other too. */
    const double limits[] = {(double)height * width * (0.0128 + 0.0065 * busy), rows * copying_time(feeds),
                             busy * (from_a + from_b), 58};
    double step = soft_max(limits, COUNT(limits)) *
                  (pairs && (height == BOX || windows) && !straddles_lines(&feeds->b) ? 1.2 : 1);
    double multiplying = step * (double)feeds->depth / BOX + 63,
           finishing = finishing_time(feeds->kernel, t) * (t->groups > 1 ? 1 : 0.8);
    double turn =
        t->teams > 1 ? fmax(multiplying + 0.62 * finishing, (multiplying + finishing) / 2) : multiplying + finishing;

    /* The next launch starts early only on multiprocessors that this one leaves free. */
    return 1180 + multiplying + finishing + (turns - 1) * turn + (2 * tiles > units ? 175 : 0) + (pairs ? 225 : 0);
}

/* The teams overlap each other's work in part, and each waits for its own loads. */
static double resident_time(const Feeds *feeds, const WgmmaTile *t, int64_t units) {
    double turns = (double)ceil_div(t->down, units), rows = (double)wgmma_height(t), steps = (double)feeds->depth / BOX;
    double working = steps * rows * (0.018 * (double)t->width + 1) + finishing_time(feeds->kernel, t);
    return 1800 + 3 * steps * (double)t->width +
           fmax(turns * working * 0.75, ceil(turns / (double)t->teams) * (working + 800));
}

static double time_of(const Feeds *feeds, const WgmmaTile *t, int64_t units) {
    return (is_resident(feeds) ? resident_time : pipeline_time)(feeds, t, units);
}

static WgmmaTile covering(const Feeds *feeds, WgmmaTile t) {
    const Contraction *c = feeds->kernel->product;
    bool resident = is_resident(feeds);
    t.down = ceil_div(c->m.extent, wgmma_height(&t) * t.cluster);
    t.across = ceil_div(c->n.extent, t.width);
    t.stages = resident ? ceil_div(feeds->depth, BOX) : min64(RING_BYTES / stage_bytes(feeds, &t), MOST_STAGES);
    int64_t registers = resident ? min64(512 / t.teams / 8 * 8, 255) - t.blocks * (feeds->depth / 4 + 8) : 232;
    t.spare_registers = registers - t.blocks * t.width / 2 - ADDRESS_REGISTERS;
    return t;
}

static bool is_sensible(const Feeds *feeds, const WgmmaTile *t, int64_t units) {
    const Contraction *c = feeds->kernel->product;
    int64_t height = wgmma_height(t), least_width = feeds->b.kind == FEED_ACROSS_DEPTH ? BOX : SPAN;
    if (height > MOST_HEIGHT || t->blocks * t->width / 2 > MOST_SUMS) return false;
    if (height >= 2 * round_up(c->m.extent, BOX) || t->width >= 2 * round_up(c->n.extent, least_width)) return false;
    if (is_resident(feeds))
        return t->groups * t->cluster * t->across == 1 && t->teams > 1 && t->spare_registers >= 4 * t->blocks &&
               t->stages * stage_bytes(feeds, t) <= MOST_RESIDENT_BYTES;
    if (t->groups * t->teams > 2 || (feeds->b.kind == FEED_ACROSS_DEPTH && t->width % (BOX * t->cluster))) return false;
    if (t->cluster > 1 && (t->width <= BOX || c->m.extent <= height)) return false;
    return t->teams > 1 ? c->g.extent * t->down * t->cluster * t->across > units : t->groups > 1 || t->blocks == 1;
}

typedef LIST(WgmmaTile) TileList;

static TileList sensible_tiles(const Feeds *feeds, int64_t units) {
    static const int64_t widths[] = {32, 64, 96, 128, 192, 256},
                         groups_and_teams[][2] = {{1, 1}, {1, 2}, {2, 1}, {1, 3}, {1, 4}};
    TileList tiles = {0};
    for (int i = 0; i < COUNT(groups_and_teams); i++)
        for (int w = 0; w < COUNT(widths); w++)
            for (int64_t blocks = 1; blocks <= MOST_HEIGHT / BOX; blocks++)
                for (int64_t cluster = 1; cluster <= 2; cluster++) {
                    WgmmaTile t = covering(
                        feeds, (WgmmaTile){groups_and_teams[i][0], blocks, widths[w], groups_and_teams[i][1], cluster});
                    if (is_sensible(feeds, &t, units)) PUSH(feeds->kernel->exprs->job, tiles, t);
                }
    return tiles;
}

double wgmma_nanoseconds(const Cuda *cuda, const Feeds *feeds, int siblings) {
    int64_t units = cuda->gpu.units / siblings;
    TileList tiles = sensible_tiles(feeds, units);
    double least = INFINITY;
    for (int i = 0; i < tiles.count; i++) least = fmin(least, time_of(feeds, &tiles.items[i], units));
    return least;
}

static void add_tile(Program *p, Candidates *candidates, const WgmmaTile *t, double cost) {
    candidates_add(p, candidates, t, sizeof *t, cost, "%dx%d groups %d teams %d cluster %d", (int)wgmma_height(t),
                   (int)t->width, (int)t->groups, (int)t->teams, (int)t->cluster);
}

/* The tiles and estimates of version 0.1, which give the ranks in its tuning files their meaning. Never change them. */
static Candidates released_tiles(Program *p, const Feeds *feeds) {
    const Contraction *c = feeds->kernel->product;
    Candidates candidates = {0};
    for (int64_t groups = 1; groups <= (c->m.extent > BOX ? 2 : 1); groups++)
        for (int64_t width = BOX; width <= 4LL * BOX; width *= 2)
            for (int64_t cluster = 1; cluster <= (width > BOX && c->m.extent > BOX * groups ? 2 : 1); cluster++) {
                WgmmaTile t = covering(feeds, (WgmmaTile){groups, 1, width, 1, cluster});
                int64_t blocks = c->g.extent * t.down * cluster * t.across,
                        fetched = min64(BOX * groups, c->m.extent) + width / cluster;
                double from_l2 = (double)fetched * 128 / fmin(60, 4500 / (double)min64(blocks, 132));
                double step = fmax(fmax((double)(groups * width) * 2.1, (double)(groups * (BOX + width)) * 1.2),
                                   fmax(from_l2, 200));
                double tile = step * (double)ceil_div(c->k.extent, BOX) + (double)((groups + 1) * width) * 4 + 500;
                add_tile(p, &candidates, &t, tile * (double)ceil_div(blocks, 132) + (cluster > 1 ? 1000 : 0));
            }
    return candidates;
}

WgmmaTile choose_wgmma_tile(Program *p, const Feeds *feeds, int siblings) {
    int64_t units = cuda_of(p)->gpu.units / siblings;
    Candidates released = released_tiles(p, feeds), candidates = {.released = &released};
    candidates.subject = job_format(p->job, "%s tile for %d", is_resident(feeds) ? "resident" : "pipeline", siblings);
    TileList tiles = sensible_tiles(feeds, units);
    for (int i = 0; i < tiles.count; i++)
        add_tile(p, &candidates, &tiles.items[i], time_of(feeds, &tiles.items[i], units));
    return *(const WgmmaTile *)candidates_choose(p, feeds->kernel, &candidates);
}
