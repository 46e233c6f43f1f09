#include "arrays/array.h"
#include "commands/commands.h"
#include "model.h"
#include "support/console.h"
#include "support/json.h"

enum { VALUE_WIDTH = 100 };

typedef const sprat_port *PortAt(const sprat_model *model, int index);

typedef struct {
    sprat_model *model;
    sprat_model *loaded;   /* an artifact, on the device that it takes here */
    sprat_error not_ready; /* why an artifact takes none */
} Description;

static void json_shape(Json *json, const char *key, int rank, const int64_t *dims, const char *const *names) {
    if (rank < 0) {
        json_string(json, key, NULL);
        return;
    }
    json_open(json, key, '[');
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] >= 0)
            json_integer(json, NULL, dims[axis]);
        else
            json_string(json, NULL, names ? names[axis] : NULL);
    }
    json_close(json, ']');
}

static void json_ports(Json *json, const char *key, const sprat_model *model, PortAt *port_at, PortAt *other_end) {
    json_open(json, key, '[');
    const sprat_port *port;
    for (int i = 0; (port = port_at(model, i)); i++) {
        json_open(json, NULL, '{');
        json_string(json, "name", port->name);
        json_string(json, "dtype", sprat_dtype_name(port->dtype));
        json_shape(json, "shape", port->rank, port->dims, port->dim_names);
        if (port->state >= 0) json_string(json, "state", other_end(model, port->state)->name);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void json_plan(Json *json, const sprat_model *model, const sprat_plan *plan) {
    json_open(json, NULL, '{');
    json_string(json, "target", plan->target);
    json_integer(json, "variant", plan->variant);
    json_open(json, "input_shapes", '[');
    for (int i = 0; i < sprat_model_input_count(model); i++)
        json_shape(json, NULL, plan->inputs[i].rank, plan->inputs[i].dims, NULL);
    json_close(json, ']');
    json_integer(json, "nodes", plan->nodes);
    json_integer(json, "kernels", plan->kernels);
    json_integer(json, "image_reads", plan->image_reads);
    json_integer(json, "weight_bytes", (int64_t)plan->weight_bytes);
    json_integer(json, "scratch_bytes", (int64_t)plan->scratch_bytes);
    json_integer(json, "code_bytes", (int64_t)plan->code_bytes);
    json_integer(json, "flops", (int64_t)plan->flops);
    json_close(json, '}');
}

static void print_json(const Description *description) {
    const sprat_model *model = description->model;
    Json json = {.stream = stdout};
    json_open(&json, NULL, '{');
    json_ports(&json, "inputs", model, sprat_model_input, sprat_model_output);
    json_ports(&json, "outputs", model, sprat_model_output, sprat_model_input);
    json_open(&json, "metadata", '{');
    const char *key;
    for (int i = 0; (key = sprat_model_metadata_key(model, i)); i++)
        json_string(&json, key, sprat_model_metadata(model, key));
    json_close(&json, '}');
    json_open(&json, "targets", '[');
    for (int i = 0; sprat_model_plan(model, i); i++) json_plan(&json, model, sprat_model_plan(model, i));
    json_close(&json, ']');
    json_string(&json, "device", description->loaded ? sprat_model_device(description->loaded) : NULL);
    json_string(&json, "target", description->loaded ? sprat_model_target(description->loaded) : NULL);
    if (description->not_ready.status) json_string(&json, "cannot_run", description->not_ready.message);
    json_close(&json, '}');
}

static void print_item(const char *text) {
    fputs("  ", stdout);
    print_clean(stdout, text, 0);
    putchar('\n');
}

static void print_ports(Pool *pool, const char *title, const sprat_model *model, PortAt *port_at, PortAt *other_end) {
    puts(title);
    const sprat_port *port;
    for (int i = 0; (port = port_at(model, i)); i++) {
        const char *state =
            port->state < 0 ? "" : pool_format(pool, "  state, with %s", other_end(model, port->state)->name);
        print_item(pool_format(pool, "%s  %s%s", port->name, port_text(pool, port), state));
    }
}

static void print_plans(Pool *pool, const sprat_model *model) {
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
                                : tensor_count(input) == 1 ? pool_format(pool, " = %s", element_text(pool, input, 0))
                                                           : ", pinned to one value";
            print_item(pool_format(pool, "  for %s %s%s", port->name, tensor_text(pool, input), value));
        }
    }
}

static void print_text(Pool *pool, const Description *description) {
    const sprat_model *model = description->model;
    print_ports(pool, "inputs", model, sprat_model_input, sprat_model_output);
    print_ports(pool, "outputs", model, sprat_model_output, sprat_model_input);
    const char *key;
    for (int i = 0; (key = sprat_model_metadata_key(model, i)); i++) {
        fputs(i == 0 ? "metadata\n  " : "  ", stdout);
        print_clean(stdout, pool_format(pool, "%s  %s", key, sprat_model_metadata(model, key)), VALUE_WIDTH);
        putchar('\n');
    }
    print_plans(pool, model);
    if (description->loaded)
        printf("device\n  %s (%s)\n", sprat_model_device(description->loaded), sprat_model_target(description->loaded));
    if (description->not_ready.status) {
        puts("cannot run here");
        print_item(description->not_ready.message);
    }
}

bool command_info(Pool *pool, Arguments *arguments, sprat_error *err) {
    const char *source = arguments->operands[0];
    sprat_options *describing, *running;
    Description description = {0};
    if (!make_options(pool, arguments, "none", &describing, err) ||
        !make_options(pool, arguments, NULL, &running, err) ||
        !open_model(pool, source, describing, &description.model, err))
        return false;
    bool is_artifact = sprat_model_plan(description.model, 0);
    if (is_artifact) open_model(pool, source, running, &description.loaded, &description.not_ready);
    if (flag_value(arguments, FLAG_JSON))
        print_json(&description);
    else
        print_text(pool, &description);
    return true;
}
