/* What the GPU back ends share. A part is one kernel as the body of a function that sees `block`, `thread`, its buffers
 * and its shared arrays. It is written in what C, CUDA, OpenCL C and GLSL have in common:
 *
 *   - Buffers are reached only through the emitter and the functions below. There are no pointers, and no {} lists.
 *   - A cast is CAST(T, x), between i32, u32, f32 and bool. Nothing converts by itself but an i32 literal.
 *   - A condition is a bool, and bools take only !, && and ||.
 *   - Operators serve i32, u32 and floats, with % only where neither side is negative. Any other type goes through
 *     emit_operation and emit_literal, as a dialect may hold it in a word or a pair of them.
 *   - GLSL keeps these names: half, shared, buffer, in, out, input, output, active, filter, sample, flat, common.
 *
 * Besides the scalar helpers, the dialect's prelude defines:
 *
 *   UNROLL, BARRIER()                 a pragma; a block-wide barrier, which every thread must reach
 *   BUFFER_BARRIER()                  a barrier that orders the block's writes to buffers too
 *   WAIT()                            before it a part reads only constants and given sizes: the last launch may run
 *   SHUFFLE_XOR(value, mask)          only if `warp` is above the mask, and in all of a warp's threads
 *   EXACT_SUM(a, b)                   a sum of floats that the compiler may not regroup
 *   dot_i8_i8(a, b, sum), dot_u8_i8   `sum` plus the products of the four bytes of two u32; only for in_words
 *   PACK(T, n), LANE(pack, i)         1, 2, 4 or 8 elements in registers, and one of them
 *   LOAD_SHARED(T, n, array, at)      initialises a PACK from an aligned run; T is no half
 *   STORE_SHARED(T, n, array, at, a)  stores an array of n values as one
 *
 * A dialect with pointers has LOCAL, which qualifies one into `shared` (bytes), and LOAD_PACK(T, n, pointer, if) and
 * STORE_PACK(T, n, pointer, a), which reach buffers too unless it has a Memory. */
#pragma once

#include "backend/program.h"

extern const char embedded_gpu_pointers[], embedded_gpu_packs[], embedded_gpu_self_test[];

typedef struct Part Part;
typedef struct Lanes Lanes;
typedef struct Images Images;

/* For a dialect in which the pack macros cannot reach buffers, and serve only `shared`. A run is `count` aligned
 * elements from `start`; loaded, it initialises a PACK of their widened type. */
typedef struct {
    const char *(*load)(Emitter *e, const Expr *load); /* Emitter.render_load, with the part as the dialect */
    const char *(*load_run)(Part *part, const Expr *load, const Expr *start, int count);
    void (*store_run)(Part *part, const Expr *start, int count, const char *values);
    const char *(*load_halves)(Part *part, const Expr *load, const Expr *start); /* only with fragments: as HALVES */
} Memory;

/* The fragments that a warp multiplies in one instruction: float16 [rows, depth] by [depth, columns], into float32.
 * Which thread holds which element is the device's own affair. With them the prelude defines:
 *
 *   LEFT_MATRIX, RIGHT_MATRIX, SUM_MATRIX      their types; ZERO_MATRIX is a value of the last
 *   LOAD_LEFT(array, at, stride, by_columns)   a value from a shared array's rows or columns; so is LOAD_RIGHT
 *   MULTIPLY_MATRICES(sum, left, right)        adds to `sum`
 *   STORE_MATRIX(sum, array, at, stride)
 *   LOAD_SUMS(T, n, array, at)                 as LOAD_SHARED, of what that stored; only a dialect with a Syntax has it
 *   HALVES, NARROW_HALVES(values)              eight float16 as they lie in memory, and those made of eight f32
 *   STORE_HALVES(array, at, halves)            the only way into a shared array of float16
 *
 * `at` and `stride` count elements, and are multiples of 16 bytes. */
typedef struct {
    int rows, columns, depth; /* 0 without them */
    int most_held;            /* a thread's registers for sums and fetched pieces, where they are few; else 0 */
} Fragment;

/* In texels, of a convolution's input with its padding. */
typedef struct {
    int64_t width, left, top;
} ImagePadding;

typedef struct {
    int threads;         /* in a block; a power of two */
    int warp;            /* neighbouring threads that can exchange registers: any power of two */
    int units;           /* multiprocessors that a grid should fill */
    int least_lanes;     /* where the shape allows them */
    int most_sums;       /* in a thread's tile, where registers are few; else 0 */
    bool keeps_rows;     /* as on a CPU: a map's thread has whole rows, and so needs no barrier */
    bool starts_early;   /* what a part does before WAIT() takes no time */
    bool keeps_sums;     /* a contraction whose depth is not split finishes in its registers */
    bool loads_ahead;    /* registers and threads are many, and are spent on loads in flight */
    bool keeps_depth;    /* and none is split, so that none uses shared memory */
    bool has_thin_tiles; /* a thread may have a quarter of a vector of lanes */
    Fragment fragment;
    Images *images;       /* or NULL */
    ImagePadding padding; /* of the one kernel that this copy describes the device to */
    const Memory *memory; /* or NULL */
    const Syntax *syntax; /* NULL for C */
    const char *(*render_quicker)(Emitter *e, const Expr *value); /* the emitter's, or NULL */

    /* May be NULL. Called before a loop over lanes that computes `value`, to compute some of it as whole vectors. */
    void (*before_lanes)(Part *part, const Lanes *lanes, const Expr *value);
} Gpu;

typedef struct {
    const char *name;
    DType dtype;
    int64_t count;
    bool takes_fragments; /* of sums; then only STORE_MATRIX and LOAD_SUMS reach it */
} SharedArray;

struct Part {
    Emitter emitter;
    Program *program;
    const Kernel *kernel;
    const Gpu *gpu;
    const Expr *thread, *block;
    int64_t blocks, shared_bytes;
    LIST(SharedArray) shared;
    int image_reads;
    const Part *preparation; /* runs in an earlier launch, or NULL */
    int own_threads; /* if not 0, it is launched alone, with blocks of this size that each fill a multiprocessor */
};

/* Text in the job of the `part` in scope. */
#define FORMAT(...) job_format(part->program->job, __VA_ARGS__)

Part *part_begin(Program *p, const Kernel *k, const Gpu *gpu, int64_t blocks);

/* Declares an array in shared memory, which the source indexes as `name`. Halves are their bits. */
void part_shared(Part *part, const char *name, DType t, int64_t count);

/* Declares a thread's own name[rows][count], or name[count] if `rows` is 0, with `value` in every element. */
void emit_array(Part *part, const char *name, DType t, int64_t rows, int64_t count, Scalar value);

/* A thread's share of some work: `steps` vectors of `count` neighbouring elements. Both loops are unrolled. */
struct Lanes {
    const Expr *step, *lane;
    int steps, count;
};
Lanes lanes_create(Part *part, int64_t steps, int64_t count);

/* The largest power of two up to `most` that divides `extent`. */
int64_t lanes_dividing(int64_t extent, int64_t most);

/* Each opens a block, in which the counter is "i" or "lane". */
void open_steps(Part *part, const Lanes *lanes);
void open_lanes(Part *part, const Lanes *lanes);

/* Pulls a vector that starts past `extent` back inside, where it is safe to read, and adds that to *inside. */
const Expr *keep_inside(Exprs *x, const Expr *position, const Lanes *lanes, int64_t extent, const Expr **inside);

/* Whether a load's lanes are one aligned run, from *start, under one guard. */
bool loads_a_pack(Part *part, const Lanes *lanes, const Expr *load, const Expr **start);

/* Source for a pack that holds a load's lanes as they are in memory, or NULL if they are not one aligned run. */
const char *render_pack_load(Part *part, const Lanes *lanes, const Expr *load);

/* Whether a value may be worked out before WAIT(). */
bool is_known_early(const Part *part, const Expr *value);

/* Issues the loads below `roots` now, for every step and lane, so that their latencies overlap. Skips those that
 * depend on a variable in `later`. Called inside open_steps, it loads for that step alone. */
typedef enum { LOAD_CONSTANTS, LOAD_ALL } Preload;
void preload(Part *part, const Lanes *lanes, const Expr *const *roots, int count, Preload which, uint64_t later);

/* Inside open_steps: computes each lane's value into a new array, and returns its name. */
const char *emit_lane_values(Part *part, const Lanes *lanes, const Expr *value);

/* Inside open_steps: stores each lane's value in the kernel's target, if `wanted`. */
void emit_lane_store(Part *part, const Lanes *lanes, const Expr *index, const Expr *value, const Expr *wanted);

/* ---- Sizes that vary ---- */

void load_given_sizes(Part *part);

/* Whether the work that a size rules out repays waiting for it. False for NULL. */
bool is_worth_knowing(const Part *part, const Expr *size);

/* False only if all the positions from `first` to `last` are dead, or all of run `number`. */
const Expr *any_is_live(Exprs *x, AxisList digits, const Expr *first, const Expr *last);
const Expr *run_is_live(Exprs *x, AxisList digits, const Expr *number, int64_t length);
Axis in_units_of(Exprs *x, Axis axis, int64_t unit);

/* At the start of a part. It may leave a dead block running. */
void skip_block_unless(Part *part, const Expr *is_live);

/* As keep_inside, but where that pays it pulls dead vectors back too, to one that is being read anyway. */
const Expr *keep_live(Part *part, const Expr *position, const Lanes *lanes, Axis axis, const Expr **inside);

const Expr *zero_past_depth(Exprs *x, const Contraction *c, const Expr *operand);

/* ---- Rows: `threads` threads, `stride` apart, share each row of a kernel's reductions. ---- */

typedef struct {
    int64_t threads, stride;
    bool lanes_are_rows; /* each lane has a row of its own; otherwise the lanes lie along one row */
    Lanes lanes;
    const Expr *round; /* an outer, rolled loop, for rows too long to hold in registers */
    int64_t rounds;
    const Expr *live_rounds;
    const Expr *element; /* of the row */
    const Expr *inside;  /* false where `element` was pulled back from past the row's end */
} Rows;
Rows rows_create(Part *part, Axis row, int64_t threads, int64_t stride, int64_t lanes, bool lanes_are_rows);

/* Emits the kernel's reductions, with `s` applied, and binds their results. What `last` reads is loaded early too.
 * `bind` (or NULL) is called at the start of each step. */
typedef void StepHook(Part *part, const Rows *rows, void *context);
void emit_reductions(Part *part, const Rows *rows, Substitution *s, const Expr *last, StepHook *bind, void *context);
void preload_row(Part *part, const Rows *rows, Substitution *s, const Expr *last, Preload which);

/* Opens the loops over a thread's vectors of a row, and loads what `value` still needs. */
void open_row_steps(Part *part, const Rows *rows, const Expr *value);

/* ---- Epilogues: a contraction leaves partial sums in shared memory, and all threads finish them. ---- */

typedef struct {
    int64_t rows, stride; /* partials[split][row][stride] */
    Lanes lanes;
    const Expr *row, *column;
    const Expr *index, *value, *inside;
    uint64_t later;     /* the variables that have values only in epilogue_finish */
    bool has_fragments; /* see SharedArray */
} Epilogue;

/* Declares `partials`. No vector crosses a multiple of `run` columns. The caller maps `row` and `column` to the
 * kernel's axes, and passes that to epilogue_place. */
Epilogue epilogue_begin(Part *part, int64_t splits, int64_t rows, int64_t columns, int64_t stride, int64_t run);
void epilogue_place(Part *part, Epilogue *ep, Substitution *s);
void epilogue_preload(Part *part, const Epilogue *ep, Preload which);
void epilogue_finish(Part *part, const Epilogue *ep, int64_t splits); /* a twin's sums follow the others */

/* ---- Whole parts, in plain C ---- */

/* A block takes whole rows, so a reduction of a few long ones becomes two reductions. For Traits.adapt. */
const Node *split_long_rows(Graph *g, const Node *reduce, const Gpu *gpu);

/* The same for a deep matmul whose result has too few tiles to fill the device. */
const Node *split_deep_matmul(Graph *g, const Node *matmul, const Gpu *gpu);

/* For a matmul that takes a prologue: has it compute the small depthwise convolution before it, if there is one. */
const Node *absorb_depthwise(Graph *g, const Node *matmul);

/* For Traits.packing. Neighbouring columns are a vector of words, and a word is pairs of codes, one in each half. */
static const PackedLayout gpu_packed_layout = {.lanes = 16, .run = 1, .fields = 2};

/* For the Traits of a target whose description starts with its Gpu. */
const Node *gpu_adapt(Graph *g, const Node *node, const void *target);
bool gpu_reads_transposed(const Node *matmul, int operand, const void *target);

Part *gpu_map(Program *p, const Kernel *k, const Gpu *gpu);
Part *gpu_line(Program *p, const Kernel *k, const Gpu *gpu);
Part *gpu_contract(Program *p, const Kernel *k, const Gpu *gpu);

/* Whichever of those suits the kernel. Shared memory grows with the block, so this lowers gpu->threads until the part
 * needs at most `room` bytes. */
Part *gpu_part(Program *p, const Kernel *k, Gpu *gpu, int64_t room);

/* A float16 contraction by a Gpu's fragments, in at most `room` bytes of shared memory. It may lower gpu->threads. */
bool suits_fragments(const Kernel *k, const Gpu *gpu);
Part *gpu_multiply_fragments(Program *p, const Kernel *k, Gpu *gpu, int64_t room);

/* By attention's templates, by fragments or by gpu_part. */
Part *gpu_best_part(Program *p, const Kernel *k, Gpu *gpu, int64_t room);

/* For Traits.adapt, with Traits.reads_bytes: has quantised operators keep to bytes. */
const Node *contract_in_bytes(Graph *g, const Node *node);

/* The word that holds what a load of bytes reads. It is in the same tensor, seen as one of words. */
const Expr *load_word(Exprs *x, const Expr *bytes);

/* Such a contraction as one whose operands are u32 words of four bytes, for gpu_contract; or the kernel itself. */
const Kernel *in_words(const Kernel *given);

bool kernel_uses_f64(const Kernel *k);

/* Fails, naming the kernel's first node. */
_Noreturn void refuse_kernel(Program *p, const Kernel *k, const char *reason);

/* ---- Launches: kernels that may run at the same time share one, and each takes its own range of the grid. ---- */

typedef LIST(const Part *) PartList;
typedef struct {
    Part *(*part_for)(Program *p, const Kernel *k);
    void (*add_launch)(Program *p, PartList parts);
    int most_parts, most_parameters;

    /* May be NULL. Whether it added a launch of the target's own making for the wave's kernel `index`. It takes out of
     * the wave any later kernels that share that launch. */
    bool (*launch_apart)(Program *p, KernelList *wave, int index);
} Launcher;
void launch_in_waves(Program *p, KernelList kernels, const Launcher *launcher);

/* For a dialect with pointers. `functions` has one for each part. `calls` is the end of an entry point's body, and
 * passes on its p0, p1 and so on, which are `parameters`, and `shared`. */
typedef struct {
    const char *functions, *calls;
    const Kernel **kernels;
    ParameterList parameters;
    Launch launch;
} Joined;
typedef const char *ParameterType(Program *p, Parameter parameter);
Joined join_parts(Program *p, PartList parts, ParameterType *type_of, const char *block, const char *thread);
