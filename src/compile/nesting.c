#include "compile/nesting.h"

#include "fit/fit.h"
#include "graph/size.h"
#include <string.h>

enum {
    QUARTERS = 3,         /* how many times the ranges are cut to a quarter for a batch of one, */
    BATCHED_QUARTERS = 2, /* and for any batch */
    SHORT = 16            /* a sequence or an image is not cut below this, since fewer rows take no less time */
};

/* A size that the caller chooses, which several axes may share. */
typedef struct {
    Size size;
    int64_t least, most;
    bool is_batch;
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

/* A size that first appears as a leading axis is taken for a batch, if there is any other. */
static RangeList find_ranges(const Function *f) {
    RangeList ranges = {0};
    bool only_leading = true;
    for (int i = 0; i < f->inputs.count; i++) {
        Shape shape = f->inputs.items[i].node->shape;
        for (int axis = 0; axis < shape.rank; axis++) {
            Size size = shape.dims[axis];
            if (!size_varies(size) || range_of(ranges, size) || !may_narrow(f, size)) continue;
            Bounds bounds = size_bounds(f->graph, size);
            int64_t least = max64(bounds.low, axis == 0 || has_growing_state(f) ? 1 : SHORT);
            PUSH(f->graph->job, ranges, (Range){size, least, bounds.high, .is_batch = axis == 0});
            only_leading &= axis == 0;
        }
    }
    for (int i = 0; only_leading && i < ranges.count; i++) ranges.items[i].is_batch = false;
    return ranges;
}

static bool halve_longest(RangeList ranges) {
    Range *longest = NULL;
    for (Range *r = ranges.items; r && r < ranges.items + ranges.count; r++)
        if (!r->is_batch && r->most > r->least && (!longest || r->most > longest->most)) longest = r;
    if (longest) longest->most = max64(ceil_div(longest->most, 2), longest->least);
    return longest;
}

static bool quarter(RangeList ranges) {
    bool changed = halve_longest(ranges);
    return halve_longest(ranges) || changed;
}

static bool drop_batches(RangeList ranges) {
    bool changed = false;
    for (Range *r = ranges.items; r && r < ranges.items + ranges.count; r++)
        if (r->is_batch && r->most > r->least) r->most = r->least, changed = true;
    return changed;
}

typedef struct {
    const Function *function;
    RangeList ranges;
    Variants found; /* widest first */
} Nest;

static void add_narrowed(void *context) {
    Nest *nest = context;
    const Function *f = nest->function;
    Shape *largest = NEW(f->graph->job, Shape, f->inputs.count);
    for (int i = 0; i < f->inputs.count; i++) {
        largest[i] = f->inputs.items[i].node->shape;
        for (Size *size = largest[i].dims; size < largest[i].dims + largest[i].rank; size++) {
            const Range *range = range_of(nest->ranges, *size);
            *size = range ? range->most : size_bounds(f->graph, *size).high;
        }
    }
    const Function *narrowed = f->narrowed(f, largest);
    function_fit(narrowed);
    PUSH(f->graph->job, nest->found, narrowed);
}

/* Ranges may be too small for the model, and then a wider plan answers for them. */
static void try_ranges(Nest *nest) { job_try(nest->function->graph->job, add_narrowed, nest, &(sprat_error){0}); }

/* A decoder spends most of its steps on one token, so its last range is that. */
static void add_quarters(Nest *nest, int most) {
    for (int i = 1; i <= most && quarter(nest->ranges); i++) {
        while (i == most && has_growing_state(nest->function) && quarter(nest->ranges)) continue;
        try_ranges(nest);
    }
}

/* Of a pipeline: whether any of its devices is. */
static bool is_gpu(const char *target) {
    const char *next = next_member(target);
    if (next && is_gpu(next)) return true;
    static const char *const others[] = {"cpu", "opencl:cpu", "vulkan:software"};
    for (int i = 0; i < COUNT(others); i++)
        if (!strncmp(target, others[i], strlen(others[i]))) return false;
    return true;
}

Variants nested_ranges(const Function *function, const char *target) {
    Job *job = function->graph->job;
    Nest nest = {function};
    PUSH(job, nest.found, function);
    if (!function->narrowed || !is_gpu(target)) return nest.found;
    RangeList alone = find_ranges(function);
    if (drop_batches(alone)) {
        nest.ranges = find_ranges(function);
        add_quarters(&nest, BATCHED_QUARTERS);
        nest.ranges = alone;
        try_ranges(&nest);
    }
    nest.ranges = alone;
    add_quarters(&nest, QUARTERS);
    Variants narrowest_first = {0};
    for (int i = nest.found.count - 1; i >= 0; i--) PUSH(job, narrowest_first, nest.found.items[i]);
    return narrowest_first;
}
