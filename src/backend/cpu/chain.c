#include "backend/cpu/chain.h"

enum {
    MOST_STAGES = 5,
    LEAST_BANDS = 12,
    MOST_BANDS = 96,
    LEAST_LINK_BYTES = 384 << 10, /* a smaller tensor stays in the cache whole */
    MOST_WINDOW_BYTES = 400 << 10,
    SLACK = 3,           /* room in a window, as a multiple of what each slide must copy */
    LEAST_OVERLAPS = 24, /* in a tensor; a thread that starts in the middle computes one again */
    HEADER_BYTES = 64    /* embedded/chain.h's ChainState */
};

/* How a stage reads the tensor of the stage before: for position (y, x), within [low, high] of y * down + x * along. */
typedef struct {
    int64_t down, along, low, high;
} Reading;

/* What one band needs of a stage: these strides, which write these elements. */
typedef struct {
    int64_t first, end, start, stop;
} Band;

typedef struct {
    CpuRoutine *routine;
    Reading reading;
    int64_t pitch;    /* elements written at each position */
    int64_t capacity; /* of the window, in elements */
    Band bands[MOST_BANDS];
} Stage;

typedef struct {
    Stage stages[MOST_STAGES];
    int count, bands;
} Stages;

struct Chain {
    Program *program;
    int *users; /* by tensor id: the kernels that read it, and those that write it */
    Stages taken, trial;
};

static const Tensor *result_of(const Stage *stage) { return stage->routine->kernel->target.tensor; }
static int64_t bytes_in(const Tensor *t, int64_t count) { return count * dtype_size(t->dtype); }

static ExprList loads_in(const Kernel *k) {
    ExprList all = kernel_expressions(k), loads = {0};
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->op == OP_LOAD) PUSH(k->exprs->job, loads, all.items[i]);
    return loads;
}

Chain *chain_create(Program *p) {
    const KernelList kernels = p->kernels;
    Chain *chain = NEW(p->job, Chain, 1);
    chain->program = p;
    chain->users = NEW(p->job, int, p->schedule->tensors.count);
    int *last_reader = NEW(p->job, int, p->schedule->tensors.count);
    for (int i = 0; i < kernels.count; i++) {
        for (int j = 0; j < kernels.items[i]->arguments.count; j++)
            chain->users[kernels.items[i]->arguments.items[j]->id]++;
        if (kernels.items[i]->kind == KERNEL_CUSTOM) continue;
        chain->users[kernels.items[i]->target.tensor->id]++;
        ExprList loads = loads_in(kernels.items[i]);
        for (int j = 0; j < loads.count; j++) {
            int id = loads.items[j]->buffer.tensor->id;
            chain->users[id] += last_reader[id] != i + 1;
            last_reader[id] = i + 1;
        }
    }
    return chain;
}

/* A chain that has reached its narrowest tensor ends there. */
bool chain_may_take(const Chain *chain, const Kernel *k) {
    int count = chain->taken.count;
    if (count == 0 || count == MOST_STAGES || kernel_varies(k) || !chain->taken.stages[count - 1].pitch) return false;
    const Tensor *link = result_of(&chain->taken.stages[count - 1]), *next = k->target.tensor;
    if (link->kind != TENSOR_SCRATCH || chain->users[link->id] != 2 || link == next) return false;
    return bytes_in(link, link->count) >= LEAST_LINK_BYTES && (count == 1 || next->count < 2 * link->count);
}

/* 0 unless the positions fill the routine's tensor in order. */
static int64_t pitch_of(const CpuRoutine *r) {
    const Kernel *k = r->kernel;
    const Expr *rest;
    int64_t pitch;
    if (r->preparation || r->sweep.stride.extent < 2 || kernel_varies(k) || k->overwrites ||
        !index_split(k->exprs, k->index, r->sweep.axis.variable, &rest, &pitch))
        return 0;
    bool fills = pitch * r->sweep.axis.extent == k->target.tensor->count && !k->target.base;
    return fills && rest->low >= 0 && rest->high < pitch ? pitch : 0;
}

static bool find_reading(const CpuRoutine *r, const Tensor *link, Reading *reading) {
    const Sweep *sweep = &r->sweep;
    Exprs *x = r->kernel->exprs;
    if (r->preparation || sweep->stride.extent < 2) return false;
    const Expr *y = index_variable(x, sweep->axis.extent / sweep->line), *column = index_variable(x, sweep->line);
    ExprList loads = loads_in(r->kernel);
    bool found = false;
    for (int i = 0; i < loads.count; i++) {
        const Expr *load = loads.items[i];
        if (load->buffer.tensor != link) continue;
        const Expr *rest =
            expr_replace(x, load->sources[0], sweep->axis.variable, index_scale_add(x, y, sweep->line, column));
        int64_t down, along;
        if (!index_split(x, rest, y, &rest, &down) || !index_split(x, rest, column, &rest, &along)) return false;
        if (along < 0 || (y->op != OP_CONST && down < along * (sweep->line - 1))) return false;
        if (found && (down != reading->down || along != reading->along)) return false;
        int64_t low = load->buffer.base + rest->low, high = load->buffer.base + rest->high;
        *reading =
            (Reading){down, along, found ? min64(low, reading->low) : low, found ? max64(high, reading->high) : high};
        found = true;
    }
    return found;
}

static int64_t at_stride(const Stage *stage, const Expr *position, int64_t stride) {
    Exprs *x = stage->routine->kernel->exprs;
    return expr_replace(x, position, stage->routine->sweep.stride.variable, index_const(x, stride))->value.i;
}

/* The first stride that writes this element. */
static int64_t stride_writing(const Stage *stage, int64_t element) {
    int64_t low = 0, high = stage->routine->sweep.stride.extent - 1;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (at_stride(stage, stage->routine->sweep.end, middle) * stage->pitch > element)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static Band band_needed(const Stage *producer, const Stage *consumer, Band wanted) {
    const Sweep *reader = &consumer->routine->sweep, *writer = &producer->routine->sweep;
    const Reading *reading = &consumer->reading;
    int64_t first = at_stride(consumer, reader->first, wanted.first),
            last = at_stride(consumer, reader->end, wanted.end - 1) - 1;
    Band band = {.first = stride_writing(producer, first / reader->line * reading->down +
                                                       first % reader->line * reading->along + reading->low),
                 .end = stride_writing(producer, last / reader->line * reading->down +
                                                     last % reader->line * reading->along + reading->high) +
                        1};
    band.start = at_stride(producer, writer->first, band.first) * producer->pitch;
    band.stop = at_stride(producer, writer->end, band.end - 1) * producer->pitch;
    return band;
}

/* Bands overlap least if they end where rows of the image do. */
static int count_bands(const Stages *all) {
    int64_t most = MOST_BANDS, lines = 0;
    for (int s = 0; s < all->count; s++) {
        const Sweep *sweep = &all->stages[s].routine->sweep;
        most = min64(most, sweep->stride.extent);
        if (sweep->line > 1 && sweep->line < sweep->axis.extent) lines = sweep->axis.extent / sweep->line;
    }
    for (int64_t bands = min64(most, lines); bands >= 2 * LEAST_BANDS; bands--)
        if (lines % bands == 0) return (int)bands;
    return (int)most;
}

/* Cuts the last stage into bands and works back from there. Returns whether the windows fit the cache. */
static bool plan_bands(Stages *all) {
    Stage *last = &all->stages[all->count - 1];
    int64_t strides = last->routine->sweep.stride.extent, window_bytes = 0;
    all->bands = count_bands(all);
    if (all->bands < LEAST_BANDS) return false;
    for (int b = 0; b < all->bands; b++)
        last->bands[b] = (Band){.first = b * strides / all->bands, .end = (b + 1) * strides / all->bands};
    for (int s = all->count - 2; s >= 0; s--) {
        Stage *stage = &all->stages[s];
        int64_t longest = 0, overlap = 0;
        for (int b = 0; b < all->bands; b++) {
            Band band = stage->bands[b] = band_needed(stage, stage + 1, stage[1].bands[b]);
            longest = max64(longest, band.stop - band.start);
            if (b) overlap = max64(overlap, stage->bands[b - 1].stop - band.start);
        }
        stage->capacity = round_up(longest + SLACK * overlap, CACHE_LINE);
        window_bytes += bytes_in(result_of(stage), stage->capacity);
        if (overlap * LEAST_OVERLAPS > result_of(stage)->count) return false;
    }
    return window_bytes <= MOST_WINDOW_BYTES;
}

void chain_add(Chain *chain, CpuRoutine *r) {
    Stages *taken = &chain->taken, *trial = &chain->trial;
    Stage stage = {.routine = r, .pitch = pitch_of(r)};
    if (chain_may_take(chain, r->kernel) &&
        find_reading(r, result_of(&taken->stages[taken->count - 1]), &stage.reading)) {
        *trial = *taken;
        trial->stages[trial->count++] = stage;
        if (plan_bands(trial)) {
            *taken = *trial;
            return;
        }
    }
    chain_launch(chain);
    taken->stages[taken->count++] = stage;
}

static void write_bands(Text *source, const Stages *all) {
    text_printf(source, "static const Band $_bands[][%d] = {", all->count);
    for (int b = 0; b < all->bands; b++) {
        text_append(source, "\n    {");
        for (int s = 0; s < all->count; s++) {
            const CpuRoutine *r = all->stages[s].routine;
            Band band = all->stages[s].bands[b];
            int64_t items = r->items / r->sweep.stride.extent;
            text_printf(source, "%s{%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "}", s ? ", " : "",
                        band.first * items, band.end * items, band.start, band.stop);
        }
        text_append(source, "},");
    }
    text_append(source, "\n};\n");
}

/* A stage's own tensor and the one before are in windows; the rest become parameters of the launch. */
static void write_call(Text *source, const Stages *all, int s, ParameterList *parameters) {
    const ParameterList *own = &all->stages[s].routine->emitter.parameters;
    text_printf(source, "        $_stage%d(", s);
    for (int i = 0; i < own->count; i++) {
        Buffer buffer = own->items[i].buffer;
        bool is_next = s + 1 < all->count && buffer.tensor == result_of(&all->stages[s]);
        if (is_next || (s && buffer.tensor == result_of(&all->stages[s - 1]))) {
            text_printf(source, "link%d + %" PRId64 ", ", is_next ? s : s - 1, buffer.base);
        } else {
            text_printf(source, "p[%d], ", parameters->count);
            PUSH(source->job, *parameters, own->items[i]);
        }
    }
    text_printf(source, "first_new_item(now + %d, before ? before + %d : 0), now[%d].end, rest);\n", s, s, s);
}

static void launch_stages(Program *p, const Stages *all) {
    Text source = {.job = p->job}, calls = source;
    ParameterList parameters = {0};
    const Kernel *kernels[MOST_STAGES];
    int64_t window_end = HEADER_BYTES, own_bytes = 0;
    for (int s = 0; s < all->count; s++) {
        const Stage *stage = &all->stages[s];
        const Tensor *link = result_of(stage);
        kernels[s] = stage->routine->kernel;
        own_bytes = max64(own_bytes, stage->routine->workspace_bytes);
        stage->routine->windows[0] = s ? result_of(stage - 1) : NULL;
        stage->routine->windows[1] = s + 1 < all->count ? link : NULL;
        routine_write(stage->routine, &source, job_format(p->job, "$_stage%d", s));
        if (s + 1 < all->count) {
            text_printf(&calls,
                        "        %s *const link%d = slide(workspace + %" PRId64 ", %" PRId64
                        ", %d, state->starts + %d, now + %d, before ? before + %d : 0);\n",
                        memory_type(link->dtype), s, window_end, stage->capacity, dtype_size(link->dtype), s, s, s);
            window_end += bytes_in(link, stage->capacity);
        }
        write_call(&calls, all, s, &parameters);
    }
    write_bands(&source, all);
    text_printf(&source,
                "void $(void *const *p, i32 first, i32 end, u8 *workspace) {\n"
                "    ChainState *const state = (ChainState *)workspace;\n"
                "    u8 *const rest = workspace + %" PRId64 ";\n"
                "    for (i32 band = first; band < end; state->next_band = ++band) {\n"
                "        const Band *const now = $_bands[band], *const before = band && band == state->next_band ? "
                "$_bands[band - 1] : 0;\n"
                "%s    }\n}\n",
                window_end, text_string(&calls));
    Launch launch = {
        .grid = {(uint32_t)all->bands, 1, 1}, .block = {1, 1, 1}, .local_bytes = (uint32_t)(window_end + own_bytes)};
    program_add(p, kernels, all->count, text_string(&source), parameters, launch);
}

void chain_launch(Chain *chain) {
    if (chain->taken.count == 1) routine_launch(chain->taken.stages[0].routine);
    if (chain->taken.count > 1) launch_stages(chain->program, &chain->taken);
    chain->taken.count = 0;
}
