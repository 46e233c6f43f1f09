#include "inputs.h"
#include "arrays/formats.h"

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

static bool unknown_input(Pool *pool, const sprat_model *model, const char *name, sprat_error *err) {
    return FAIL(err, SPRAT_INVALID, "no input is named '%s'; the model has %s", name, describe_inputs(pool, model));
}

bool inputs_from_folder(Pool *pool, const Runner *runner, const char *folder, sprat_tensor *inputs, sprat_error *err) {
    const sprat_model *model = runner->model;
    Arrays arrays = {0};
    if (!arrays_read_numbered(pool, folder, "input", runner->outline.inputs, &arrays, err)) return false;
    int count = sprat_model_input_count(model);
    if (arrays.count > count || (arrays.count == 0 && count > 0))
        return FAIL(err, SPRAT_INVALID, "%s has %d inputs in files named input_N.pb or .npy; the model has %s", folder,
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

static bool inputs_from_flag(Pool *pool, const sprat_model *model, const char *text, sprat_tensor *inputs,
                             sprat_error *err) {
    const char *path = text;
    int index = named_input(pool, model, text, &path);
    if (index < 0 && strchr(text, '=') && !path_exists(text))
        return unknown_input(pool, model, pool_format(pool, "%.*s", (int)strcspn(text, "="), text), err);
    Arrays arrays = {0};
    if (!arrays_read(pool, path, NULL, &arrays, err)) return false;
    if (index < 0 && arrays.count == 1 && sprat_model_input_count(model) == 1) index = 0;
    if (index >= 0) {
        const Array *array = arrays_choose(&arrays, sprat_model_input(model, index)->name, err);
        if (!array) return FAIL_IN(err, "%s", path);
        inputs[index] = array->tensor;
        return true;
    }
    for (int i = 0; i < arrays.count; i++) {
        const char *name = arrays.items[i].name;
        if (!*name)
            return FAIL(err, SPRAT_INVALID, "say which input %s is, as NAME=FILE; the model has %s", path,
                        describe_inputs(pool, model));
        index = sprat_model_find_input(model, name);
        if (index < 0) return unknown_input(pool, model, name, err) || FAIL_IN(err, "%s", path);
        inputs[index] = arrays.items[i].tensor;
    }
    return true;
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
            tensor_set_bits(tensor, i, 1 + random % 255);
        else
            tensor_set_bits(tensor, i, 1); /* an index, a mask or a count: 1 suits them all */
    }
}

static bool invent_input(Pool *pool, const sprat_model *model, int index, sprat_tensor *tensor, sprat_error *err) {
    const sprat_port *port = sprat_model_input(model, index);
    const sprat_plan *plan = sprat_model_plan(model, 0);
    if (plan && plan->inputs[index].data) {
        *tensor = plan->inputs[index];
        return true;
    }
    *tensor = (sprat_tensor){.dtype = port->dtype, .rank = plan ? plan->inputs[index].rank : port->rank};
    memcpy(tensor->dims, plan ? plan->inputs[index].dims : port->dims, sizeof tensor->dims);
    if (tensor->rank < 0 || tensor_count(tensor) < 0)
        return FAIL(err, SPRAT_UNPINNED,
                    "input '%s' is %s: give its sizes with --shape or --dim, or a file with --input", port->name,
                    port_text(pool, port));
    if (type_is_float(port->dtype) && type_bits(port->dtype) == 16) tensor->dtype = SPRAT_FLOAT32;
    tensor_allocate(pool, tensor);
    fill_randomly(tensor, (uint64_t)index);
    return true;
}

bool inputs_give_from_flags(Pool *pool, const Arguments *arguments, const Runner *runner, bool invent,
                            sprat_error *err) {
    const sprat_model *model = runner->model;
    const char *folder = flag_value(arguments, FLAG_INPUT_DIR);
    Pool files = {0};
    sprat_tensor *inputs = inputs_create(pool, model);
    bool ok = !folder || inputs_from_folder(&files, runner, folder, inputs, err);
    for (int i = 0; ok && i < arguments->setting_count; i++)
        if (arguments->settings[i].flag == FLAG_INPUT)
            ok = inputs_from_flag(&files, model, arguments->settings[i].value, inputs, err);
    for (int i = 0; ok && invent && i < sprat_model_input_count(model); i++)
        if (!inputs[i].data && sprat_model_input(model, i)->state < 0)
            ok = invent_input(&files, model, i, &inputs[i], err);
    ok = ok && inputs_give(pool, runner, inputs, err);
    pool_clear(&files);
    return ok;
}
