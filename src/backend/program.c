/* Collects launches, and lays out the memory that they use. */
#include "backend/program.h"

#include "graph/evaluate.h"
#include "schedule/memory.h"
#include <stdio.h>
#include <string.h>

enum { MOST_UNITS = 32 };

/* Most launches repeat an earlier one's source, which is then not kept. */
static const Routine *routine_for(Program *p, const char *summary, const char *body) {
    const size_t size = strlen(summary) + strlen(body) + sizeof "/*  */\n";
    char *source = job_borrow(p->job, size);
    snprintf(source, size, "/* %s */\n%s", summary, body);
    const void **slot = table_slot(p->job, &p->routine_by_source, source, size);
    if (*slot) {
        job_return(p->job, source);
        return *slot;
    }
    Routine *routine = NEW(p->job, Routine, 1);
    *routine = (Routine){.source = source, .symbol = job_format(p->job, "kernel%d", p->routines.count)};
    PUSH(p->job, p->routines, routine);
    return *slot = routine;
}

/* Kernels of one launch may come from the same node. */
static void add_origins(Text *text, Table *seen, const char *origins) {
    for (size_t length; *origins; origins += length + (origins[length] != 0)) {
        length = strcspn(origins, "\n");
        const void **slot = table_slot(text->job, seen, origins, length);
        if (!*slot) text_printf(text, "%s%.*s", text->size ? "\n" : "", (int)length, origins);
        *slot = origins;
    }
}

void program_add(Program *p, const Kernel *const *kernels, int count, const char *source, ParameterList parameters,
                 Launch launch) {
    Text summary = {.job = p->job}, origins = {.job = p->job};
    Table seen = {0};
    for (int i = 0; i < count; i++) {
        text_printf(&summary, "%s%s", i ? " | " : "", kernel_summary(kernels[i]));
        add_origins(&origins, &seen, kernels[i]->origins);
        launch.flops += (uint64_t)kernel_flops(kernels[i]);
        launch.bytes += (uint64_t)kernel_bytes(kernels[i]);
    }
    if (count) launch.summary = text_string(&summary);
    if (count) launch.origins = text_string(&origins);
    PUSH(p->job, p->calls, (Call){launch, routine_for(p, launch.summary, source), parameters});
}

static void append_routine(Text *text, const Routine *routine) {
    text_append(text, "\n");
    for (const char *rest = routine->source; *rest;) {
        int length = (int)strcspn(rest, "$");
        text_printf(text, "%.*s%s", length, rest, rest[length] ? routine->symbol : "");
        rest += length + (rest[length] != 0);
    }
}

/* The split ignores the number of cores, so that any machine makes the same artifact. */
static int unit_count(const Program *p) {
    if (!p->unit_bytes) return p->routines.count;
    int64_t bytes = 0;
    for (int i = 0; i < p->routines.count; i++) bytes += (int64_t)strlen(p->routines.items[i]->source);
    int64_t wanted = bytes < p->unit_bytes / 4 ? 1 : round_up(ceil_div(bytes, p->unit_bytes), 2);
    return (int)min64(min64(wanted, MOST_UNITS), p->routines.count);
}

void program_divide(Program *p) {
    int count = unit_count(p);
    Text *texts = NEW(p->job, Text, count);
    for (int i = 0; i < count; i++) {
        texts[i].job = p->job;
        text_append(&texts[i], p->prelude);
    }
    for (int i = 0; i < p->routines.count; i++) {
        Routine *routine = p->routines.items[i];
        for (int u = 0; u < count; u++)
            if (texts[u].size < texts[routine->unit].size) routine->unit = u;
        append_routine(&texts[routine->unit], routine);
        routine->unit += p->units.count; /* those of custom kernels come first */
    }
    for (int i = 0; i < count; i++) PUSH(p->job, p->units, (Unit){.source = text_string(&texts[i])});
    if (p->self_test) PUSH(p->job, p->units, (Unit){.source = job_format(p->job, "%s\n%s", p->prelude, p->self_test)});
}

static int64_t bytes_of(const Tensor *tensor) { return tensor->count * dtype_size(tensor->dtype); }

typedef LIST(WeightPiece) PieceList;

/* Small constants are copied now. Reading each bias from the model's file while the artifact is written would bring its
 * neighbours back into memory too, and so the whole file. */
static Bytes values_of(Program *p, const Tensor *constant) {
    enum { MOST_COPIED_BYTES = 64 << 10 };
    const void *values = node_values(p->schedule->graph, constant->constant);
    size_t size = (size_t)bytes_of(constant);
    if (!size || size > MOST_COPIED_BYTES) return (Bytes){values, size};
    values = job_copy(p->job, values, size);
    graph_release_files(p->schedule->graph, size);
    return (Bytes){values, size};
}

/* What a loop reads from before it must last until its last trip ends. */
static void extend_over_loops(const Program *p, Lifetime *lifetimes, int count) {
    for (const Block *loop = p->blocks.items; loop && loop < p->blocks.items + p->blocks.count; loop++) {
        int first = INT32_MAX, last = -1;
        for (uint32_t i = 1; (loop->kind == BLOCK_WHILE || loop->kind == BLOCK_REPEAT) && i <= loop->count; i++) {
            if (loop[i].kind != BLOCK_LAUNCHES) continue;
            first = (int)min64(first, loop[i].operand);
            last = (int)(loop[i].operand + loop[i].count) - 1;
        }
        for (int i = 0; i < count && lifetimes[i].first < first && last >= 0; i++)
            if (lifetimes[i].last >= first) lifetimes[i].last = (int)max64(lifetimes[i].last, last);
    }
}

/* Fills offsets[tensor id] for the buffers or for the images, after what the plan already has. Weights lie in the
 * order in which a step reads them. */
static void place_tensors(Program *p, bool images, Plan *plan, PieceList *pieces, int64_t *offsets) {
    int count = p->schedule->tensors.count, used = 0;
    Lifetime *lifetimes = NEW(p->job, Lifetime, count), **lifetime_of = NEW(p->job, Lifetime *, count);
    bool *placed = NEW(p->job, bool, count);
    for (int c = 0; c < p->calls.count; c++) {
        for (int i = 0; i < p->calls.items[c].parameters.count; i++) {
            const Parameter *parameter = &p->calls.items[c].parameters.items[i];
            const Tensor *t = parameter->buffer.tensor;
            if ((parameter->image_width > 0) != images) continue;
            if (t->kind == TENSOR_SCRATCH) {
                if (!placed[t->id]) {
                    lifetimes[used] = (Lifetime){.size = bytes_of(t), .first = c};
                    lifetime_of[t->id] = &lifetimes[used++];
                }
                lifetime_of[t->id]->last = c;
            } else if (t->kind == TENSOR_CONSTANT && !placed[t->id]) {
                offsets[t->id] = (int64_t)plan->weight_bytes;
                PUSH(p->job, *pieces, (WeightPiece){plan->weight_bytes, values_of(p, t)});
                plan->weight_bytes += (uint64_t)round_up(bytes_of(t), PLAN_ALIGNMENT);
            }
            placed[t->id] = true;
        }
    }
    extend_over_loops(p, lifetimes, used);
    int64_t start = round_up((int64_t)plan->scratch_bytes, PLAN_ALIGNMENT);
    if (used) plan->scratch_bytes = (uint64_t)start + (uint64_t)plan_memory(p->job, lifetimes, used, PLAN_ALIGNMENT);
    for (int id = 0; id < count; id++)
        if (lifetime_of[id]) offsets[id] = start + lifetime_of[id]->offset;
    plan->weight_pieces = pieces->items;
    plan->weight_piece_count = (uint32_t)pieces->count;
}

static Launch finish_launch(Program *p, const Call *call, const int64_t *offsets) {
    static const Space spaces[] = {[TENSOR_SCRATCH] = SPACE_SCRATCH,
                                   [TENSOR_CONSTANT] = SPACE_WEIGHTS,
                                   [TENSOR_INPUT] = SPACE_INPUT,
                                   [TENSOR_OUTPUT] = SPACE_OUTPUT};
    Argument *arguments = NEW(p->job, Argument, call->parameters.count);
    for (int i = 0; i < call->parameters.count; i++) {
        const Parameter *parameter = &call->parameters.items[i];
        const Tensor *t = parameter->buffer.tensor;
        int64_t skipped = parameter->buffer.base * dtype_size(t->dtype);
        arguments[i] = (Argument){.space = spaces[t->kind],
                                  .port = (uint32_t)t->port,
                                  .offset = (uint64_t)(offsets[t->id] + skipped),
                                  .size = (uint64_t)(bytes_of(t) - skipped)};
        if (parameter->map) arguments[i].map = *parameter->map;
        if (!parameter->image_width) continue;
        arguments[i].image_width = (uint32_t)parameter->image_width;
        arguments[i].image_height = (uint32_t)(t->count / 4 / parameter->image_width);
    }
    Launch launch = call->launch;
    launch.symbol = call->routine->symbol;
    launch.module = (uint32_t)call->routine->unit;
    launch.arguments = arguments;
    launch.argument_count = (uint32_t)call->parameters.count;
    return launch;
}

const Plan *program_plan(Program *p) {
    Plan *plan = NEW(p->job, Plan, 1);
    Module *modules = NEW(p->job, Module, p->units.count);
    Launch *launches = NEW(p->job, Launch, p->calls.count);
    *plan = (Plan){.device = p->backend->device,
                   .target = p->needs,
                   .modules = modules,
                   .launches = launches,
                   .module_count = (uint32_t)p->units.count,
                   .launch_count = (uint32_t)p->calls.count};
    plan->steering = p->steering;
    if (p->blocks.count > 1)
        plan->steering.blocks = p->blocks.items, plan->steering.block_count = (uint32_t)p->blocks.count;
    int64_t *offsets = NEW(p->job, int64_t, p->schedule->tensors.count);
    PieceList pieces = {0};
    place_tensors(p, false, plan, &pieces, offsets);
    place_tensors(p, true, plan, &pieces, offsets);
    for (int i = 0; i < p->units.count; i++) modules[i] = p->units.items[i].module;
    for (int i = 0; i < p->calls.count; i++) launches[i] = finish_launch(p, &p->calls.items[i], offsets);
    return plan;
}
