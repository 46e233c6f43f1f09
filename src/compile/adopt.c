#include "compile/adopt.h"

#include "artifact/format.h"
#include "base/pages.h"
#include "compile/build.h"
#include <stdlib.h>

/* ---- Weights ---- */

/* The pieces that came in together lie together, so that they can have huge pages. */
typedef struct {
    char *pages;
    size_t size;
    int users;
} Arena;

typedef struct {
    Bytes bytes;
    Arena *arena;
    int users;
} Held;

/* One plan's. */
typedef LIST(Held *) Holdings;

static void let_go_of_arena(Arena *arena) {
    if (!--arena->users) pages_free(arena->pages, arena->size);
}

static void let_go(void *handle) {
    const Holdings *holdings = handle;
    for (int i = 0; i < holdings->count; i++) {
        Held *held = holdings->items[i];
        if (--held->users) continue;
        pages_discard(held->bytes.data, held->bytes.size);
        let_go_of_arena(held->arena);
    }
}

/* One plan's use of a piece. */
typedef struct {
    WeightPiece *piece;
    Holdings *holdings;
} Use;

typedef struct {
    sprat_model *model;
    Adoption adoption;
    Use *uses;
    int use_count;
    Arena *arena;
    size_t filled;
    ModelPlan **plans;
    Job ***jobs;
} Mover;

static bool lies_in(Bytes bytes, const void *start, size_t size) {
    return (uintptr_t)bytes.data >= (uintptr_t)start && (uintptr_t)bytes.data + bytes.size <= (uintptr_t)start + size;
}

static bool stays_in_file(const Adoption *adoption, Bytes bytes) {
    enum { LEAST_TABLE = 1 << 20 };
    const Graph *g = adoption->spent;
    bool is_in_file = false;
    for (int i = 0; adoption->keeps_files && bytes.size >= LEAST_TABLE && i < g->files.count; i++)
        is_in_file |= lies_in(bytes, g->files.items[i].data, g->files.items[i].size);
    for (int i = 0; is_in_file && i < g->nodes.count; i++) {
        const Node *table = g->nodes.items[i];
        if (table->op != OP_GATHER || table->constant) continue;
        do table = table->sources[0];
        while (table->op == OP_VIEW);
        if (table->op == OP_CONST && table->as.data == bytes.data) return true;
    }
    return false;
}

/* The piece with these bytes, which is copied if the model lacks it. */
static Held *hold(Mover *m, Bytes bytes) {
    Job *job = m->model->job;
    const uint64_t key[] = {bytes.size, XXH3_64bits(bytes.data, bytes.size)};
    const void **slot = table_slot(job, &m->model->held_weights, key, sizeof key);
    Held *held = (Held *)*slot;
    if (held && held->users && !memcmp(held->bytes.data, bytes.data, bytes.size)) return held;
    if (!held || held->users) *slot = held = NEW(job, Held, 1);
    *held = (Held){{memcpy(m->arena->pages + m->filled, bytes.data, bytes.size), bytes.size}, m->arena, 0};
    m->filled += padded(bytes.size);
    m->arena->users++;
    return held;
}

static int by_address(const void *a, const void *b) {
    uintptr_t left = (uintptr_t)((const Use *)a)->piece->bytes.data,
              right = (uintptr_t)((const Use *)b)->piece->bytes.data;
    return (left > right) - (left < right);
}

/* Constants may overlap, and a piece is given back only if none that is still to come does. */
static bool is_spent(const Mover *m, int index) {
    Bytes bytes = m->uses[index].piece->bytes;
    const Graph *g = m->adoption.spent;
    if (!g) return false;
    for (int i = 0; i < g->files.count; i++)
        if (lies_in(bytes, g->files.items[i].data, g->files.items[i].size)) return true;
    bool is_needed = index + 1 < m->use_count &&
                     (uintptr_t)m->uses[index + 1].piece->bytes.data < (uintptr_t)bytes.data + bytes.size;
    return !is_needed && job_has_block(g->job, bytes.data);
}

static void move_weights(Mover *m) {
    enum { LEAST_GIVEN_BACK = 128 << 10 };
    if (!m->use_count) return;
    qsort(m->uses, (size_t)m->use_count, sizeof(Use), by_address);
    m->arena = NEW(m->model->job, Arena, 1);
    for (int i = 0; i < m->use_count; i++) m->arena->size += padded(m->uses[i].piece->bytes.size);
    if (!(m->arena->pages = pages_reserve(m->arena->size)))
        job_fail(m->model->job, SPRAT_NO_MEMORY, "out of memory: could not get %zu bytes", m->arena->size);
    m->arena->users = 1;
    pages_prefer_huge(m->arena->pages, m->arena->size);
    for (int i = 0; i < m->use_count; i++) {
        Bytes bytes = m->uses[i].piece->bytes;
        Held *held = hold(m, bytes);
        if (bytes.size >= LEAST_GIVEN_BACK && is_spent(m, i)) pages_discard(bytes.data, bytes.size);
        m->uses[i].piece->bytes = held->bytes;
        held->users++;
        m->uses[i].holdings->items[m->uses[i].holdings->count++] = held;
    }
}

/* ---- The rest ---- */

static const char *copy_string(Job *job, const char *string) {
    return string ? job_copy(job, string, strlen(string) + 1) : NULL;
}

static const void *copy_value(Job *job, const void *data, size_t size) {
    return data ? job_copy(job, data, size) : NULL;
}

#define COPY(job, items, count) job_copy(job, items, (size_t)(count) * sizeof *(items))

static Port *copy_ports(Job *job, const Port *given, int count) {
    Port *ports = COPY(job, given, count);
    for (Port *port = ports; port < ports + count; port++) {
        port->name = copy_string(job, port->name);
        port->pinned = copy_value(job, port->pinned, port_bytes(port));
        for (int axis = 0; axis < port->shape.rank; axis++)
            port->dim_names[axis] = copy_string(job, port->dim_names[axis]);
    }
    return ports;
}

static void copy_steering(Job *job, Steering *steering) {
    steering->formulas = COPY(job, steering->formulas, steering->formula_count);
    steering->blocks = COPY(job, steering->blocks, steering->block_count);
    Check *checks = COPY(job, steering->checks, steering->check_count);
    for (uint32_t i = 0; i < steering->check_count; i++) checks[i].message = copy_string(job, checks[i].message);
    steering->checks = checks;
}

/* The pieces of its weights are copied, but not their bytes. */
static Plan *copy_plan(Job *job, const Plan *given) {
    Plan *plan = COPY(job, given, 1);
    plan->target = copy_string(job, plan->target);
    copy_steering(job, &plan->steering);
    Module *modules = COPY(job, plan->modules, plan->module_count);
    for (Module *module = modules; module < modules + plan->module_count; module++) {
        module->binary.data = copy_value(job, module->binary.data, module->binary.size);
        module->portable.data = copy_value(job, module->portable.data, module->portable.size);
    }
    Launch *launches = COPY(job, plan->launches, plan->launch_count);
    for (Launch *launch = launches; launch < launches + plan->launch_count; launch++) {
        launch->symbol = copy_string(job, launch->symbol);
        launch->summary = copy_string(job, launch->summary ? launch->summary : "");
        launch->origins = copy_string(job, launch->origins ? launch->origins : "");
        launch->arguments = COPY(job, launch->arguments, launch->argument_count);
    }
    WeightPiece *pieces = NEW(job, WeightPiece, given->weight_piece_count);
    plan->weight_piece_count = 0;
    for (uint32_t i = 0; i < given->weight_piece_count; i++)
        if (given->weight_pieces[i].bytes.size) pieces[plan->weight_piece_count++] = given->weight_pieces[i];
    plan->modules = modules;
    plan->launches = launches;
    plan->weight_pieces = pieces;
    return plan;
}

static Executable copy_executable(Job *job, Executable e);

static const PipelinePlan *copy_pipeline(Job *job, const Executable *whole) {
    PipelinePlan *pipeline = COPY(job, whole->plan->pipeline, 1);
    PipelineStage *stages = COPY(job, pipeline->stages, pipeline->stage_count);
    for (PipelineStage *stage = stages; stage < stages + pipeline->stage_count; stage++) {
        stage->executable = copy_executable(job, stage->executable);
        stage->sources = COPY(job, stage->sources, stage->executable.inputs.count - whole->inputs.count);
    }
    pipeline->devices = copy_string(job, pipeline->devices);
    pipeline->stages = stages;
    pipeline->results = COPY(job, pipeline->results, whole->outputs.count);
    return pipeline;
}

static Executable copy_executable(Job *job, Executable e) {
    e.inputs.items = copy_ports(job, e.inputs.items, e.inputs.count);
    e.outputs.items = copy_ports(job, e.outputs.items, e.outputs.count);
    e.states.items = COPY(job, e.states.items, e.states.count);
    for (State *state = e.states.items; state && state < e.states.items + e.states.count; state++) {
        const Port *input = &e.inputs.items[state->input];
        state->initial = copy_value(job, state->initial, shape_bytes(port_least_shape(input), input->type));
    }
    Plan *plan = copy_plan(job, e.plan);
    if (plan->pipeline) plan->pipeline = copy_pipeline(job, &e);
    e.plan = plan;
    return e;
}

static size_t count_pieces(const Plan *plan) {
    size_t count = 0;
    for (int i = 0; plan_part(plan, i); i++) count += plan_part(plan, i)->weight_piece_count;
    return count;
}

typedef struct {
    Job *job;
    Executable executable;
    Holdings *holdings;
} Copy;

static void copy_into_job(void *context) {
    Copy *copy = context;
    copy->executable = copy_executable(copy->job, copy->executable);
    copy->holdings = NEW(copy->job, Holdings, 1);
    copy->holdings->items = NEW(copy->job, Held *, count_pieces(copy->executable.plan));
    job_defer(copy->job, let_go, copy->holdings);
}

static void adopt_all(void *context) {
    Mover *m = context;
    Job *job = m->model->job;
    size_t pieces = 0;
    for (int i = 0; i < m->adoption.count; i++) pieces += count_pieces(m->adoption.executables[i].plan);
    m->uses = job_borrow(job, pieces * sizeof *m->uses);
    for (int i = 0; i < m->adoption.count; i++) {
        Job **own = m->jobs[i] = job_create_within(job);
        Copy copy = {*own, m->adoption.executables[i], NULL};
        job_nest(job, *own, copy_into_job, &copy);
        m->plans[i] = model_describe_plan(m->model, &copy.executable);
        m->plans[i]->job = own;
        const Plan *plan;
        for (int part = 0; (plan = plan_part(copy.executable.plan, part)); part++)
            for (uint32_t p = 0; p < plan->weight_piece_count; p++)
                if (!stays_in_file(&m->adoption, plan->weight_pieces[p].bytes))
                    m->uses[m->use_count++] = (Use){(WeightPiece *)&plan->weight_pieces[p], copy.holdings};
    }
    move_weights(m);
}

ModelPlan **model_adopt(sprat_model *model, Adoption adoption) {
    Mover m = {.model = model,
               .adoption = adoption,
               .plans = NEW(model->job, ModelPlan *, adoption.count),
               .jobs = NEW(model->job, Job **, adoption.count)};
    sprat_error err;
    sprat_status status = job_try(model->job, adopt_all, &m, &err);
    job_return(model->job, m.uses);
    if (m.arena && m.arena->users) let_go_of_arena(m.arena);
    for (int i = 0; status && i < adoption.count && m.jobs[i]; i++) job_end_early(m.jobs[i]);
    if (status) job_raise(model->job, &err);
    return m.plans;
}
