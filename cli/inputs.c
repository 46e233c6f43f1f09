#include "inputs.h"
#include "arrays/read.h"
#include "support/console.h"

#include <stdlib.h>
#include <string.h>

static const char *describe_inputs(Job *job, const sprat_model *model) {
    const char *text = "";
    const sprat_port *port;
    for (int i = 0; (port = sprat_model_input(model, i)) && strlen(text) < sizeof(sprat_error); i++)
        text = job_format(job, "%s%s'%s' %s", text, i ? ", " : "", port->name, port_text(job, port));
    return *text ? text : "no inputs";
}

static sprat_tensor read_input(Job *job, const sprat_model *model, int index, const char *path) {
    return *arrays_choose(job, path, arrays_read(job, path, NULL), sprat_model_input(model, index)->name);
}

static void take_numbered(Job *job, const Runner *runner, const char *folder, sprat_tensor *inputs) {
    const sprat_model *model = runner->model;
    Arrays arrays = arrays_read_numbered(job, folder, "input", runner->inputs);
    int count = sprat_model_input_count(model);
    if (arrays.count > count || (arrays.count == 0 && count > 0))
        job_fail(job, SPRAT_INVALID,
                 "%s has %d inputs in files named NAME.npy, input_N.npy or input_N.pb; the model has %s", folder,
                 arrays.count, describe_inputs(job, model));
    for (int i = 0; i < arrays.count; i++) {
        int index = sprat_model_find_input(model, arrays.items[i].name);
        if (index < 0) index = i;
        if (inputs[index].data)
            job_fail(job, SPRAT_INVALID, "%s has two files for input '%s'", folder,
                     sprat_model_input(model, index)->name);
        inputs[index] = arrays.items[i].tensor;
    }
}

/* Keras names its inputs input_1 and so on, so names count only if all are there, or if no numbers start at 0. */
static void take_folder(Job *job, const Runner *runner, const char *folder, sprat_tensor *inputs) {
    int count = sprat_model_input_count(runner->model), found = 0, lacking = 0;
    const char **paths = NEW(job, const char *, count);
    for (int i = 0; i < count; i++) {
        const sprat_port *port = sprat_model_input(runner->model, i);
        const char *path = job_format(job, "%s/%s.npy", folder, port->name);
        if (path_exists(path)) paths[i] = path, found++;
        lacking += !paths[i] && port->state < 0;
    }
    bool is_numbered =
        path_exists(job_format(job, "%s/input_0.pb", folder)) || path_exists(job_format(job, "%s/input_0.npy", folder));
    if (!found || (lacking && is_numbered))
        take_numbered(job, runner, folder, inputs);
    else
        for (int i = 0; i < count; i++)
            if (paths[i]) inputs[i] = read_input(job, runner->model, i, paths[i]);
}

sprat_tensor *inputs_from_folder(Job *job, const Runner *runner, const char *folder) {
    sprat_tensor *inputs = NEW(job, sprat_tensor, sprat_model_input_count(runner->model));
    if (folder) take_folder(job, runner, folder, inputs);
    return inputs;
}

/* The input that an array is for, or -1. numpy.savez calls those that it is given without names arr_0, arr_1... */
static int input_for(const sprat_model *model, const Arrays *arrays, const char *name) {
    int index = sprat_model_find_input(model, name), count = sprat_model_input_count(model);
    if (index >= 0 || (arrays->count == 1 && count == 1)) return index >= 0 ? index : 0;
    char *end;
    long position = has_prefix(name, "arr_") && name[4] ? strtol(name + 4, &end, 10) : -1;
    return position >= 0 && position < count && !*end ? (int)position : -1;
}

static void take_file(Job *job, const sprat_model *model, const char *path, sprat_tensor *inputs) {
    Arrays arrays = arrays_read(job, path, NULL);
    const Array **taken = NEW(job, const Array *, sprat_model_input_count(model));
    bool took_any = false;
    for (const Array *array = arrays.items; array && array < arrays.items + arrays.count; array++) {
        int index = input_for(model, &arrays, array->name);
        if (index < 0 && *array->name) notice("%s: passing over '%s', which names no input", path, array->name);
        if (index < 0) continue;
        if (taken[index])
            job_fail(job, SPRAT_INVALID, "%s: both '%s' and '%s' are input '%s'", path, taken[index]->name, array->name,
                     sprat_model_input(model, index)->name);
        inputs[index] = *array_tensor(job, path, array);
        taken[index] = array;
        took_any = true;
    }
    if (!took_any)
        job_fail(job, SPRAT_INVALID, "say which input %s is, as NAME=FILE; the model has %s", path,
                 describe_inputs(job, model));
}

/* The input that NAME=FILE names, or -1. Both a name and a path may hold '='. */
static int named_input(Job *job, const sprat_model *model, const char *text, const char **path) {
    for (const char *equals = strchr(text, '='); equals; equals = strchr(equals + 1, '=')) {
        int index = sprat_model_find_input(model, job_format(job, "%.*s", (int)(equals - text), text));
        if (index < 0) continue;
        *path = equals + 1;
        return index;
    }
    return -1;
}

sprat_tensor *inputs_from_flags(Job *job, const Arguments *arguments, const Runner *runner) {
    sprat_tensor *inputs = inputs_from_folder(job, runner, flag_value(arguments, FLAG_INPUT_DIR));
    for (int i = 0; i < arguments->settings.count; i++) {
        if (arguments->settings.items[i].flag != FLAG_INPUT) continue;
        const char *text = arguments->settings.items[i].value, *path;
        int index = named_input(job, runner->model, text, &path);
        if (index >= 0)
            inputs[index] = read_input(job, runner->model, index, path);
        else if (strchr(text, '=') && !path_exists(text))
            job_fail(job, SPRAT_INVALID, "no input is named '%.*s'; the model has %s", (int)strcspn(text, "="), text,
                     describe_inputs(job, runner->model));
        else if (is_folder(text))
            take_folder(job, runner, text, inputs);
        else
            take_file(job, runner->model, text, inputs);
    }
    return inputs;
}

void inputs_give(Job *job, const Runner *runner, const sprat_tensor *inputs) {
    const sprat_port *port;
    for (int i = 0; (port = sprat_model_input(runner->model, i)); i++) {
        if (inputs[i].data)
            MUST(job, sprat_session_set_input, runner->session, i, &inputs[i]);
        else if (port->state < 0)
            job_fail(job, SPRAT_INVALID, "input '%s' is missing; the model has %s", port->name,
                     describe_inputs(job, runner->model));
    }
}

/* Other integers than bytes are an index, a mask or a count, and 1 suits them all. */
static void fill_randomly(const sprat_tensor *tensor, uint64_t state) {
    DType type = dtype_holding(tensor->dtype);
    bool is_byte = tensor->dtype == SPRAT_UINT8 || tensor->dtype == SPRAT_INT8;
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        uint32_t random = (uint32_t)(state >> 40);
        Scalar real = {.f = (random | 1) * 0x1p-23 - 1}, whole = {.i = is_byte ? 1 + random % 255 : 1};
        scalar_store(type, tensor->data, i, dtype_is_float(type) ? real : whole);
    }
}

/* What follows "NAME=" in the last use of a flag for that name, or NULL. */
static const char *flag_for(const Arguments *arguments, Flag flag, const char *name) {
    const char *found = NULL;
    for (int i = 0; name && i < arguments->settings.count; i++) {
        const char *value = arguments->settings.items[i].value;
        if (arguments->settings.items[i].flag == flag && strrchr(value, '=') - value == (long)strlen(name) &&
            has_prefix(value, name))
            found = value + strlen(name) + 1;
    }
    return found;
}

/* Of a range, its largest. It moves *text on to the next size. */
static int64_t next_size(const char **text) {
    char *end;
    int64_t size = strtoll(*text, &end, 10);
    if (*end == '.') size = strtoll(end + 2, &end, 10);
    *text = end + (*end == 'x');
    return size;
}

/* Gives the axes that are not fixed the sizes in --shape and --dim. Returns whether there was any. */
static bool take_sizes(const Arguments *arguments, const sprat_port *port, sprat_tensor *tensor) {
    const char *shape = flag_for(arguments, FLAG_SHAPE, port->name);
    bool any = false;
    for (int axis = 0; axis < port->rank; axis++) {
        const char *dim = flag_for(arguments, FLAG_DIM, port->dim_names[axis]);
        int64_t size = shape && *shape ? next_size(&shape) : dim ? next_size(&dim) : -1;
        if (size < 0 || port->dims[axis] >= 0) continue;
        tensor->dims[axis] = size;
        any = true;
    }
    return any;
}

/* The first variant's widest plan. */
static const sprat_plan *usual_plan(const sprat_model *model) {
    const sprat_plan *plan = sprat_model_plan(model, 0), *next;
    for (int i = 1; plan && (next = sprat_model_plan(model, i)) && next->variant == plan->variant; i++) plan = next;
    return plan;
}

/* A state keeps its first value unless the flags give it a size. */
static sprat_tensor invent_input(Job *job, const Arguments *arguments, const sprat_model *model, int index) {
    const sprat_port *port = sprat_model_input(model, index);
    const sprat_plan *plan = usual_plan(model);
    if (plan && plan->inputs[index].data) return plan->inputs[index];
    sprat_tensor tensor = {.dtype = port->dtype, .rank = plan ? plan->inputs[index].rank : port->rank};
    memcpy(tensor.dims, plan ? plan->inputs[index].dims : port->dims, sizeof tensor.dims);
    if (plan && port->state >= 0) memcpy(tensor.dims, plan->least_inputs[index].dims, sizeof tensor.dims);
    if (!(plan && take_sizes(arguments, port, &tensor)) && port->state >= 0) return tensor;
    if (tensor.rank < 0 || tensor_count(&tensor) < 0)
        job_fail(job, SPRAT_UNPINNED, "input '%s' is %s: give its sizes with --shape or --dim, or a file with --input",
                 port->name, port_text(job, port));
    if (type_is_half(port->dtype)) tensor.dtype = SPRAT_FLOAT32;
    tensor_allocate(job, &tensor);
    fill_randomly(&tensor, (uint64_t)index);
    return tensor;
}

sprat_tensor *inputs_invent(Job *job, const Arguments *arguments, const Runner *runner) {
    sprat_tensor *inputs = inputs_from_flags(job, arguments, runner);
    for (int i = 0; i < sprat_model_input_count(runner->model); i++)
        if (!inputs[i].data) inputs[i] = invent_input(job, arguments, runner->model, i);
    return inputs;
}

sprat_tensor *states_note(Job *job, const Runner *runner) {
    sprat_tensor *states = NEW(job, sprat_tensor, sprat_model_input_count(runner->model));
    const sprat_port *port;
    for (int i = 0; (port = sprat_model_input(runner->model, i)); i++) {
        bool may_grow = port->rank < 0;
        for (int axis = 0; axis < port->rank; axis++) may_grow |= port->dims[axis] < 0;
        if (port->state < 0 || !may_grow) continue;
        MUST(job, sprat_session_input, runner->session, i, SPRAT_HOST, &states[i]);
        states[i] = tensor_copy(job, states[i]);
    }
    return states;
}

void states_restore(Job *job, const Runner *runner, const sprat_tensor *states) {
    for (int i = 0; i < sprat_model_input_count(runner->model); i++)
        if (states[i].dtype) MUST(job, sprat_session_set_input, runner->session, i, &states[i]);
    MUST(job, sprat_session_prepare, runner->session);
}
