#include "compile/stages.h"

#include "compile/cut.h"
#include "compile/tune.h"
#include "fit/fit.h"
#include "graph/mark.h"
#include "graph/size.h"
#include <string.h>

static Members *members_of(Job *job, const DeviceRequest *request) {
    Members *members = NEW(job, Members, 1);
    if (!request_members(request, members))
        job_fail(job, SPRAT_LIMIT, "a model can be on at most %d devices", MOST_MEMBERS);
    return members;
}

/* ---- Moves ---- */

static const char *full_name(Job *job, const DeviceRequest *request) {
    if (request->target) return request->target;
    DeviceFacts *facts = NEW(job, DeviceFacts, 1);
    sprat_error err;
    if (request->ops->describe(request, facts, &err)) job_raise(job, &err);
    return facts->name;
}

typedef struct {
    Job *job;
    DeviceRequest pipeline;
    Members *members;
} Roster;

/* A kind with no number means the first member, if that is of the kind. A device that is no member becomes one. */
static int member_named(void *context, const char *name) {
    Roster *roster = context;
    DeviceRequest wanted;
    if (!*name) return 0;
    request_parse(name, &wanted);
    wanted.context = roster->pipeline.context;
    if (wanted.ops == roster->members->items[0].ops && wanted.index < 0 && !wanted.target) return 0;
    name = full_name(roster->job, &wanted);
    for (int i = 0; i < roster->members->count; i++)
        if (!strcmp(full_name(roster->job, &roster->members->items[i]), name)) return i;
    roster->pipeline.members = job_format(roster->job, "%s+%s", roster->pipeline.members, name);
    roster->members = members_of(roster->job, &roster->pipeline);
    return roster->members->count - 1;
}

/* -1 if several do. */
static int only_working_member(const Placement *p) {
    int only = -1;
    for (int i = 0; i < p->nodes.count; i++) {
        int id = p->nodes.items[i]->id, member = p->members.items[p->stage[id]];
        if (!p->shared[id]) continue;
        if (only >= 0 && only != member) return -1;
        only = member;
    }
    return (int)max64(only, 0);
}

DeviceRequest request_with_moves(const Function *function, DeviceRequest request) {
    if (!function->with_moves) return request;
    Job *job = function->graph->job;
    Roster roster = {job, request};
    roster.pipeline.ops = &pipeline_device;
    roster.pipeline.target = NULL;
    roster.pipeline.automatic = false;
    if (!request.members) roster.pipeline.members = full_name(job, &request);
    roster.members = members_of(job, &roster.pipeline);
    Placement placement = place_by_moves(function->with_moves, member_named, &roster);
    int only = request.members ? -1 : only_working_member(&placement);
    return only < 0 ? roster.pipeline : only ? roster.members->items[only] : request;
}

/* ---- Placing ---- */

/* A quarter of a device's memory is left for the buffers of steps. */
static int64_t *find_capacities(Job *job, const Members *members, const sprat_options *options) {
    int64_t *capacities = NEW(job, int64_t, members->count);
    int given = 0;
    FOR_OPTIONS (option, options) {
        if (option->key != OPTION_MEMORY) continue;
        if (given == members->count)
            job_fail(job, SPRAT_INVALID, "'memory' is given more often than there are devices");
        capacities[given++] = min64(option->number, INT64_MAX / MOST_MEMBERS);
    }
    for (int i = given; i < members->count; i++) {
        const DeviceRequest *member = &members->items[i];
        DeviceFacts facts = {0};
        sprat_error err;
        if (member->ops->describe(member, &facts, &err))
            job_fail(job, err.status, "give each device's 'memory', or a 'cut': %s", err.message);
        capacities[i] = (int64_t)facts.memory_bytes / 4 * 3;
    }
    return capacities;
}

static Placement place(const Function *function, const DeviceRequest *request, Members *members,
                       const sprat_options *options) {
    Job *job = function->graph->job;
    if (function->with_moves)
        return place_by_moves(function->with_moves, member_named, &(Roster){job, *request, members});
    if (!function->cuts.count) return place_by_memory(function, find_capacities(job, members, options), members->count);
    REQUIRE(function->graph, function->cuts.count == members->count - 1, "%s takes %d cut%s, not %d", request->members,
            members->count - 1, members->count == 2 ? "" : "s", function->cuts.count);
    return place_by_cuts(function);
}

/* ---- The plan ---- */

/* The checks that kernels make are the stages' own. */
static Steering steering_of_whole(Job *job, Steering steering, const PipelinePlan *pipeline) {
    LIST(Check) checks = {0};
    for (uint32_t i = 0; i < steering.check_count; i++)
        if (steering.checks[i].kind == CHECK_BEFORE) PUSH(job, checks, steering.checks[i]);
    bool may_fail = false, uses_room = false;
    for (int s = 0; s < pipeline->stage_count; s++) {
        const Steering *own = &pipeline->stages[s].executable.plan->steering;
        may_fail |= own->report_words > 0;
        for (uint32_t i = 0; i < own->check_count; i++) uses_room |= own->checks[i].kind == CHECK_ROOM;
    }
    if (uses_room)
        PUSH(job, checks, (Check){CHECK_ROOM, PIPELINE_LACKS_ROOM, PIPELINE_ROOM_NEEDED, PIPELINE_ROOM, ROOM_MESSAGE});
    return (Steering){.formula_count = steering.formula_count,
                      .formulas = steering.formulas,
                      .check_count = (uint32_t)checks.count,
                      .checks = checks.items,
                      .report_words = may_fail ? PIPELINE_REPORT_WORDS : 0};
}

const Plan *compile_stages(const Function *function, TargetOptions target, const DeviceRequest *request,
                           const sprat_options *options, bool tries_code) {
    Job *job = function->graph->job;
    Members *members = members_of(job, request);
    const Fitting *whole = function_fit(function);
    Placement placement = place(function, request, members, options);
    Cut cut = cut_function(&placement, &whole->interface);
    PipelineStage *stages = NEW(job, PipelineStage, cut.stages.count);
    for (int i = 0; i < cut.stages.count; i++) {
        const CutStage *stage = &cut.stages.items[i];
        const DeviceRequest *member = &members->items[stage->member];
        TargetOptions own = target;
        own.name = resolve_target(job, member);
        sprat_error err;
        if (own.dump_dir && make_directories(own.dump_dir = job_format(job, "%s/stage-%d", own.dump_dir, i), &err))
            job_raise(job, &err);
        const Plan *plan = compile_tuned(stage->function, own, member, options);
        if (tries_code && member->ops->built_binary && !member->target) plan = plan_built_by(job, member, plan);
        stages[i] = (PipelineStage){stage->member, executable_of(stage->function, 0, plan), stage->sources};
    }
    PipelinePlan pipeline = {request->members, cut.stages.count, stages, cut.results};
    Plan plan = {.device = DEVICE_PIPELINE,
                 .target = resolve_target(job, request),
                 .steering = steering_of_whole(job, whole->steering, &pipeline),
                 .pipeline = job_copy(job, &pipeline, sizeof pipeline)};
    return job_copy(job, &plan, sizeof plan);
}

void follow_stages(Job *job, Executable *whole) {
    const PipelinePlan *pipeline = whole->plan->pipeline;
    Port *outputs = whole->outputs.items =
        job_copy(job, whole->outputs.items, (size_t)whole->outputs.count * sizeof(Port));
    for (int i = 0; i < whole->outputs.count; i++) {
        Link link = pipeline->results[i];
        outputs[i].shape = pipeline->stages[link.stage].executable.outputs.items[link.output].shape;
    }
    State *states = whole->states.items =
        job_copy(job, whole->states.items, (size_t)whole->states.count * sizeof(State));
    for (int i = 0; i < whole->states.count; i++) {
        const Executable *writer = &pipeline->stages[pipeline->results[states[i].output].stage].executable;
        states[i].in_place = false;
        for (int s = 0; s < writer->states.count; s++)
            if (writer->states.items[s].input == states[i].input) states[i].in_place = writer->states.items[s].in_place;
    }
}
