#include "onnx/loop.h"

#include "ops/recurrence.h"
#include <inttypes.h>

enum { MOST_UNROLLED_NODES = 512 }; /* in all the trips */

static _Noreturn void refuse_trips(const Call *c) {
    job_fail(c->g->job, SPRAT_LIMIT, "it is past the limit of %" PRId64 " loop trips (max_loop_trips)",
             c->im->limits.loop_trips);
}

void require_trips(const Call *c, Size trips) {
    if (size_bounds(c->g, trips).low > c->im->limits.loop_trips) refuse_trips(c);
}

Values import_body(const Call *c, const OnnxGraph *body, Values inputs) {
    count_visit(c->im);
    Scope scope = {.graph = body, .outer = c->scope, .opset = c->opset, .arguments = c->scope->arguments};
    return import_graph(c->im, scope, inputs);
}

const Node *as_condition(const Call *c, const Value *value) {
    REQUIRE(c->g, value->kind == VALUE_TENSOR && size_equal(c->g, value->node->count, 1),
            "the condition is not a single value");
    return fold_if_small(c->g,
                         node_settle(c->g, node_cast(c->g, node_reshape(c->g, value->node, SCALAR_SHAPE), DT_BOOL)));
}

bool is_true(const Call *c, const Node *condition) {
    Scalar value = {0};
    node_is_uniform(fold_if_small(c->g, specialise(c->im, condition)), &value);
    return value.i;
}

static const Node *tensor_from(const Call *c, const Value *value, const OnnxPort *declared) {
    REQUIRE(c->g, value->kind == VALUE_TENSOR, "its body's output '%s' is not a tensor", declared->name);
    return value->node;
}

const Value *stack_values(const Call *c, Values values, const OnnxPort *declared) {
    NodeList parts = {0};
    for (int i = 0; i < values.count; i++) PUSH(c->g->job, parts, tensor_from(c, values.items[i], declared));
    if (parts.count) return value_typed(c->im, ops_stack(c->g, parts.items, parts.count, 0), values.items[0]->type);
    if (!declared->type)
        REFUSE(c, "it makes no trips, and its body's output '%s' has no declared type", declared->name);
    Shape shape = SHAPE(0);
    for (int i = 0; i < declared->shape.rank; i++)
        shape = shape_insert(c->g, shape, i + 1, max64(declared->shape.dims[i], 0));
    return value_typed(c->im, node_const(c->g, dtype_holding(declared->type), shape, NULL), declared->type);
}

/* ---- Unrolled ---- */

static Values unroll(const Trips *t) {
    Call *c = t->c;
    Job *job = c->g->job;
    Values values = {0}, *stacks = NEW(job, Values, t->body->outputs.count);
    for (int i = 0; i < t->carried.count; i++) PUSH(job, values, t->carried.items[i]);
    const Node *condition = t->condition;
    for (int64_t trip = 0; trip < t->limit && (!condition || is_true(c, condition)); trip++) {
        if (trip == c->im->limits.loop_trips) refuse_trips(c);
        Values outputs = import_body(c, t->body, t->inputs(t, trip, values));
        for (int i = 0; i < values.count; i++) values.items[i] = outputs.items[t->first_output + i];
        for (int i = t->first_output + values.count; i < outputs.count; i++) PUSH(job, stacks[i], outputs.items[i]);
        if (condition) condition = as_condition(c, outputs.items[0]);
    }
    for (int i = t->first_output + t->carried.count; i < t->body->outputs.count; i++)
        PUSH(job, values, stack_values(c, stacks[i], &t->body->outputs.items[i]));
    return values;
}

/* ---- As a loop ---- */

/* Which sizes of a carried value change, which only importing the body shows. */
typedef struct {
    int64_t most[MAX_RANK], growth[MAX_RANK];
} Change;

typedef struct {
    const Trips *trips;
    Change *changes;
    Values results;
    bool is_short; /* and so was left to be unrolled */
} Looping;

/* Guesses from the first trip that a size grows evenly, or not at all. If the body then proves neither, only the room
 * bounds it. Returns whether the body must be imported again. */
static bool note_change(const Trips *t, Change *change, int axis, Size first, Size present, Size next) {
    Graph *g = t->c->g;
    int64_t growth = max64(size_bounds(g, size_sub(g, next, present)).high, 0), trips = size_bounds(g, t->limit).high;
    int64_t *most = &change->most[axis], after = size_bounds(g, next).high;
    if (*most ? *most == SIZE_ENDLESS || after <= *most || growth <= change->growth[axis] : next == present)
        return false;
    bool grows_evenly = !bounds_need_room((Bounds){0, size_mul(g, growth, trips)});
    change->growth[axis] = grows_evenly ? growth : -1;
    *most =
        *most ? SIZE_ENDLESS : max64(max64(size_bounds(g, first).high + (grows_evenly ? growth * trips : 0), after), 1);
    return true;
}

static bool note_changes(const Looping *l, Values present, const Value *const *nexts) {
    const Trips *t = l->trips;
    bool changed = false;
    for (int i = 0; i < present.count; i++) {
        Shape first = t->carried.items[i]->node->shape;
        if (nexts[i]->kind != VALUE_TENSOR || nexts[i]->type != present.items[i]->type ||
            nexts[i]->node->shape.rank != first.rank)
            REFUSE(t->c, "the kind, type or rank of a carried value changes, which needs a fixed number of trips");
        for (int axis = 0; axis < first.rank; axis++)
            changed |= note_change(t, &l->changes[i], axis, first.dims[axis], present.items[i]->node->shape.dims[axis],
                                   nexts[i]->node->shape.dims[axis]);
    }
    return changed;
}

/* Random operators count trips as well as steps. */
static Values import_one_trip(const Trips *t, Size trip, Values present) {
    Importer *im = t->c->im;
    const Node *outer = im->trips, *own = size_node(im->g, trip);
    im->trips = outer ? add(im->g, mul(im->g, outer, node_int(im->g, DT_I64, 1 << 20)), own) : own;
    Values outputs = import_body(t->c, t->body, t->inputs(t, trip, present));
    im->trips = outer;
    return outputs;
}

static bool is_always(const Node *condition) {
    Scalar value;
    return !condition || (node_is_uniform(condition, &value) && value.i);
}

static const Node *within_trips_allowed(const Call *c, Size trip, const Node *condition) {
    int64_t most = c->im->limits.loop_trips;
    return node_check(c->g, condition ? condition : node_int(c->g, DT_BOOL, 1), size_less(c->g, trip, most), most, 0,
                      "it is past the limit of {1} loop trips (max_loop_trips)");
}

static void close_loop(Looping *l, Loop *loop, Values outputs) {
    const Trips *t = l->trips;
    Call *c = t->c;
    const Node *condition = t->condition ? as_condition(c, outputs.items[0]) : NULL;
    bool may_stop_early = !is_always(t->condition) || !is_always(condition);
    int64_t certain = may_stop_early ? 1 : max64(size_bounds(c->g, t->limit).low, 1);
    require_trips(c, c->im->inner_trips = size_mul(c->g, certain, c->im->inner_trips));
    NodeList nexts = {0};
    for (int i = t->first_output; i < outputs.count; i++) {
        const Node *x = tensor_from(c, outputs.items[i], &t->body->outputs.items[i]);
        PUSH(c->g->job, nexts, nexts.count < t->carried.count ? x : ops_stack_trips(c->g, loop, x, 0, may_stop_early));
    }
    const Node **results = NEW(c->g->job, const Node *, nexts.count);
    loop_close(loop, nexts.items, within_trips_allowed(c, loop_trip(loop), condition), results);
    for (int i = 0; i < nexts.count; i++)
        PUSH(c->g->job, l->results, value_typed(c->im, results[i], outputs.items[t->first_output + i]->type));
}

static void import_loop(void *context) {
    Looping *l = context;
    const Trips *t = l->trips;
    Call *c = t->c;
    for (;;) {
        Loop *loop = loop_open(c->g, t->limit, t->condition);
        Values present = {0};
        for (int i = 0; i < t->carried.count; i++) {
            const Value *first = t->carried.items[i];
            if (first->kind != VALUE_TENSOR)
                REFUSE(c, "it carries a sequence or an optional, which needs a fixed number of trips");
            PUSH(c->g->job, present,
                 value_typed(c->im, loop_carry(loop, first->node, l->changes[i].most), first->type));
        }
        int64_t visits = c->im->visits;
        c->im->inner_trips = 1;
        Values outputs = import_one_trip(t, loop_trip(loop), present);
        l->is_short = t->limit <= MOST_UNROLLED_NODES / max64(c->im->visits - visits, 1) && is_always(t->condition) &&
                      (!t->condition || is_always(as_condition(c, outputs.items[0])));
        if (!l->is_short && !note_changes(l, present, outputs.items + t->first_output)) {
            close_loop(l, loop, outputs);
            return;
        }
        loop_abandon(loop);
        if (l->is_short) return;
    }
}

typedef struct {
    const Trips *trips;
    Values results;
} Unrolling;

static void try_unrolling(void *context) {
    Unrolling *u = context;
    u->results = unroll(u->trips);
}

Values import_trips(const Trips *t) {
    Call *c = t->c;
    REQUIRE(c->g, t->body->outputs.count >= t->first_output + t->carried.count, "its body has too few outputs");
    if (!t->condition) require_trips(c, t->limit);
    if (t->limit <= 0 || (t->condition && t->condition->constant && !is_true(c, t->condition))) return unroll(t);
    Looping l = {t, NEW(c->g->job, Change, t->carried.count)};
    sprat_error as_loop, unrolled;
    int64_t beside = c->im->inner_trips;
    sprat_status status = import_try(c->im, import_loop, &l, &as_loop);
    c->im->inner_trips = max64(c->im->inner_trips, beside);
    if (status == SPRAT_OK) return l.is_short ? unroll(t) : l.results;

    /* The body may need each trip's number as a constant, or sizes that only unrolling bounds. If both ways fail,
     * one that only lacks room or a value is the one to report, since the caller can supply that. */
    if (status == SPRAT_NO_MEMORY || status == SPRAT_LIMIT) job_raise(c->g->job, &as_loop);
    Trips fixed = *t;
    if (size_varies(t->limit)) {
        if (as_loop.status == SPRAT_UNPINNED && !c->g->room) job_raise(c->g->job, &as_loop);
        if (!t->given_limit || !could_depend_on_settings(c->im, t->given_limit)) job_raise(c->g->job, &as_loop);
        fixed.limit = size_of_element(c->g, specialise(c->im, t->given_limit), 0);
    }
    Unrolling u = {&fixed};
    status = import_try(c->im, try_unrolling, &u, &unrolled);
    if (status != SPRAT_OK) job_raise(c->g->job, as_loop.status == SPRAT_UNPINNED ? &as_loop : &unrolled);
    return u.results;
}
