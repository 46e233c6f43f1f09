/* Sequences and optionals. They exist only while importing: their lengths are known, and their items are values. */
#include "onnx/operators/shared.h"

#include <inttypes.h>

static const Node *give(Call *c, const Value *value) {
    set_output_value(c, 0, value);
    return NULL;
}

static const Value *input_sequence(const Call *c) {
    REQUIRE(c->g, input_value(c, 0)->kind == VALUE_SEQUENCE, "input 0 is not a sequence");
    return input_value(c, 0);
}

/* One of `places`, counted from the sequence's end if it is negative. */
static int position_in(const Call *c, int index, int places) {
    int length = input_sequence(c)->length;
    int64_t position = known_int(c, index, places - 1);
    REQUIRE(c->g, position >= -length && position < places, "position %" PRId64 " is outside a sequence of %d",
            position, length);
    return (int)(position < 0 ? position + length : position);
}

static void append_items(const Call *c, Values *items, const Value *sequence, int first, int end) {
    for (int i = first; i < end; i++) {
        count_visit(c->im);
        PUSH(c->g->job, *items, sequence->list->items[i]);
    }
}

static const Node *construct(Call *c) {
    for (int i = 0; i < c->inputs.count; i++) require_input(c, i);
    return give(c, value_sequence(c->im, c->inputs));
}

static const Node *length(Call *c) { return node_int(c->g, DT_I64, input_sequence(c)->length); }

static const Node *item_at(Call *c) {
    require_input(c, 1);
    return give(c, input_sequence(c)->list->items[position_in(c, 1, input_sequence(c)->length)]);
}

static const Node *insert(Call *c) {
    const Value *old = input_sequence(c);
    require_input(c, 1);
    int position = position_in(c, 2, old->length + 1);
    if (position == old->list->count && position == old->length) { /* so that a loop of appends copies nothing */
        Value *longer = job_copy(c->g->job, old, sizeof *old);
        PUSH(c->g->job, *longer->list, input_value(c, 1));
        longer->length++;
        return give(c, longer);
    }
    Values items = {0};
    append_items(c, &items, old, 0, position);
    PUSH(c->g->job, items, input_value(c, 1));
    append_items(c, &items, old, position, old->length);
    return give(c, value_sequence(c->im, items));
}

static const Node *erase(Call *c) {
    const Value *old = input_sequence(c);
    REQUIRE(c->g, old->length > 0, "the sequence is empty");
    int position = position_in(c, 1, old->length);
    Values items = {0};
    append_items(c, &items, old, 0, position);
    append_items(c, &items, old, position + 1, old->length);
    return give(c, value_sequence(c->im, items));
}

/* The last may be short. */
static Ints equal_sizes(const Call *c, Size size) {
    int64_t total = size_fixed(c->g, size, "the size that decides the sequence's length"), each = known_int(c, 1, 1);
    REQUIRE(c->g, each > 0, "a part cannot have size %" PRId64, each);
    Ints sizes = {0};
    for (int64_t left = total; left > 0; left -= each) {
        count_visit(c->im);
        PUSH(c->g->job, sizes, min64(each, left));
    }
    return sizes;
}

static const Node *split(Call *c) {
    Graph *g = c->g;
    const Node *x = input_node(c, 0);
    int axis = attr_axis(c, 0, x->shape.rank);
    bool listed = has_input(c, 1) && input_node(c, 1)->shape.rank > 0,
         drops_axis = !has_input(c, 1) && !attr_int(c, "keepdims", 1);
    Ints sizes = listed ? input_sizes(c, 1) : equal_sizes(c, x->shape.dims[axis]);
    for (int i = 0; listed && i < sizes.count; i++) count_visit(c->im);
    NodeList parts = split_by_sizes(g, x, axis, sizes);
    Values items = {0};
    for (int i = 0; i < parts.count; i++)
        PUSH(g->job, items,
             value_typed(c->im, ops_squeeze(g, parts.items[i], (uint32_t)drops_axis << axis), input_value(c, 0)->type));
    return give(c, value_sequence(c->im, items));
}

static const Node *join(Call *c) {
    const Value *sequence = input_sequence(c);
    REQUIRE(c->g, sequence->length > 0, "the sequence is empty");
    NodeList parts = {0};
    for (int i = 0; i < sequence->length; i++) PUSH(c->g->job, parts, sequence->list->items[i]->node);
    bool stacks = attr_int(c, "new_axis", 0);
    int axis = attr_axis(c, 0, parts.items[0]->shape.rank + stacks);
    const Node *y = (stacks ? ops_stack : node_concat)(c->g, parts.items, parts.count, axis);
    return give(c, value_typed(c->im, y, sequence->list->items[0]->type));
}

static const Node *map(Call *c) {
    const OnnxGraph *body = attr_graph(c, "body");
    int count = input_sequence(c)->length;
    Values *results = NEW(c->g->job, Values, body->outputs.count);
    for (int n = 0; n < count; n++) {
        Values inputs = {0};
        for (int i = 0; i < c->inputs.count; i++) {
            const Value *value = input_value(c, i);
            REQUIRE(c->g, value->kind != VALUE_SEQUENCE || value->length == count, "the sequences differ in length");
            PUSH(c->g->job, inputs, value->kind == VALUE_SEQUENCE ? value->list->items[n] : value);
        }
        Values outputs = import_body(c, body, inputs);
        for (int i = 0; i < outputs.count; i++) {
            REQUIRE(c->g, outputs.items[i]->kind == VALUE_TENSOR, "its body's output %d is not a tensor", i);
            PUSH(c->g->job, results[i], outputs.items[i]);
        }
    }
    for (int i = 0; i < body->outputs.count; i++) set_output_value(c, i, value_sequence(c->im, results[i]));
    return NULL;
}

static bool has_element(const Call *c) { return has_input(c, 0) && input_value(c, 0)->kind != VALUE_NOTHING; }

static const Node *optional(Call *c) { return give(c, has_input(c, 0) ? input_value(c, 0) : &value_nothing); }

static const Node *optional_has_element(Call *c) { return node_int(c->g, DT_BOOL, has_element(c)); }

static const Node *optional_element(Call *c) {
    REQUIRE(c->g, has_element(c), "the optional is empty");
    return give(c, input_value(c, 0));
}

const Operator onnx_sequence_operators[] = {
    {"ConcatFromSequence", join, .flags = ANY_VALUE, .attributes = "axis new_axis"},
    {"Optional", optional, .flags = ANY_VALUE, .attributes = "type"},
    {"OptionalGetElement", optional_element, .flags = ANY_VALUE},
    {"OptionalHasElement", optional_has_element, .flags = ANY_VALUE},
    {"SequenceAt", item_at, .flags = ANY_VALUE},
    {"SequenceConstruct", construct, .flags = ANY_VALUE},
    {"SequenceEmpty", construct, .flags = ANY_VALUE, .attributes = "dtype"},
    {"SequenceErase", erase, .flags = ANY_VALUE},
    {"SequenceInsert", insert, .flags = ANY_VALUE},
    {"SequenceLength", length, .flags = ANY_VALUE},
    {"SequenceMap", map, .flags = ANY_VALUE, .attributes = "body"},
    {"SplitToSequence", split, .flags = ANY_TYPE, .attributes = "axis keepdims"},
    {0},
};
