/* Gets the values that shapes and control flow need now: by folding, and by pinning inputs where that is not enough. */
#include "graph/evaluate.h"
#include "onnx/importer.h"

enum { SMALL_COUNT = 64, SETTING_COUNT = 16, LARGEST_PINNED_RESULT = 1024, LONGEST_CHAIN = 256 };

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

static bool follows_sizes(const Node *n) { return op_is_varying(n->op) || shape_varies(n->shape); }

/* What models do to settings, as against what they do to data. */
static bool is_small_work(const Node *n) {
    if (n->op == OP_CUSTOM || n->op == OP_STEP || n->op == OP_MATMUL || n->op == OP_CONV) return false;
    return n->count <= (n->op == OP_INPUT ? SMALL_COUNT : LARGEST_PINNED_RESULT);
}

static bool follows_settings(Importer *im, const Node *node, bool must_be_offered) {
    NodeList nodes = unknown_nodes(im, node, LONGEST_CHAIN);
    for (int i = 0; i < nodes.count; i++) {
        const Node *n = nodes.items[i];
        if (follows_sizes(n) || !is_small_work(n)) return false;
        if (n->op != OP_INPUT) continue;
        if ((must_be_offered && !offered_value(im, n)) || dtype_is_float(n->dtype) || n->count > SETTING_COUNT)
            return false;
    }
    return nodes.count >= 0;
}

bool depends_on_settings(Importer *im, const Node *node) { return follows_settings(im, node, true); }
bool could_depend_on_settings(Importer *im, const Node *node) { return follows_settings(im, node, false); }

static void require_offered(Importer *im, const Node *input) {
    if (im->options->graph) job_fail(im->job, SPRAT_UNPINNED, "it needs a constant, and is given a value that varies");
    const char *name = im->function->inputs.items[input->as.input].name;
    if (input->count && !offered_value(im, input))
        job_fail(im->job, SPRAT_UNPINNED,
                 "a shape or control flow depends on the value of input '%s'; give it with --const %s=FILE", name,
                 name);
}

const Node *specialise(Importer *im, const Node *node) {
    NodeList nodes = unknown_nodes(im, node, LONGEST_CHAIN);
    bool is_small = nodes.count >= 0;
    for (int i = 0; i < nodes.count; i++) {
        if (follows_sizes(nodes.items[i]))
            job_fail(im->job, SPRAT_UNPINNED,
                     "it needs a value that is fixed, and is given one that follows a size which varies");
        is_small &= is_small_work(nodes.items[i]);
    }
    if (!is_small)
        job_fail(im->job, SPRAT_UNSUPPORTED,
                 "it needs a value that is fixed, and is given one that the model computes from its data");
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
        remember(im, n, fold(im->g, node_with_sources(im->g, n, sources)));
    }
    return known(im, node);
}

const Node *pin_if_setting(Importer *im, const Node *node) {
    const Node *source = node->op == OP_VIEW ? node->sources[0] : node;
    bool is_offered = source->op == OP_INPUT && is_small_work(source) && offered_value(im, source);
    return node->count && (is_offered || depends_on_settings(im, node)) ? specialise(im, node) : node;
}
