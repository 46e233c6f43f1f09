#include "inputs.h"
#include "arrays/read.h"
#include "support/console.h"

#include <stdlib.h>
#include <string.h>

sprat_tensor *inputs_create(Pool *pool, const sprat_model *model) {
    return POOL_NEW(pool, sprat_tensor, sprat_model_input_count(model));
}

static const char *describe_inputs(Pool *pool, const sprat_model *model) {
    const char *text = "";
    const sprat_port *port;
    for (int i = 0; (port = sprat_model_input(model, i)) && strlen(text) < sizeof(sprat_error); i++)
        text = pool_format(pool, "%s%s'%s' %s", text, i ? ", " : "", port->name, port_text(pool, port));
    return *text ? text : "no inputs";
}

static bool read_input(Pool *pool, const sprat_model *model, int index, const char *path, sprat_tensor *inputs,
                       sprat_error *err) {
    Arrays arrays = {0};
    if (!arrays_read(pool, path, NULL, &arrays, err)) return false;
    const Array *array = arrays_choose(&arrays, sprat_model_input(model, index)->name, err);
    if (array) inputs[index] = array->tensor;
    return array || FAIL_IN(err, "%s", path);
}

static bool inputs_by_number(Pool *pool, const Runner *runner, const char *folder, sprat_tensor *inputs,
                             sprat_error *err) {
    const sprat_model *model = runner->model;
    Arrays arrays = {0};
    if (!arrays_read_numbered(pool, folder, "input", runner->inputs, &arrays, err)) return false;
    int count = sprat_model_input_count(model);
    if (arrays.count > count || (arrays.count == 0 && count > 0))
        return FAIL(err, SPRAT_INVALID,
                    "%s has %d inputs in files named NAME.npy, input_N.npy or input_N.pb; the model has %s", folder,
                    arrays.count, describe_inputs(pool, model));
    for (int i = 0; i < arrays.count; i++) {
        int index = sprat_model_find_input(model, arrays.items[i].name);
        if (index < 0) index = i;
        if (inputs[index].data)
            return FAIL(err, SPRAT_INVALID, "%s has two files for input '%s'", folder,
                        sprat_model_input(model, index)->name);
        inputs[index] = arrays.items[i].tensor;
    }
    return true;
}

/* Keras names its inputs input_1 and so on, so names count only if all are there, or if the numbers do not start at 0.
 */
bool inputs_from_folder(Pool *pool, const Runner *runner, const char *folder, sprat_tensor *inputs, sprat_error *err) {
    int count = sprat_model_input_count(runner->model), found = 0, lacking = 0;
    const char **paths = POOL_NEW(pool, const char *, count);
    for (int i = 0; i < count; i++) {
        const sprat_port *port = sprat_model_input(runner->model, i);
        const char *path = pool_format(pool, "%s/%s.npy", folder, port->name);
        if (path_exists(path)) paths[i] = path, found++;
        lacking += !paths[i] && port->state < 0;
    }
    bool is_numbered = path_exists(pool_format(pool, "%s/input_0.pb", folder)) ||
                       path_exists(pool_format(pool, "%s/input_0.npy", folder));
    if (!found || (lacking && is_numbered)) return inputs_by_number(pool, runner, folder, inputs, err);
    for (int i = 0; i < count; i++)
        if (paths[i] && !read_input(pool, runner->model, i, paths[i], inputs, err)) return false;
    return true;
}

/* The input that an array is for, or -1. numpy.savez calls those that it is given without names arr_0, arr_1... */
static int input_for(const sprat_model *model, const Arrays *arrays, const char *name) {
    int index = sprat_model_find_input(model, name), count = sprat_model_input_count(model);
    if (index >= 0 || (arrays->count == 1 && count == 1)) return index >= 0 ? index : 0;
    char *end;
    long position = has_prefix(name, "arr_") && name[4] ? strtol(name + 4, &end, 10) : -1;
    return position >= 0 && position < count && !*end ? (int)position : -1;
}

static bool inputs_from_file(Pool *pool, const sprat_model *model, const char *path, sprat_tensor *inputs,
                             sprat_error *err) {
    Arrays arrays = {0};
    if (!arrays_read(pool, path, NULL, &arrays, err)) return false;
    const Array **taken = POOL_NEW(pool, const Array *, sprat_model_input_count(model));
    int taken_count = 0;
    for (const Array *array = arrays.items; array && array < arrays.items + arrays.count; array++) {
        int index = input_for(model, &arrays, array->name);
        if (index < 0 && *array->name) notice("%s: passing over '%s', which names no input", path, array->name);
        if (index < 0) continue;
        if (taken[index])
            return FAIL(err, SPRAT_INVALID, "%s: both '%s' and '%s' are input '%s'", path, taken[index]->name,
                        array->name, sprat_model_input(model, index)->name);
        if (!array_is_usable(array, err)) return FAIL_IN(err, "%s", path);
        inputs[index] = array->tensor;
        taken[index] = array;
        taken_count++;
    }
    return taken_count > 0 || FAIL(err, SPRAT_INVALID, "say which input %s is, as NAME=FILE; the model has %s", path,
                                   describe_inputs(pool, model));
}

/* The input that NAME=FILE names, or -1. Both a name and a path may hold '='. */
static int named_input(Pool *pool, const sprat_model *model, const char *text, const char **path) {
    for (const char *equals = strchr(text, '='); equals; equals = strchr(equals + 1, '=')) {
        int index = sprat_model_find_input(model, pool_format(pool, "%.*s", (int)(equals - text), text));
        if (index < 0) continue;
        *path = equals + 1;
        return index;
    }
    return -1;
}

static bool inputs_from_flag(Pool *pool, const Runner *runner, const char *text, sprat_tensor *inputs,
                             sprat_error *err) {
    const char *path;
    int index = named_input(pool, runner->model, text, &path);
    if (index >= 0) return read_input(pool, runner->model, index, path, inputs, err);
    if (strchr(text, '=') && !path_exists(text))
        return FAIL(err, SPRAT_INVALID, "no input is named '%.*s'; the model has %s", (int)strcspn(text, "="), text,
                    describe_inputs(pool, runner->model));
    return is_folder(text) ? inputs_from_folder(pool, runner, text, inputs, err)
                           : inputs_from_file(pool, runner->model, text, inputs, err);
}

bool inputs_from_flags(Pool *pool, const Arguments *arguments, const Runner *runner, sprat_tensor *inputs,
                       sprat_error *err) {
    const char *folder = flag_value(arguments, FLAG_INPUT_DIR);
    bool ok = !folder || inputs_from_folder(pool, runner, folder, inputs, err);
    for (int i = 0; ok && i < arguments->setting_count; i++)
        if (arguments->settings[i].flag == FLAG_INPUT)
            ok = inputs_from_flag(pool, runner, arguments->settings[i].value, inputs, err);
    return ok;
}

bool inputs_give(Pool *pool, const Runner *runner, const sprat_tensor *inputs, sprat_error *err) {
    const sprat_port *port;
    for (int i = 0; (port = sprat_model_input(runner->model, i)); i++) {
        if (!inputs[i].data && port->state >= 0) continue;
        if (!inputs[i].data)
            return FAIL(err, SPRAT_INVALID, "input '%s' is missing; the model has %s", port->name,
                        describe_inputs(pool, runner->model));
        if (sprat_session_set_input(runner->session, i, &inputs[i], err)) return false;
    }
    return true;
}

static void fill_randomly(const sprat_tensor *tensor, uint64_t state) {
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        uint32_t random = (uint32_t)(state >> 40);
        if (tensor->dtype == SPRAT_FLOAT32)
            ((float *)tensor->data)[i] = (float)(random | 1) * 0x1p-23F - 1;
        else if (tensor->dtype == SPRAT_FLOAT64)
            ((double *)tensor->data)[i] = (random | 1) * 0x1p-23 - 1;
        else if (tensor->dtype == SPRAT_UINT8 || tensor->dtype == SPRAT_INT8)
            ((uint8_t *)tensor->data)[i] = (uint8_t)(1 + random % 255);
        else
            ((uint8_t *)tensor->data)[i * (int64_t)sprat_dtype_size(tensor->dtype)] =
                1; /* an index, a mask or a count: 1 suits them all */
    }
}

/* What follows "NAME=" in the last use of a flag for that name, or NULL. */
static const char *flag_for(const Arguments *arguments, Flag flag, const char *name) {
    const char *found = NULL;
    for (int i = 0; name && i < arguments->setting_count; i++) {
        const char *value = arguments->settings[i].value;
        if (arguments->settings[i].flag == flag && strrchr(value, '=') - value == (long)strlen(name) &&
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
static bool invent_input(Pool *pool, const Arguments *arguments, const sprat_model *model, int index,
                         sprat_tensor *tensor, sprat_error *err) {
    const sprat_port *port = sprat_model_input(model, index);
    const sprat_plan *plan = usual_plan(model);
    if (plan && plan->inputs[index].data) {
        *tensor = plan->inputs[index];
        return true;
    }
    *tensor = (sprat_tensor){.dtype = port->dtype, .rank = plan ? plan->inputs[index].rank : port->rank};
    memcpy(tensor->dims, plan ? plan->inputs[index].dims : port->dims, sizeof tensor->dims);
    if (plan && port->state >= 0) memcpy(tensor->dims, plan->least_inputs[index].dims, sizeof tensor->dims);
    if (!(plan && take_sizes(arguments, port, tensor)) && port->state >= 0) return true;
    if (tensor->rank < 0 || tensor_count(tensor) < 0)
        return FAIL(err, SPRAT_UNPINNED,
                    "input '%s' is %s: give its sizes with --shape or --dim, or a file with --input", port->name,
                    port_text(pool, port));
    if (type_is_float(port->dtype) && type_bits(port->dtype) == 16) tensor->dtype = SPRAT_FLOAT32;
    tensor_allocate(pool, tensor);
    fill_randomly(tensor, (uint64_t)index);
    return true;
}

bool states_note(Pool *pool, const Runner *runner, sprat_tensor **states, sprat_error *err) {
    *states = inputs_create(pool, runner->model);
    const sprat_port *port;
    for (int i = 0; (port = sprat_model_input(runner->model, i)); i++) {
        bool may_grow = port->rank < 0;
        for (int axis = 0; axis < port->rank; axis++) may_grow |= port->dims[axis] < 0;
        if (port->state < 0 || !may_grow) continue;
        sprat_tensor present, *noted = &(*states)[i];
        if (sprat_session_input(runner->session, i, SPRAT_HOST, &present, err)) return false;
        *noted = present;
        tensor_allocate(pool, noted);
        memcpy(noted->data, present.data, sprat_tensor_bytes(&present));
    }
    return true;
}

bool states_restore(const Runner *runner, const sprat_tensor *states, sprat_error *err) {
    for (int i = 0; i < sprat_model_input_count(runner->model); i++)
        if (states[i].dtype && sprat_session_set_input(runner->session, i, &states[i], err)) return false;
    return !sprat_session_prepare(runner->session, err);
}

bool inputs_give_from_flags(Pool *pool, const Arguments *arguments, const Runner *runner, bool invent,
                            sprat_error *err) {
    const sprat_model *model = runner->model;
    Pool files = {0};
    sprat_tensor *inputs = inputs_create(pool, model);
    bool ok = inputs_from_flags(&files, arguments, runner, inputs, err);
    for (int i = 0; ok && invent && i < sprat_model_input_count(model); i++)
        if (!inputs[i].data) ok = invent_input(&files, arguments, model, i, &inputs[i], err);
    ok = ok && inputs_give(pool, runner, inputs, err);
    pool_clear(&files);
    return ok;
}
