/* Contractions by wgmma, around the templates of embedded/pipeline.cuh and resident.cuh. */
#pragma once

#include "backend/cuda/cuda.h"

enum {
    BOX = 64,                 /* the depth of a step, and the rows of one wgmma */
    SPAN = 32,                /* the columns that an epilogue takes at once, or half of them */
    CHUNK_BYTES = 16 * 40 * 4 /* of shared memory, in which a warp deals out a span */
};

/* Below these a launch is mostly latency, and stays with mma, unless it has many results to store. */
enum { LEAST_MATMUL_PRODUCTS = 200000000, LEAST_CONV_PRODUCTS = 400000000, LEAST_RESULTS = 2000000 };

/* ---- feeds.c: how operands reach wgmma ---- */

/* Maps and templates count in halves, and take two bytes along the depth for one. */
static inline int64_t halves_in(const Contraction *c, int64_t elements) { return elements * dtype_size(c->dtype) / 2; }

/* The copy engine brings all but FEED_IMAGE, which a Resident's threads load. */
typedef enum { FEED_ALONG_DEPTH, FEED_ACROSS_DEPTH, FEED_WINDOWS, FEED_IMAGE, FEED_WEIGHTS } FeedKind;
typedef struct {
    FeedKind kind;
    Buffer buffer;
    bool batched;
    TileMap map; /* but for its box's rows */
} Feed;

typedef struct {
    const Kernel *kernel;
    Feed a, b;
    int64_t channels, tap_depth, depth; /* in halves, with each tap's channels in whole slabs or pieces */
} Feeds;

static inline bool is_resident(const Feeds *feeds) { return feeds->a.kind == FEED_IMAGE; }

enum { MOST_WINDOW_STRIDE = 8 };

/* Whether the copy engine's im2col mode can follow such a window. */
bool copy_engine_walks(const Window *window, const int64_t taps[2]);

/* For a Resident, or else a Pipeline. False if it cannot read the kernel's operands. */
bool find_feeds(const Kernel *k, bool resident, Feeds *feeds);

/* Declares the next parameter for the feed, and returns its type in the template. A tile has `rows` of it, which
 * `cluster` blocks share. Weights are packed to leave a thread with runs of `run` columns. */
const char *emit_feed(Part *part, const Feeds *feeds, Feed feed, int64_t rows, int64_t cluster, int64_t run);

/* ---- wgmma_tiles.c ---- */

typedef struct {
    int64_t groups, blocks, width, teams, cluster; /* as pipeline.cuh's Tiling has them */
    int64_t down, across, stages;
    int64_t spare_registers; /* of a thread, for what its epilogue loads ahead */
} WgmmaTile;

static inline int64_t wgmma_height(const WgmmaTile *t) { return BOX * t->groups * t->blocks; }

static inline int64_t stage_bytes(const Feeds *feeds, const WgmmaTile *t) {
    return 2LL * BOX * (t->width + (is_resident(feeds) ? 0 : wgmma_height(t)));
}

/* The estimate for the best tile, with this many such kernels in the launch. Infinite if there is none. */
double wgmma_nanoseconds(const Cuda *cuda, const Feeds *feeds, int siblings);

WgmmaTile choose_wgmma_tile(Program *p, const Feeds *feeds, int siblings);

/* ---- spans.c: the epilogue ---- */

/* The neighbouring columns that a thread finishes together: on any tile, and on this one. */
int64_t run_of(const Kernel *k);
int64_t run_in(const Kernel *k, const WgmmaTile *t);

static inline int64_t span_for(int64_t run) { return max64(SPAN, 4 * run); }

/* About how many instructions it takes for each element. */
int64_t epilogue_length(const Kernel *k);

/* Declares `spans`, of spans.cuh's type. */
void emit_spans(Part *part, const WgmmaTile *t);
