#include "compile/ranges.h"

#include <inttypes.h>
#include <string.h>

/* A range that is too wide costs only address space on a CPU, and one that is too narrow costs a compilation. */
enum {
    FIRST_LENGTH = 256,       /* a size that moves is given at least this, */
    FIRST_BATCH = 16,         /* or this on a tensor's first axis, */
    FIRST_ELEMENTS = 4 << 20, /* as long as its input stays within this */
    LONE_FACTOR = 8,          /* how far past its latest size a range reaches if nothing else moves, */
    SHARED_FACTOR = 4,        /* if something does, */
    SIDE_FACTOR = 2,          /* and for an image's sides, whose product counts */
    LEAST_SIDE = 16
};

/* ---- One observation ---- */

static const OnnxPort *declared_output(const OnnxSummary *summary, const char *name) {
    for (int i = 0; i < summary->outputs.count; i++)
        if (!strcmp(summary->outputs.items[i].name, name)) return &summary->outputs.items[i];
    return NULL;
}

static bool same_name(const char *a, const char *b) { return a && b && !strcmp(a, b); }

/* The size of an axis of this name in an input that is given and is no state, or -1. */
static int64_t shown_size(const sprat_model *model, const sprat_tensor *inputs, const char *name) {
    for (int i = 0; i < model->inputs.count; i++)
        for (int axis = 0; inputs[i].dtype && model->inputs.items[i].state < 0 && axis < inputs[i].rank; axis++)
            if (same_name(model->inputs.items[i].dim_names[axis], name)) return inputs[i].dims[axis];
    return -1;
}

static const OnnxInput *option_for(const OnnxOptions *options, const sprat_port *port) {
    for (int i = 0; i < options->inputs.count; i++)
        if (!strcmp(options->inputs.items[i].name, port->name)) return &options->inputs.items[i];
    return NULL;
}

static AxisHistory declared_axis(const OnnxOptions *options, const sprat_port *port, int axis) {
    if (axis < port->rank && port->dims[axis] >= 0)
        return (AxisHistory){.least = port->dims[axis], .most = port->dims[axis]};
    const OnnxInput *shape = option_for(options, port);
    if (shape && shape->symbols[axis])
        return (AxisHistory){.least = shape->least[axis], .most = shape->shape.dims[axis], .is_chosen = true};
    for (const OnnxDim *dim = options->dims.items; dim && dim < options->dims.items + options->dims.count; dim++)
        if (same_name(dim->name, port->dim_names[axis]))
            return (AxisHistory){.least = dim->least, .most = dim->size, .is_chosen = dim->least < dim->size};
    return (AxisHistory){.is_free = true};
}

/* An exported decoder names the two ends apart: "past" and "past + 1". */
static bool is_renamed(const sprat_model *model, const Source *source, const sprat_port *state, int axis) {
    const OnnxPort *output = declared_output(onnx_summary(source->onnx), model->outputs.items[state->state].name);
    return output && output->dim_names[axis] && !same_name(output->dim_names[axis], state->dim_names[axis]);
}

/* Two long free axes, side by side among the last three, of an input that could be pixels. */
static void find_sides(const sprat_port *port, AxisHistory *axes, int rank) {
    if (rank < 3 || port->state >= 0 || port->dtype == SPRAT_INT64 || port->dtype == SPRAT_INT32) return;
    for (int axis = rank - 2; axis >= rank - 3; axis--) {
        AxisHistory *a = &axes[axis], *b = a + 1;
        if (!a->is_free || !b->is_free || min64(a->size, b->size) < LEAST_SIDE ||
            same_name(port->dim_names[axis], port->dim_names[axis + 1]) || (axis == 0 && axes[2].size >= LEAST_SIDE))
            continue;
        a->side = 1;
        b->side = 2;
        return;
    }
}

/* Splits the groups whose axes now differ. */
static void regroup(Job *job, History *history) {
    const AxisHistory *before = job_copy(job, history->axes, (size_t)history->count * sizeof *before);
    for (int i = 0; i < history->count; i++) {
        int first = 0;
        while (before[first].group != before[i].group || before[first].size != before[i].size) first++;
        history->axes[i].group = first;
    }
}

History history_begin(Job *job, const sprat_model *model, const Source *source, const sprat_tensor *inputs) {
    OnnxOptions options = source_options(job, source, 0);
    History history = {.count = model->inputs.count * MAX_RANK};
    history.axes = NEW(job, AxisHistory, history.count);
    for (int i = 0; i < history.count; i++) history.axes[i].size = -1;
    for (int i = 0; i < model->inputs.count; i++) {
        const sprat_port *port = &model->inputs.items[i];
        bool is_given = inputs[i].dtype;
        int rank = is_given ? inputs[i].rank : port->state >= 0 && !option_for(&options, port) ? port->rank : 0;
        AxisHistory *axes = &history.axes[(size_t)i * MAX_RANK];
        for (int axis = 0; axis < rank; axis++) {
            AxisHistory a = declared_axis(&options, port, axis);
            int64_t shown = shown_size(model, inputs, port->dim_names[axis]);
            a.size = is_given ? inputs[i].dims[axis] : shown >= 0 ? shown : a.least;
            a.moved = a.grows =
                a.is_free && port->state >= 0 && shown < 0 && (!is_given || is_renamed(model, source, port, axis));
            if (a.is_chosen && (a.size < a.least || a.size > a.most))
                job_fail(job, SPRAT_INVALID,
                         "the model expects input '%s' to have a size in %" PRId64 "..%" PRId64
                         " on axis %d, got %" PRId64,
                         port->name, a.least, a.most, axis, a.size);
            if (!a.is_chosen) a.least = a.most = a.size;
            axes[axis] = a;
        }
        find_sides(port, axes, rank);
    }
    regroup(job, &history);
    return history;
}

/* ---- Several ---- */

bool history_has_same_ranks(const History *a, const History *b) {
    for (int i = 0; i < a->count; i++)
        if ((a->axes[i].size < 0) != (b->axes[i].size < 0)) return false;
    return true;
}

void history_continue(Job *job, History *latest, const History *earlier) {
    latest->growths = earlier->growths;
    for (int i = 0; i < latest->count; i++) {
        AxisHistory *axis = &latest->axes[i];
        const AxisHistory *before = &earlier->axes[i];
        axis->group = before->group;
        if (!axis->is_free) continue;
        axis->moved |= before->moved || before->size != axis->size;
        axis->grows |= before->grows;
        axis->least = min64(axis->least, before->least);
        axis->most = max64(axis->most, before->most);
        if (before->side) axis->side = before->side;
    }
    regroup(job, latest);
    for (int i = 0; i < latest->count; i++) {
        AxisHistory *axis = &latest->axes[i];
        axis->follows = axis->side && !axis->moved && axis[axis->side == 1 ? 1 : -1].moved;
    }
}

bool history_has_moved(const History *history) {
    for (int i = 0; i < history->count; i++)
        if (history->axes[i].moved) return true;
    return false;
}

/* ---- Ranges ---- */

/* An image's sides may part even if they have always been equal. */
static int symbol_of(const AxisHistory *axis) { return 1 + 2 * axis->group + (axis->side == 2); }

static bool moves_alone(const History *history, const AxisHistory *axis) {
    for (int i = 0; i < history->count; i++)
        if (history->axes[i].moved && symbol_of(&history->axes[i]) != symbol_of(axis)) return false;
    return true;
}

/* A state grows by as much as some other input is long. */
static int64_t longest_increment(const History *history) {
    int64_t longest = 1;
    for (int i = 0; i < history->count; i++) {
        const AxisHistory *axis = &history->axes[i];
        if ((axis->is_free || axis->is_chosen) && !axis->grows) longest = max64(longest, axis->size);
    }
    return longest;
}

static int64_t first_reach(const History *history, int index) {
    const AxisHistory *axes = &history->axes[index - index % MAX_RANK];
    int64_t room = FIRST_ELEMENTS;
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (axis != index % MAX_RANK) room /= max64(axes[axis].size, 1);
    bool is_batch = index % MAX_RANK == 0 && axes[1].size >= 0 && !moves_alone(history, axes);
    return min64(room, is_batch ? FIRST_BATCH : FIRST_LENGTH);
}

/* Each compilation reaches further than the last, so that few are ever needed. */
static int64_t reach_of(const History *history, int index, Reach reach) {
    const AxisHistory *axis = &history->axes[index];
    int64_t needed = axis->size + (axis->grows ? longest_increment(history) : 0);
    if (reach == REACH_TIGHT) return needed;
    int64_t factor = axis->side ? SIDE_FACTOR : moves_alone(history, axis) ? LONE_FACTOR : SHARED_FACTOR;
    if (reach == REACH_MODEST) return max64(needed, axis->size + axis->size / 2);
    return max64(max64(needed, (factor + history->growths) * axis->size), first_reach(history, index));
}

History history_extend(Job *job, const History *history, Reach reach) {
    History wider = *history;
    AxisHistory *axes = wider.axes = job_copy(job, history->axes, (size_t)history->count * sizeof *axes);
    wider.growths += reach != REACH_EXACT;
    for (int i = 0; i < wider.count; i++) {
        axes[i].moved = reach != REACH_EXACT && (axes[i].moved || (axes[i].follows && reach == REACH_GENEROUS));
        if (!axes[i].moved) continue;
        axes[i].least = min64(axes[i].least, 1);
        axes[i].most = max64(max64(axes[i].most, reach_of(history, i, reach)), 2);
    }
    for (int i = 0; i < wider.count; i++)
        for (int other = 0; axes[i].moved && other < wider.count; other++)
            if (axes[other].moved && symbol_of(&axes[other]) == symbol_of(&axes[i])) {
                axes[i].least = min64(axes[i].least, axes[other].least);
                axes[i].most = max64(axes[i].most, axes[other].most);
            }
    return wider;
}

void history_describe(const History *history, int input, OnnxInput *result) {
    const AxisHistory *axes = &history->axes[(size_t)input * MAX_RANK];
    for (int axis = 0; axis < MAX_RANK && axes[axis].size >= 0; axis++) {
        result->symbols[axis] = axes[axis].is_chosen ? ONNX_BY_NAME : axes[axis].moved ? symbol_of(&axes[axis]) : 0;
        result->shape.dims[result->shape.rank++] = result->symbols[axis] ? axes[axis].most : axes[axis].size;
        result->least[axis] = result->symbols[axis] ? axes[axis].least : axes[axis].size;
    }
}
