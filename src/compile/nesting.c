#include "compile/nesting.h"

#include "graph/size.h"
#include <string.h>

enum {
    MOST_NARROWINGS = 5,
    HALVINGS = 2, /* from one range to the next */
    SHORT = 16    /* no longer axis is cut below this, since fewer rows take no less time */
};

/* A size that the caller chooses, which several axes may share. */
typedef struct {
    Size size;
    int64_t least, most;
    bool is_short;
} Range;
typedef LIST(Range) RangeList;

static bool has_size(const FunctionPort *port, Size size) {
    for (int i = 0; i < port->node->shape.rank; i++)
        if (port->node->shape.dims[i] == size) return true;
    return false;
}

static bool has_growing_state(const Function *f) {
    for (int i = 0; i < f->states.count; i++)
        if (shape_varies(f->inputs.items[f->states.items[i].input].node->shape)) return true;
    return false;
}

static bool is_next_state(const Function *f, int output) {
    for (int i = 0; i < f->states.count; i++)
        if (f->states.items[i].output == output) return true;
    return false;
}

/* A state keeps its whole range, so that it lies in one way under every plan. So does what may grow with it, such as a
 * mask: beside such a state, only the sizes of the results are narrowed. */
static bool may_narrow(const Function *f, Size size) {
    for (int i = 0; i < f->states.count; i++)
        if (has_size(&f->inputs.items[f->states.items[i].input], size)) return false;
    for (int i = 0; i < f->outputs.count; i++)
        if (has_size(&f->outputs.items[i], size) && !is_next_state(f, i)) return true;
    return !has_growing_state(f);
}

static Range *range_of(RangeList ranges, Size size) {
    for (int i = 0; i < ranges.count; i++)
        if (ranges.items[i].size == size) return &ranges.items[i];
    return NULL;
}

/* A batch may well be 1, and so are a decoder's new tokens. */
static RangeList find_ranges(const Function *f) {
    RangeList ranges = {0};
    for (int i = 0; i < f->inputs.count; i++) {
        Shape shape = f->inputs.items[i].node->shape;
        for (const Size *size = shape.dims; size < shape.dims + shape.rank; size++) {
            if (!size_varies(*size) || range_of(ranges, *size) || !may_narrow(f, *size)) continue;
            Bounds bounds = size_bounds(f->graph, *size);
            bool is_short = bounds.high <= SHORT;
            int64_t least = max64(bounds.low, is_short || has_growing_state(f) || size == shape.dims ? 1 : SHORT);
            PUSH(f->graph->job, ranges, (Range){*size, least, bounds.high, is_short});
        }
    }
    return ranges;
}

/* Short axes go first: they are mostly batches, and a batch is mostly 1. Then the longest does. */
static Range *next_to_halve(RangeList ranges) {
    Range *next = NULL;
    for (Range *r = ranges.items; r < ranges.items + ranges.count; r++)
        if (r->most > r->least && (!next || (r->is_short == next->is_short ? r->most > next->most : r->is_short)))
            next = r;
    return next;
}

static bool narrow(RangeList ranges) {
    const Range *first = next_to_halve(ranges);
    for (int i = 0; first && i < HALVINGS; i++) {
        Range *next = next_to_halve(ranges);
        if (next && next->is_short == first->is_short) next->most = max64(ceil_div(next->most, 2), next->least);
    }
    return first;
}

typedef struct {
    const Function *wide, *narrow;
    RangeList ranges;
} Narrowing;

static void make_narrow(void *context) {
    Narrowing *n = context;
    Graph *g = n->wide->graph;
    Shape *largest = NEW(g->job, Shape, n->wide->inputs.count);
    for (int i = 0; i < n->wide->inputs.count; i++) {
        largest[i] = n->wide->inputs.items[i].node->shape;
        for (Size *size = largest[i].dims; size < largest[i].dims + largest[i].rank; size++) {
            const Range *range = range_of(n->ranges, *size);
            *size = range ? range->most : size_bounds(g, *size).high;
        }
    }
    n->narrow = n->wide->narrowed(n->wide, largest);
}

static bool is_gpu(const char *target) {
    return strncmp(target, "cpu", 3) != 0 && strncmp(target, "opencl:cpu", 10) != 0;
}

Variants nested_ranges(const Function *function, const char *target) {
    Job *job = function->graph->job;
    const Function **all = NEW(job, const Function *, MOST_NARROWINGS + 1);
    int first = MOST_NARROWINGS;
    all[first] = function;
    Narrowing n = {function};
    if (function->narrowed && is_gpu(target)) n.ranges = find_ranges(function);
    while (first > 0 && narrow(n.ranges)) {
        while (first == 1 && has_growing_state(function) && narrow(n.ranges)) continue;
        if (job_try(job, make_narrow, &n, &(sprat_error){0}) != SPRAT_OK) break; /* too small for the model */
        all[--first] = n.narrow;
    }
    return (Variants){.items = all + first, .count = MOST_NARROWINGS + 1 - first};
}
