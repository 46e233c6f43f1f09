#include "runtime/fit.h"

#include "runtime/tensor.h"
#include <inttypes.h>
#include <string.h>

enum { VALUES_ALIGNMENT = 64 };

static size_t shapes_bytes(const Executable *executable) {
    return (size_t)round_up((executable->inputs.count + executable->outputs.count) * (int64_t)sizeof(Shape),
                            VALUES_ALIGNMENT);
}

size_t sizes_bytes(const Executable *executable) {
    return shapes_bytes(executable) + (executable->plan->steering.formula_count + 1) * sizeof(int64_t);
}

Sizes sizes_in(void *memory, const Executable *executable) {
    Shape *shapes = memory;
    return (Sizes){shapes, shapes + executable->inputs.count, (int64_t *)((char *)memory + shapes_bytes(executable))};
}

int64_t shared_size(const Executable *executable, const sprat_tensor *given, uint32_t formula, int64_t fallback) {
    for (int i = 0; i < executable->inputs.count; i++)
        for (int axis = 0; given[i].dtype && axis < given[i].rank; axis++)
            if (executable->inputs.items[i].formulas[axis] == formula) return given[i].dims[axis];
    return fallback;
}

Shape starting_shape(const Executable *executable, const sprat_tensor *given, int input) {
    const Port *port = &executable->inputs.items[input];
    Shape shape = port_least_shape(port);
    for (int i = 0; i < executable->states.count; i++)
        if (executable->states.items[i].input == input && executable->states.items[i].initial && shape_count(shape))
            return shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (port->formulas[axis])
            shape.dims[axis] = clamp64(shared_size(executable, given, port->formulas[axis], shape.dims[axis]),
                                       port->least[axis], port->shape.dims[axis]);
    return shape;
}

#define REFUSE(fit, ...) (why ? (error_set(why, SPRAT_INVALID, __VA_ARGS__), fit) : fit)

static Fit input_fit(const Port *port, const sprat_tensor *given, sprat_error *why) {
    Shape shape = tensor_shape(given);
    if (shape.rank != port->shape.rank || (!port_has_formulas(port) && !shape_equal(shape, port->shape)))
        return REFUSE(FIT_OTHER_SHAPE, "expects input '%s' to have shape %s, got %s", port->name,
                      shape_text(port->shape).text, shape_text(shape).text);
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t size = shape.dims[axis], largest = port->shape.dims[axis];
        if (!port->formulas[axis] && size != largest)
            return REFUSE(FIT_OTHER_SHAPE, "expects input '%s' to have size %" PRId64 " on axis %d, got %" PRId64,
                          port->name, largest, axis, size);
        if (port->formulas[axis] && (size < port->least[axis] || size > largest))
            return REFUSE(FIT_OUT_OF_RANGE,
                          "expects input '%s' to have a size in %" PRId64 "..%" PRId64 " on axis %d, got %" PRId64,
                          port->name, port->least[axis], largest, axis, size);
    }
    if (port->pinned && (!given->data || memcmp(port->pinned, given->data, port_bytes(port)) != 0))
        return REFUSE(FIT_OTHER_VALUE, "was compiled for one value of input '%s', and %s", port->name,
                      given->data ? "got another" : "can check that only in host memory");
    return FIT_TAKEN;
}

static Fit shared_axes_fit(const Executable *executable, int input, Sizes sizes, sprat_error *why) {
    const Port *port = &executable->inputs.items[input];
    for (int axis = 0; axis < port->shape.rank; axis++) {
        if (!port->formulas[axis]) continue;
        const Formula *formula = &executable->plan->steering.formulas[port->formulas[axis] - 1];
        int64_t size = sizes.inputs[input].dims[axis], expected = sizes.values[port->formulas[axis] - 1];
        if (size == expected) continue;
        if (formula->kind != FORMULA_SIZE)
            return REFUSE(FIT_UNEQUAL, "expects input '%s' to have size %" PRId64 " on axis %d, got %" PRId64,
                          port->name, expected, axis, size);
        return REFUSE(FIT_UNEQUAL,
                      "expects axis %d of input '%s' to equal axis %d of input '%s', got %" PRId64 " and %" PRId64,
                      axis, port->name, (int)formula->operands[1], executable->inputs.items[formula->operands[0]].name,
                      size, expected);
    }
    return FIT_TAKEN;
}

static Fit output_fit(const Port *port, const int64_t *values, Shape *shape, sprat_error *why) {
    *shape = port->shape;
    for (int axis = 0; !port->sized_at_run_time && axis < shape->rank; axis++) {
        if (!port->formulas[axis]) continue;
        shape->dims[axis] = values[port->formulas[axis] - 1];
        if (shape->dims[axis] < 0 || shape->dims[axis] > port->shape.dims[axis])
            return REFUSE(FIT_FAILS_CHECK,
                          "has room for 0..%" PRId64 " on axis %d of output '%s', which would be %" PRId64,
                          port->shape.dims[axis], axis, port->name, shape->dims[axis]);
    }
    return FIT_TAKEN;
}

/* A state that is updated in place has only its input's room. */
static Fit growth_fit(const Executable *executable, const State *state, Sizes sizes, sprat_error *why) {
    const Port *port = &executable->inputs.items[state->input], *output = &executable->outputs.items[state->output];
    if (!state->in_place || output->sized_at_run_time || !state_takes_outputs_shape(port, output)) return FIT_TAKEN;
    for (int axis = 0; axis < port->shape.rank; axis++) {
        int64_t next = output->formulas[axis] ? sizes.values[output->formulas[axis] - 1] : output->shape.dims[axis];
        if (next > port->shape.dims[axis])
            return REFUSE(FIT_OUT_OF_RANGE,
                          "expects state '%s' to stay in %" PRId64 "..%" PRId64
                          " on axis %d, and it would grow to %" PRId64,
                          port->name, port_least_shape(port).dims[axis], port->shape.dims[axis], axis, next);
    }
    return FIT_TAKEN;
}

Fit plan_fit(const Executable *executable, const sprat_tensor *given, int64_t step, Sizes sizes, sprat_error *why) {
    Fit fit = FIT_TAKEN;
    for (int i = 0; !fit && i < executable->inputs.count; i++)
        if (given[i].dtype) fit = input_fit(&executable->inputs.items[i], &given[i], why);
    if (fit) return fit;
    for (int i = 0; i < executable->inputs.count; i++)
        sizes.inputs[i] = given[i].dtype ? tensor_shape(&given[i]) : starting_shape(executable, given, i);

    const Steering *steering = &executable->plan->steering;
    steering_evaluate(steering, sizes.inputs, step, sizes.values);
    for (int i = 0; !fit && i < executable->inputs.count; i++) fit = shared_axes_fit(executable, i, sizes, why);
    for (int i = 0; !fit && i < executable->states.count; i++)
        fit = growth_fit(executable, &executable->states.items[i], sizes, why);
    if (fit) return fit;
    const Check *failed = steering_failed_check(steering, true, sizes.values);
    if (failed) {
        check_explain(failed, sizes.values, why);
        return REFUSE(FIT_FAILS_CHECK, "cannot take inputs of these shapes: %s", why->message);
    }
    for (int i = 0; !fit && i < executable->outputs.count; i++)
        fit = output_fit(&executable->outputs.items[i], sizes.values, &sizes.outputs[i], why);
    return fit;
}
