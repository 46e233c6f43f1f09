/* Gets the values that shapes and control flow need now: by folding, and by pinning inputs where that is not enough. */
#include "graph/evaluate.h"
#include "onnx/importer.h"

enum { SMALL_COUNT = 64, KEPT_COUNT = 1 << 14, SETTING_COUNT = 16, LONGEST_SETTING_CHAIN = 256 };

static const Node *fold(Graph *g, const Node *node) {
    return node->op == OP_CONST ? node : node_const(g, node->dtype, node->shape, node_values(g, node));
}

const Node *fold_if_small(Graph *g, const Node *node) {
    return node->constant && node->count <= SMALL_COUNT ? fold(g, node) : node;
}

static const Node *known(const Importer *im, const Node *node) {
    return node->constant ? node : table_get(&im->specialised, &node->id, sizeof node->id);
}

static void remember(Importer *im, const Node *node, const Node *constant) {
    *table_slot(im->job, &im->specialised, &node->id, sizeof node->id) = constant;
}

/* Sources first. Gives up, with a count of -1, on finding more than `limit`. */
static NodeList unknown_nodes(Importer *im, const Node *root, int limit) {
    typedef struct {
        const Node *node;
        int sources_done;
    } Step;
    LIST(Step) stack = {0};
    NodeList found = {0};
    Table seen = {0};
    if (!known(im, root)) PUSH(im->job, stack, (Step){root, 0});
    while (stack.count) {
        if (stack.count + found.count > limit) return (NodeList){.count = -1};
        Step *top = &stack.items[stack.count - 1];
        if (top->sources_done == top->node->source_count) {
            PUSH(im->job, found, top->node);
            stack.count--;
            continue;
        }
        const Node *source = top->node->sources[top->sources_done++];
        if (known(im, source)) continue;
        const void **slot = table_slot(im->job, &seen, &source->id, sizeof source->id);
        if (!*slot) PUSH(im->job, stack, (Step){source, 0});
        *slot = source;
    }
    return found;
}

/* In a caller's own graph, the inputs are not the function's. */
const void *offered_value(const Importer *im, const Node *input) {
    return input->as.input < im->offered.count ? im->offered.items[input->as.input] : NULL;
}

bool depends_on_settings(Importer *im, const Node *node) {
    NodeList nodes = unknown_nodes(im, node, LONGEST_SETTING_CHAIN);
    for (int i = 0; i < nodes.count; i++) {
        const Node *n = nodes.items[i];
        if (op_is_varying(n->op) || shape_varies(n->shape) || n->op == OP_CUSTOM) return false;
        if (n->op != OP_INPUT) continue;
        if (!offered_value(im, n) || dtype_is_float(n->dtype) || n->count > SETTING_COUNT) return false;
    }
    return nodes.count >= 0;
}

static void require_offered(Importer *im, const Node *input) {
    if (im->options->graph) job_fail(im->job, SPRAT_UNPINNED, "it needs a constant, and is given a value that varies");
    const char *name = im->function->inputs.items[input->as.input].name;
    if (input->count && !offered_value(im, input))
        job_fail(im->job, SPRAT_UNPINNED,
                 "a shape or control flow depends on the value of input '%s'; give it with --const %s=FILE", name,
                 name);
}

const Node *specialise(Importer *im, const Node *node) {
    NodeList nodes = unknown_nodes(im, node, INT32_MAX);
    for (int i = 0; i < nodes.count; i++)
        if (op_is_varying(nodes.items[i]->op) || shape_varies(nodes.items[i]->shape))
            job_fail(im->job, SPRAT_UNPINNED,
                     "it needs a value that is fixed, and is given one that follows a size which varies");
    for (int i = 0; i < nodes.count; i++)
        if (nodes.items[i]->op == OP_INPUT) require_offered(im, nodes.items[i]);
    for (int i = 0; i < nodes.count; i++) {
        const Node *n = nodes.items[i];
        if (n->op == OP_INPUT) {
            const void *data = im->function->inputs.items[n->as.input].pinned = im->offered.items[n->as.input];
            remember(im, n, node_const(im->g, n->dtype, n->shape, data));
            continue;
        }
        const Node **sources = NEW(im->job, const Node *, n->source_count);
        for (int s = 0; s < n->source_count; s++) sources[s] = known(im, n->sources[s]);
        const Node *constant = node_with_sources(im->g, n, sources);
        /* Keeping the modest results saves a loop's next trip from starting again at the inputs. */
        remember(im, n, n == node || n->count <= KEPT_COUNT ? fold(im->g, constant) : constant);
    }
    return known(im, node);
}

const Value *value_settled(Importer *im, const Value *value) {
    if (!value->extents) return value;
    const Node *x = value->node;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!value->extents->of[axis]) continue;
        int64_t size = scalar_load(DT_I64, node_values(im->g, specialise(im, value->extents->of[axis])), 0).i;
        x = node_slice(im->g, x, axis, 0, size, 1);
    }
    return value_typed(im, x, value->type);
}
