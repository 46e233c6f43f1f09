#include "onnx/call.h"

#include "graph/evaluate.h"
#include <inttypes.h>

#define FAMILY_ENTRY(name, title) {title, onnx_##name##_operators},
const OperatorFamily onnx_families[] = {OPERATOR_FAMILIES(FAMILY_ENTRY){0}};

enum {
    ATTRIBUTE_FLOAT = 1,
    ATTRIBUTE_INT = 2,
    ATTRIBUTE_STRING = 3,
    ATTRIBUTE_FLOATS = 6,
    ATTRIBUTE_INTS = 7,
    ATTRIBUTE_STRINGS = 8
};

/* A list that sets sizes or axes. Only Split's can be long. */
enum { LONGEST_LIST = 1 << 20 };

const char *advice_on_operators(const char *unsupported) {
    if (strstr(unsupported, "com.microsoft.nchwc."))
        return "; ONNX Runtime optimised this file for one machine, so use the original model";
    return strstr(unsupported, "ai.onnx.ml.ZipMap") ? "; maps are not supported, so convert with zipmap=False" : "";
}

bool has_input(const Call *c, int index) { return index < c->inputs.count && c->inputs.items[index]; }

const Value *input_value(const Call *c, int index) {
    REQUIRE(c->g, has_input(c, index), "input %d is missing", index);
    return c->inputs.items[index];
}

const Node *input_node(const Call *c, int index) {
    const Value *value = input_value(c, index);
    REQUIRE(c->g, value->kind == VALUE_TENSOR, "input %d is not a tensor", index);
    return value->node;
}

const Node *input_or_null(const Call *c, int index) { return has_input(c, index) ? input_node(c, index) : NULL; }

const Node *input_of_rank(const Call *c, int index, int rank) {
    const Node *x = input_node(c, index);
    REQUIRE(c->g, x->shape.rank == rank, "input %d has shape %s, but must have %d axes", index,
            shape_text(x->shape).text, rank);
    return x;
}

const Node *input_from_rank(const Call *c, int index, int rank) {
    const Node *x = input_node(c, index);
    REQUIRE(c->g, x->shape.rank >= rank, "input %d has shape %s, but must have at least %d axes", index,
            shape_text(x->shape).text, rank);
    return x;
}

const Node *input_scalar(const Call *c, int index) {
    const Node *x = input_node(c, index);
    REQUIRE(c->g, size_equal(c->g, x->count, 1), "input %d has shape %s, but must have one element", index,
            shape_text(x->shape).text);
    return node_reshape(c->g, x, SCALAR_SHAPE);
}

static const Node *known_list(const Call *c, int index) {
    const Node *x = input_node(c, index);
    if (size_fixed(c->g, x->count, job_format(c->g->job, "the length of input %d", index)) > LONGEST_LIST)
        job_fail(c->g->job, SPRAT_LIMIT, "input %d is past the limit of %d sizes or axes", index, LONGEST_LIST);
    return x->count ? specialise(c->im, x) : node_const(c->g, x->dtype, x->shape, NULL);
}

static Scalar element_as(Graph *g, const Node *x, int64_t index, DType t) {
    return scalar_cast(x->dtype, t, scalar_load(x->dtype, node_values(g, x), index));
}

Ints known_ints(const Call *c, int index) {
    Ints ints = {0};
    const Node *x = has_input(c, index) ? known_list(c, index) : NULL;
    for (int64_t i = 0; x && i < x->count; i++) PUSH(c->g->job, ints, element_as(c->g, x, i, DT_I64).i);
    return ints;
}

Floats known_floats(const Call *c, int index) {
    Floats floats = {0};
    const Node *x = has_input(c, index) ? known_list(c, index) : NULL;
    for (int64_t i = 0; x && i < x->count; i++) PUSH(c->g->job, floats, element_as(c->g, x, i, DT_F64).f);
    return floats;
}

int64_t known_int(const Call *c, int index, int64_t otherwise) {
    return has_input(c, index) ? element_as(c->g, specialise(c->im, input_scalar(c, index)), 0, DT_I64).i : otherwise;
}

double known_float(const Call *c, int index, double otherwise) {
    return has_input(c, index) ? element_as(c->g, specialise(c->im, input_scalar(c, index)), 0, DT_F64).f : otherwise;
}

static Ints sizes_in(const Call *c, const Node *x) {
    if (size_fixed(c->g, x->count, "the length of a list of sizes") > LONGEST_LIST)
        job_fail(c->g->job, SPRAT_LIMIT, "an input is past the limit of %d sizes or axes", LONGEST_LIST);
    x = pin_if_setting(c->im, x);
    if (dtype_is_float(x->dtype)) x = node_cast(c->g, x, DT_I64);
    Ints sizes = {0};
    for (int64_t i = 0; i < x->count; i++) PUSH(c->g->job, sizes, size_of_element(c->g, x, i));
    return sizes;
}

Ints input_limits(const Call *c, int index, const char *name) {
    if (has_input(c, index)) return sizes_in(c, input_node(c, index));
    Ints given = attr_ints(c, name), sizes = {0};
    for (int i = 0; i < given.count; i++) PUSH(c->g->job, sizes, size_number(given.items[i]));
    return sizes;
}

Ints input_sizes(const Call *c, int index) {
    if (!has_input(c, index)) return (Ints){0};
    const Node *x = input_node(c, index);
    Ints sizes = sizes_in(c, x);
    bool lacks_room = false;
    for (int i = 0; i < sizes.count; i++)
        lacks_room |= !c->g->room && size_varies(sizes.items[i]) && bounds_need_room(size_bounds(c->g, sizes.items[i]));
    /* Better to ask for a setting's value than for room. */
    return lacks_room && could_depend_on_settings(c->im, x) ? sizes_in(c, specialise(c->im, x)) : sizes;
}

Shape input_as_shape(const Call *c, int index) {
    Ints sizes = input_sizes(c, index);
    Shape shape = SCALAR_SHAPE;
    for (int i = 0; i < sizes.count; i++) shape = shape_insert(c->g, shape, i, sizes.items[i]);
    return shape_in_room(c->g, shape);
}

Size input_size(const Call *c, int index, Size otherwise) {
    return has_input(c, index) ? sizes_in(c, input_scalar(c, index)).items[0] : otherwise;
}

Ints ints_either_way(const Call *c, int index, const char *name) {
    return has_input(c, index) ? known_ints(c, index) : attr_ints(c, name);
}

Ints sizes_either_way(const Call *c, int index, const char *name) {
    return has_input(c, index) ? input_sizes(c, index) : input_limits(c, index, name);
}

Shape checked_shape(Graph *g, const Node **x, Ints sizes) {
    Shape shape = SCALAR_SHAPE;
    for (int i = 0; i < sizes.count; i++) {
        Size size = sizes.items[i];
        if (size_varies(size)) {
            REQUIRE_SIZES(g, *x, size_at_most, 0, size, "a size cannot be {2}");
            size = size_max(g, size, 0);
        }
        shape = shape_insert(g, shape, i, size);
    }
    require_shape(g, shape);
    return shape;
}

/* -1 if the word is not there. */
static int position_among(const char *words, const char *separator, const char *word) {
    size_t size = strlen(word);
    int position = 0;
    for (const char *at = words; at && *at; position++) {
        size_t length = strcspn(at, separator);
        if (length == size && memcmp(at, word, size) == 0) return position;
        at += length + (at[length] != 0);
    }
    return -1;
}

void warn_of_unknown_attributes(Importer *im, const Operator *op, const OnnxNode *node, Table *warned) {
    for (int i = 0; im->options->warn && i < node->attributes.count; i++) {
        const char *name = node->attributes.items[i].name;
        /* The first opsets let most operators carry consumed_inputs, a hint about memory. */
        if (position_among(op->attributes, " ", name) >= 0 || same_name(name, "consumed_inputs")) continue;
        const void **slot = name_slot(im->job, warned, job_format(im->job, "%s %s", op->name, name));
        if (*slot) continue;
        *slot = node;
        im->options->warn(im->options->warn_context,
                          job_format(im->job, "node '%.120s' (%s): ignoring the unknown attribute '%.120s'", node->name,
                                     op->name, name));
    }
}

const OnnxAttribute *attr_find(const Call *c, const char *name) {
    for (int i = 0; i < c->attributes.count; i++)
        if (same_name(c->attributes.items[i].name, name)) return &c->attributes.items[i];
    return NULL;
}

const OnnxAttribute *attr_required(const Call *c, const char *name) {
    const OnnxAttribute *a = attr_find(c, name);
    REQUIRE(c->g, a, "attribute '%s' is missing", name);
    return a;
}

static const OnnxAttribute *find_typed(const Call *c, const char *name, int type, const char *description) {
    const OnnxAttribute *a = attr_find(c, name);
    REQUIRE(c->g, !a || !a->type || a->type == type, "attribute '%s' is not %s", name, description);
    return a;
}

int64_t attr_int(const Call *c, const char *name, int64_t otherwise) {
    const OnnxAttribute *a = find_typed(c, name, ATTRIBUTE_INT, "an integer");
    return a ? a->i : otherwise;
}

double attr_float(const Call *c, const char *name, double otherwise) {
    const OnnxAttribute *a = attr_find(c, name);
    if (a && a->type == ATTRIBUTE_INT) return (double)a->i;
    return find_typed(c, name, ATTRIBUTE_FLOAT, "a float") && a ? a->f : otherwise;
}

const char *attr_string(const Call *c, const char *name, const char *otherwise) {
    const OnnxAttribute *a = find_typed(c, name, ATTRIBUTE_STRING, "a string");
    return a ? a->string : otherwise;
}

Ints attr_ints(const Call *c, const char *name) {
    const OnnxAttribute *a = find_typed(c, name, ATTRIBUTE_INTS, "a list of integers");
    return a ? (Ints){a->ints.items, a->ints.count, a->ints.count} : (Ints){0};
}

Floats attr_floats(const Call *c, const char *name) {
    const OnnxAttribute *a = find_typed(c, name, ATTRIBUTE_FLOATS, "a list of floats");
    return a ? (Floats){a->floats.items, a->floats.count, a->floats.count} : (Floats){0};
}

Names attr_strings(const Call *c, const char *name) {
    const OnnxAttribute *a = find_typed(c, name, ATTRIBUTE_STRINGS, "a list of strings");
    return a ? (Names){a->strings.items, a->strings.count, a->strings.count} : (Names){0};
}

const OnnxTensor *attr_tensor(const Call *c, const char *name) {
    const OnnxTensor *tensor = attr_required(c, name)->tensor;
    REQUIRE(c->g, tensor, "attribute '%s' is not a tensor", name);
    return tensor;
}

const OnnxGraph *attr_graph(const Call *c, const char *name) {
    const OnnxGraph *graph = attr_required(c, name)->graph;
    REQUIRE(c->g, graph, "attribute '%s' is not a graph", name);
    return graph;
}

sprat_dtype attr_type(const Call *c, const char *name, sprat_dtype otherwise) {
    int64_t number = attr_int(c, name, 0);
    REQUIRE(c->g, number || otherwise, "attribute '%s' is missing", name);
    return number ? onnx_type(c->g->job, number) : otherwise;
}

int attr_choice(const Call *c, const char *name, const char *choices, int otherwise) {
    const char *value = attr_string(c, name, "");
    if (!*value) return otherwise;
    int position = position_among(choices, "|", value);
    if (position >= 0) return position;
    REFUSE(c, "attribute '%s' is '%s', which is not one of %s", name, value, choices);
}

int64_t attr_count(const Call *c, const char *name, int64_t otherwise) {
    if (otherwise < 1) attr_required(c, name);
    int64_t count = attr_int(c, name, otherwise);
    REQUIRE(c->g, count >= 1 && count <= INT32_MAX, "attribute '%s' cannot be %" PRId64, name, count);
    return count;
}

int axis_within(const Call *c, int64_t axis, int rank) {
    REQUIRE(c->g, axis >= -rank && axis < rank, "axis %" PRId64 " is out of range for %d axes", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

int attr_axis(const Call *c, int64_t otherwise, int rank) {
    return axis_within(c, attr_int(c, "axis", otherwise), rank);
}

uint32_t axes_mask(const Call *c, Ints axes, int rank) {
    uint32_t mask = 0;
    for (int i = 0; i < axes.count; i++) mask |= 1U << axis_within(c, axes.items[i], rank);
    return mask;
}

Ints axes_or_all(const Call *c, Ints axes, int rank) {
    REQUIRE(c->g, __builtin_popcount(axes_mask(c, axes, rank)) == axes.count, "an axis is named twice");
    Ints result = {0};
    for (int i = 0; i < (axes.count ? axes.count : rank); i++)
        PUSH(c->g->job, result, axes.count ? axis_within(c, axes.items[i], rank) : i);
    return result;
}

bool wants_output(const Call *c, int index) { return index < c->node->outputs.count && *c->node->outputs.items[index]; }

void set_output_value(Call *c, int index, const Value *value) {
    if (index < c->node->outputs.count) c->outputs[index] = value;
}

void set_output(Call *c, int index, const Node *node) { set_output_value(c, index, value_of(c->im, node)); }

void call_handler(Call *c) {
    const Node *first = c->op->handler(c);
    if (first && c->op->flags & MOVES)
        set_output_value(c, 0, value_typed(c->im, first, input_value(c, 0)->type));
    else if (first)
        set_output(c, 0, first);
}
