/* Contractions that are bound by throughput, around wgmma.cuh's Pipeline and mma.cuh's block_tile. */
#include "backend/cuda/operands.h"

#include "backend/candidates.h"
#include <inttypes.h>
#include <math.h>

enum { BOX = 64, BOX_BYTES = BOX * 128, MOST_SHARED_BYTES = 227 << 10, MOST_STAGES = 12, BLOCK_TILE = 128 };

bool is_large(const Cuda *cuda, DType t, int64_t batch, int64_t rows, int64_t columns, int64_t depth,
              bool has_weights) {
    if (!has_tensor_cores_for(cuda, t) || columns < BOX || depth < BOX / 2) return false;
    double products = (double)(batch * rows * columns) * (double)depth;
    bool streams_b = !has_weights && columns * depth >= 1 << 20; /* only the copy engine reads any layout quickly */
    if (has_wgmma_for(cuda, t)) return streams_b || (rows >= BOX && products >= 5e8);
    return rows >= BOX && products >= 4e6 * cuda->gpu.units;
}

/* Declares finish(), which a warp calls with 16 by 32 sums in shared memory. */
static void emit_finish(Part *part, const Expr *group, const Expr *top, const Expr *left, int64_t stride) {
    Emitter *e = &part->emitter;
    const Kernel *k = part->kernel;
    Exprs *x = k->exprs;
    int64_t count = lanes_dividing(k->product->n.extent, 16 / max64(dtype_size(k->target.tensor->dtype), 2));
    Lanes lanes = lanes_create(part, 16 / count, count);
    const Expr *vector = index_scale_add(x, lanes.step, 32, index_mod(x, part->thread, 32)),
               *inside = expr_bool(x, true);
    const Expr *row = index_div(x, vector, 32 / count),
               *column = index_scale_add(x, index_mod(x, vector, 32 / count), count, index_const(x, 0));
    Substitution s = {.exprs = x};
    substitution_set(&s, k->product->g.variable, group);
    substitution_set(&s, k->product->m.variable,
                     keep_inside(x, index_scale_add(x, top, 16, row), NULL, k->product->m.extent, &inside));
    const Expr *n = index_scale_add(x, left, 32, index_add(x, column, lanes.lane));
    substitution_set(&s, k->product->n.variable, keep_inside(x, n, &lanes, k->product->n.extent, &inside));
    const Expr *value = substitute(&s, k->value);
    preload(part, &lanes, &value, 1, LOAD_ALL, k->product->sum->variables);
    open_steps(part, &lanes);
    emit_line(e, "const auto sums = LOAD_PACK(f32, %d, chunk + %s, 1);", lanes.count,
              emit_value(e, index_scale_add(x, row, stride, column)));
    emit_bind(e, k->product->sum, "sums[lane]");
    emit_lane_store(part, &lanes, substitute(&s, k->index), value, inside);
    emit_close(e);
    close_lambda(e);
}

static Part *through_shared_memory(Program *program, const Kernel *k) {
    Exprs *x = k->exprs;
    const Contraction *c = k->product;
    int64_t steps = round_up(ceil_div(c->k.extent, step_depth(c->dtype)), 2);
    Product p = {"load", c, {.rows = 2, .columns = 1, .splits = 1, .steps = steps}};
    Part *part = begin_tiled_part(program, k, &p, BLOCK_TILE, BLOCK_TILE);
    Emitter *e = &part->emitter;
    part->own_threads = part->gpu->threads;
    part->shared_bytes = 64 << 10;
    p.split = index_const(x, 0);
    p.warp_row = p.warp_column = index_scale_add(x, index_div(x, part->thread, 32), 16, p.split);
    emit_loaders(part, &p, false);
    emit_open(e, "const auto finish = [&](i32 top, i32 left, const f32 *chunk)");
    const Expr *top = index_add(x, index_div(x, p.first_row, 16), emit_named_index(e, "top", BLOCK_TILE / 16));
    const Expr *left = index_add(x, index_div(x, p.first_column, 32), emit_named_index(e, "left", BLOCK_TILE / 32));
    emit_finish(part, p.group, top, left, 36);
    emit_line(e, "WAIT();");
    emit_line(e, "block_tile<%s, %d, %s>(shared, load_a, load_b, finish);", memory_type(c->dtype), (int)p.tile.steps,
              c->weights ? "true" : "false");
    return part;
}

/* An operand as the copy engine sees it. */
typedef struct {
    Buffer buffer;
    bool along_depth, batched;
    TileMap map;
} Matrix;

static bool as_matrix(const Kernel *k, const Expr *load, Axis across, Matrix *matrix) {
    const Contraction *c = k->product;
    if (load->op != OP_LOAD || expr_is_guarded(load) || load->buffer.tensor->dtype != c->dtype) return false;
    const Axis axes[] = {c->k, across, c->g};
    const Expr *rest = load->sources[0];
    int64_t strides[3];
    for (int i = 0; i < 3; i++)
        if (!index_split(k->exprs, rest, axes[i].variable, &rest, &strides[i]) || strides[i] < 0) return false;
    int inner = strides[0] == 1 ? 0 : 1, outer = 1 - inner;
    if (axes[outer].extent == 1) strides[outer] = round_up(axes[inner].extent, 8);
    if (!expr_is_int(rest, 0) || strides[inner] != 1 || strides[outer] < axes[inner].extent ||
        (load->buffer.base | strides[outer] | strides[2]) % 8)
        return false;
    *matrix = (Matrix){load->buffer, .along_depth = inner == 0, .batched = strides[2] > 0};
    matrix->map = (TileMap){
        (uint32_t)(inner == 0 ? min64(round_up(across.extent, 8), BOX) : BOX),
        {(uint32_t)axes[inner].extent, (uint32_t)axes[outer].extent, matrix->batched ? (uint32_t)c->g.extent : 1},
        {2 * (uint64_t)strides[outer], 2 * (uint64_t)(matrix->batched ? strides[2] : strides[outer])}};
    return true;
}

/* Weights as [g, n, k], with aligned rows. */
static const Expr *right_operand(const Kernel *k) {
    const Contraction *c = k->product;
    if (!c->weights) return c->b;
    Graph *g = k->schedule->graph;
    int64_t length = round_up(c->k.extent, 8);
    const Node *rows = node_pad(g, node_permute(g, c->weights, (int[]){0, 2, 1}), (int64_t[]){0, 0, 0},
                                (int64_t[]){0, 0, length - c->k.extent}, (Scalar){0});
    const Expr *row = index_scale_add(k->exprs, c->g.variable, c->n.extent, c->n.variable);
    return kernel_load_constant(k, rows, index_scale_add(k->exprs, row, length, c->k.variable));
}

typedef struct {
    int64_t groups, width, cluster, down, across;
} Tile;

/* A step waits for the tensor cores, shared memory, or L2, whichever is slowest. */
static double cycles(const Contraction *c, const Tile *t, int units) {
    int64_t blocks = c->g.extent * t->down * t->cluster * t->across;
    int64_t fetched = min64(BOX * t->groups, c->m.extent) + t->width / t->cluster;
    double multiplying = (double)(t->groups * t->width) * 2.1;
    double from_shared = (double)(t->groups * (BOX + t->width)) * 1.2;
    double from_l2 = (double)fetched * 128 / fmin(60, 4500 / (double)min64(blocks, units));
    double step = fmax(fmax(multiplying, from_shared), fmax(from_l2, 200));
    double tile = step * (double)ceil_div(c->k.extent, BOX) + (double)((t->groups + 1) * t->width) * 4 + 500;
    return tile * (double)ceil_div(blocks, units) + (t->cluster > 1 ? 1000 : 0);
}

static Tile choose_tile(Program *p, const Kernel *k) {
    const Contraction *c = k->product;
    Candidates candidates = {0};
    for (int64_t groups = 1; groups <= (c->m.extent > BOX ? 2 : 1); groups++)
        for (int64_t width = BOX; width <= 4LL * BOX; width *= 2)
            for (int64_t cluster = 1; cluster <= (width > BOX && c->m.extent > BOX * groups ? 2 : 1); cluster++) {
                Tile t = {groups, width, cluster, ceil_div(c->m.extent, BOX * groups * cluster),
                          ceil_div(c->n.extent, width)};
                candidates_add(p, &candidates, &t, sizeof t, cycles(c, &t, cuda_of(p)->gpu.units),
                               "%dx%d groups %d teams 1 cluster %d", (int)(BOX * groups), (int)width, (int)groups,
                               (int)cluster);
            }
    return *(const Tile *)candidates_choose(p, k, &candidates);
}

static const char *operand_type(Job *job, const Matrix *m) {
    return job_format(job, "Operand<%d, %d, %u>", m->along_depth, m->batched, m->map.box_rows);
}

static Part *through_copy_engine(Program *p, const Kernel *k, const Matrix *a, const Matrix *b) {
    const Contraction *c = k->product;
    const Gpu *gpu = &cuda_of(p)->gpu;
    Tile t = choose_tile(p, k);
    Part *part = part_begin(p, k, gpu, min64(c->g.extent * t.down * t.across, gpu->units / t.cluster) * t.cluster);
    Emitter *e = &part->emitter;
    int64_t stage_bytes = (t.groups + t.width / BOX) * BOX_BYTES;

    /* Each warp's chunk of sums, two barriers for each stage, and room to align the ring. */
    int64_t fixed_bytes = t.groups * 4 * 16 * 40 * 4 + 16LL * MOST_STAGES + 1024;
    int64_t stages = min64((MOST_SHARED_BYTES - fixed_bytes) / stage_bytes, MOST_STAGES);
    part->shared_bytes = fixed_bytes + stages * stage_bytes;
    part->own_threads = 128 * (int)t.groups + 32;
    part->cluster = (int)t.cluster;
    cuda_require_wgmma(p);

    emit_open(e, "const auto finish = [&](i32 matrix, i32 top, i32 left, const f32 *chunk)");
    const Expr *matrix = emit_named_index(e, "matrix", c->g.extent),
               *top = emit_named_index(e, "top", t.down * t.cluster * t.groups * BOX / 16);
    emit_finish(part, matrix, top, emit_named_index(e, "left", t.across * t.width / 32), 40);
    PUSH(p->job, e->parameters, (Parameter){a->buffer, .map = job_copy(p->job, &a->map, sizeof a->map)});
    PUSH(p->job, e->parameters, (Parameter){b->buffer, .map = job_copy(p->job, &b->map, sizeof b->map)});
    emit_line(e, "Pipeline<%s, %s, %s, %d, %d, %d, %d, %d, %d, %d, %d> pipeline;", memory_type(c->dtype),
              operand_type(p->job, a), operand_type(p->job, b), (int)t.groups, (int)t.width, (int)stages,
              (int)t.cluster, (int)c->g.extent, (int)t.down, (int)t.across, (int)ceil_div(c->k.extent, BOX));
    emit_line(e, "pipeline.run(shared, p%d, p%d, finish);", e->parameters.count - 2, e->parameters.count - 1);
    return part;
}

Part *cuda_large(Program *p, const Kernel *k) {
    const Contraction *c = k->product;
    Matrix a, b;
    if (has_wgmma_for(cuda_of(p), c->dtype) && as_matrix(k, c->a, c->m, &a) && as_matrix(k, right_operand(k), c->n, &b))
        return through_copy_engine(p, k, &a, &b);

    /* With too few of the large tiles to fill the device, the small ones are quicker. */
    int64_t tiles = c->g.extent * ceil_div(c->m.extent, BLOCK_TILE) * ceil_div(c->n.extent, BLOCK_TILE);
    bool fills = 2 * tiles >= cuda_of(p)->gpu.units && min64(c->m.extent, c->n.extent) > BLOCK_TILE / 2;
    return fills ? through_shared_memory(p, k) : cuda_mma(p, k);
}
