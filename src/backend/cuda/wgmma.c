/* Decides which contractions go to wgmma, and writes their launches. */
#include "backend/cuda/wgmma.h"

#include "backend/candidates.h"
#include <math.h>

enum { MOST_SIBLINGS = LEAST_PERSISTENT_BLOCKS / 2 /* each needs a cluster */, MOST_SIBLING_PARAMETERS = 64 };

/* Kernels that one tile suits, as attention's queries, keys and values. They share a launch as one wide kernel would.
 */
typedef struct {
    Feeds feeds[MOST_SIBLINGS];
    int count;
} Siblings;

static bool has_few_parameters(const Kernel *k) { return count_loads(kernel_expressions(k)) < MOST_SIBLING_PARAMETERS; }

static bool is_sibling(const Feeds *first, const Kernel *k, Feeds *feeds) {
    const Contraction *c = first->kernel->product, *d = k->product;
    if (!d || d->dtype != c->dtype || d->sum->dtype != c->sum->dtype || d->g.extent != c->g.extent ||
        d->m.extent != c->m.extent || d->n.extent != c->n.extent || d->k.extent != c->k.extent)
        return false;
    return has_few_parameters(first->kernel) && has_few_parameters(k) && find_feeds(k, is_resident(first), feeds) &&
           feeds->depth == first->depth && feeds->a.kind == first->a.kind && feeds->b.kind == first->b.kind;
}

static Siblings find_siblings(KernelList wave, int index, bool resident) {
    Siblings s = {0};
    s.count = find_feeds(wave.items[index], resident, s.feeds);
    for (int i = index + 1; s.count && s.count < MOST_SIBLINGS && i < wave.count; i++)
        s.count += is_sibling(s.feeds, wave.items[i], &s.feeds[s.count]);
    return s;
}

/* mma shares its launch with other kernels and runs on later GPUs, which a small gain is not worth. It also splits the
 * depth between its warps, so it may be quicker on a few deep tiles, if it can load whole fragments. */
static double mma_nanoseconds(const Cuda *cuda, const Siblings *s) {
    const Feeds *feeds = s->feeds;
    const Contraction *c = feeds->kernel->product;
    bool large = is_large(cuda, c->dtype, c->g.extent, c->m.extent, c->n.extent, c->k.extent, c->weights);
    bool is_conv = feeds->a.kind == FEED_WINDOWS || is_resident(feeds);
    if (feeds->a.map.layers.count) return INFINITY;
    if (is_conv ? c->channels % 8 : large && (!c->weights || feeds->a.kind == FEED_ACROSS_DEPTH)) return INFINITY;
    int64_t results = s->count * c->g.extent * c->m.extent * c->n.extent;
    double products = (double)results * (double)halves_in(c, c->k.extent);
    bool is_small = products < (is_conv ? LEAST_CONV_PRODUCTS : LEAST_MATMUL_PRODUCTS) && results < LEAST_RESULTS;
    if (c->m.extent < BOX || is_small) return 0;
    bool is_few = 2 * results < (int64_t)cuda->gpu.units * BOX * BOX;
    if (is_few || !is_conv) return is_few ? 1200 + products * 1.3e-5 : INFINITY;

    /* Its taps mostly come from L1, which suits narrow groups. */
    double loading = products / (double)c->n.extent * 2.8e-4;
    return 1200 + fmax(products * 0.8e-5, loading) +
           (double)results * (6e-4 + 7e-5 * (double)epilogue_length(feeds->kernel));
}

/* None if mma is to have the kernel. */
static Siblings choose_template(Program *p, KernelList wave, int index) {
    const Cuda *cuda = cuda_of(p);
    const Kernel *k = wave.items[index];
    Candidates candidates = {.subject = "instruction", .released = NEW(p->job, Candidates, 1)};
    double by_mma = INFINITY;
    for (int resident = 0; resident < 2; resident++) {
        Siblings s = find_siblings(wave, index, resident);
        double by_wgmma = s.count ? wgmma_nanoseconds(cuda, s.feeds, s.count) : INFINITY;
        if (isinf(by_wgmma)) continue;
        by_mma = mma_nanoseconds(cuda, &s);
        if (by_mma > 0 || k->product->m.extent >= BOX)
            candidates_add(p, &candidates, &s, sizeof s, by_wgmma, resident ? "resident wgmma" : "wgmma");
    }
    candidates_add(p, &candidates, NEW(p->job, Siblings, 1), sizeof(Siblings), by_mma, "mma");
    return *(const Siblings *)candidates_choose(p, k, &candidates);
}

/* It counts as one block, so that join_parts gives each sibling a number. */
static Part *wgmma_part(Program *p, const Feeds *feeds, const WgmmaTile *t, int siblings) {
    const Contraction *c = feeds->kernel->product;
    Part *part = part_begin(p, feeds->kernel, &cuda_of(p)->gpu, 1);
    Emitter *e = &part->emitter;
    part->shared_bytes = 16 * t->stages + 1024 + t->stages * stage_bytes(feeds, t); /* barriers, and room to align */
    int64_t run = run_in(feeds->kernel, t);
    if (run < 8 || !c->weights) part->shared_bytes += 4 * t->groups * t->teams * CHUNK_BYTES;
    emit_spans(part, t);
    const char *a = emit_feed(part, feeds, feeds->a, wgmma_height(t), 1, run),
               *b = emit_feed(part, feeds, feeds->b, t->width, t->cluster, run);
    if (is_resident(feeds))
        emit_line(e, "Resident<%s, %s, %d, %d, %d, %d, %d> tiles;", memory_type(c->dtype), a, (int)t->blocks,
                  (int)t->width, (int)t->teams, (int)t->down, siblings);
    else
        emit_line(e, "Pipeline<%s, %s, %s, Tiling<%d, %d, %d, %d, %d, %d>, %d, %d, %d, %d, %d> tiles;",
                  memory_type(c->dtype), a, b, (int)t->groups, (int)t->blocks, (int)t->width, (int)t->teams,
                  (int)t->cluster, (int)t->stages, (int)c->g.extent, (int)t->down, (int)t->across,
                  (int)ceil_div(feeds->depth, 16), siblings);
    emit_line(e, "tiles.run(shared, p%d, p%d, spans);", e->parameters.count - 2, e->parameters.count - 1);
    return part;
}

static void add_launch(Program *p, const Siblings *s) {
    cuda_require_wgmma(p);
    WgmmaTile t = choose_wgmma_tile(p, s->feeds, s->count);
    PartList parts = {0};
    for (int i = 0; i < s->count; i++) PUSH(p->job, parts, wgmma_part(p, &s->feeds[i], &t, s->count));
    Joined joined = cuda_join(p, parts, job_format(p->job, "blockIdx.x / %d %% %d", (int)t.cluster, s->count));
    int64_t workers = t.groups * t.teams, tiles = s->feeds->kernel->product->g.extent * t.down * t.across;
    joined.launch.grid[0] = (uint32_t)(tiles * t.cluster * s->count);
    joined.launch.block[0] = (uint32_t)(128 * workers + (is_resident(s->feeds) ? 0 : workers > 1 ? 128 : 32));
    joined.launch.persistent_cluster = (uint32_t)t.cluster;
    cuda_add_entry(p, joined, s->count, 1);
}

bool cuda_launch_wgmma(Program *p, KernelList *wave, int index) {
    const Contraction *c = wave->items[index]->product;
    if (!c || !has_wgmma(cuda_of(p)) || !(dtype_is_half(c->dtype) || multiplies_bytes(c)) || c->n.extent < SPAN / 2)
        return false;
    Siblings s = choose_template(p, *wave, index);
    if (!s.count) return false;
    add_launch(p, &s);
    int kept = index + 1;
    for (int i = kept, next = 1; i < wave->count; i++)
        if (next < s.count && wave->items[i] == s.feeds[next].kernel)
            next++;
        else
            wave->items[kept++] = wave->items[i];
    wave->count = kept;
    return true;
}
