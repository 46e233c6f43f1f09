#include "arrays/array.h"
#include "commands/commands.h"
#include "model.h"
#include "support/console.h"
#include "support/json.h"

#include <inttypes.h>

enum { VALUE_WIDTH = 100 };

typedef const sprat_port *PortAt(const sprat_model *model, int index);

static json_t *json_shape(int rank, const int64_t *dims, const char *const *names) {
    json_t *shape = rank < 0 ? json_null() : json_array();
    for (int axis = 0; axis < rank; axis++)
        json_array_append_new(shape,
                              dims[axis] >= 0 ? json_integer(dims[axis]) : json_text(names ? names[axis] : NULL));
    return shape;
}

static json_t *json_ports(const sprat_model *model, PortAt *port_at, PortAt *other_end) {
    json_t *ports = json_array();
    const sprat_port *port;
    for (int i = 0; (port = port_at(model, i)); i++) {
        json_t *state = port->state < 0 ? NULL : json_text(other_end(model, port->state)->name);
        json_array_append_new(ports, json_pack("{so ss? so so*}", "name", json_text(port->name), "dtype",
                                               sprat_dtype_name(port->dtype), "shape",
                                               json_shape(port->rank, port->dims, port->dim_names), "state", state));
    }
    return ports;
}

static json_t *json_plan(const sprat_model *model, const sprat_plan *plan) {
    json_t *shapes = json_array(), *least = json_array();
    for (int i = 0; i < sprat_model_input_count(model); i++) {
        json_array_append_new(shapes, json_shape(plan->inputs[i].rank, plan->inputs[i].dims, NULL));
        json_array_append_new(least, json_shape(plan->inputs[i].rank, plan->least_inputs[i].dims, NULL));
    }
    return json_pack("{so si so so si si si sI sI sI sI}", "target", json_text(plan->target), "variant", plan->variant,
                     "input_shapes", shapes, "least_input_shapes", least, "nodes", plan->nodes, "kernels",
                     plan->kernels, "image_reads", plan->image_reads, "weight_bytes", (json_int_t)plan->weight_bytes,
                     "scratch_bytes", (json_int_t)plan->scratch_bytes, "code_bytes", (json_int_t)plan->code_bytes,
                     "flops", (json_int_t)plan->flops);
}

/* An artifact is either `loaded`, on the device that it takes here, or `cannot_run`, for that reason. */
static json_t *json_description(const sprat_model *model, const sprat_model *loaded, const char *cannot_run) {
    json_t *metadata = json_object(), *targets = json_array();
    for (int i = 0; sprat_model_metadata_key(model, i); i++) {
        const char *key = sprat_model_metadata_key(model, i);
        json_t *mended = json_text(key);
        json_object_set_new(metadata, json_string_value(mended), json_text(sprat_model_metadata(model, key)));
        json_decref(mended);
    }
    for (int i = 0; sprat_model_plan(model, i); i++)
        json_array_append_new(targets, json_plan(model, sprat_model_plan(model, i)));
    return json_pack("{so so so so ss? ss? so*}", "inputs", json_ports(model, sprat_model_input, sprat_model_output),
                     "outputs", json_ports(model, sprat_model_output, sprat_model_input), "metadata", metadata,
                     "targets", targets, "device", loaded ? sprat_model_device(loaded) : NULL, "target",
                     loaded ? sprat_model_target(loaded) : NULL, "cannot_run",
                     cannot_run ? json_text(cannot_run) : NULL);
}

static void print_item(const char *text) {
    fputs("  ", stdout);
    print_clean(stdout, text, 0);
    putchar('\n');
}

static void print_ports(Job *job, const char *title, const sprat_model *model, PortAt *port_at, PortAt *other_end) {
    puts(title);
    const sprat_port *port;
    for (int i = 0; (port = port_at(model, i)); i++) {
        const char *state =
            port->state < 0 ? "" : job_format(job, "  state, with %s", other_end(model, port->state)->name);
        print_item(job_format(job, "%s  %s%s", port->name, port_text(job, port), state));
    }
}

static const char *ranges_text(Job *job, const sprat_tensor *least, const sprat_tensor *largest) {
    sprat_port port = {.dtype = largest->dtype, .rank = largest->rank};
    for (int axis = 0; axis < port.rank; axis++) {
        port.dims[axis] = least->dims[axis] < largest->dims[axis] ? -1 : largest->dims[axis];
        port.dim_names[axis] = job_format(job, "%" PRId64 "..%" PRId64, least->dims[axis], largest->dims[axis]);
    }
    return port_text(job, &port);
}

static void print_plans(Job *job, const sprat_model *model) {
    const sprat_plan *plan;
    for (int i = 0; (plan = sprat_model_plan(model, i)); i++) {
        fputs(i == 0 ? "targets\n  " : "  ", stdout);
        print_plan(plan);
        for (int j = 0; j < sprat_model_input_count(model); j++) {
            const sprat_port *port = sprat_model_input(model, j);
            const sprat_tensor *input = &plan->inputs[j];
            bool is_fixed = port->rank >= 0;
            for (int axis = 0; axis < port->rank; axis++) is_fixed &= port->dims[axis] >= 0;
            if (is_fixed && !input->data) continue;
            const char *value = !input->data               ? ""
                                : tensor_count(input) == 1 ? job_format(job, " = %s", element_text(job, input, 0))
                                                           : ", pinned to one value";
            print_item(
                job_format(job, "  for %s %s%s", port->name, ranges_text(job, &plan->least_inputs[j], input), value));
        }
    }
}

static void print_text(Job *job, const sprat_model *model, const sprat_model *loaded, const char *cannot_run) {
    print_ports(job, "inputs", model, sprat_model_input, sprat_model_output);
    print_ports(job, "outputs", model, sprat_model_output, sprat_model_input);
    const char *key;
    for (int i = 0; (key = sprat_model_metadata_key(model, i)); i++) {
        fputs(i == 0 ? "metadata\n  " : "  ", stdout);
        print_clean(stdout, job_format(job, "%s  %s", key, sprat_model_metadata(model, key)), VALUE_WIDTH);
        putchar('\n');
    }
    print_plans(job, model);
    if (loaded) printf("device\n  %s (%s)\n", sprat_model_device(loaded), sprat_model_target(loaded));
    if (cannot_run) puts("cannot run here"), print_item(cannot_run);
}

void command_info(Job *job, Arguments *arguments) {
    const char *source = arguments->operands.items[0];
    const sprat_options *describing = make_options(job, arguments, "none"),
                        *running = make_options(job, arguments, NULL);
    sprat_model *model = open_model(job, source, describing), *loaded = NULL;
    sprat_error err = {0};
    bool is_artifact = sprat_model_plan(model, 0);
    if (is_artifact && !sprat_model_open(locate_model(job, source), running, &loaded, &err)) own_model(job, loaded);
    const char *cannot_run = is_artifact && !loaded ? err.message : NULL;
    if (flag_value(arguments, FLAG_JSON))
        json_print(stdout, json_description(model, loaded, cannot_run));
    else
        print_text(job, model, loaded, cannot_run);
}
