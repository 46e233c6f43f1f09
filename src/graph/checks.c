/* Conditions on sizes, which are decided now where they can be, and otherwise at run time. */
#include "base/text.h"
#include "graph/intern.h"
#include "graph/size.h"

#include <inttypes.h>
#include <string.h>

const char *check_message(Job *job, const char *message, int64_t first, int64_t second) {
    Text text = {.job = job};
    while (*message) {
        bool is_first = !strncmp(message, "{1}", 3), is_size = is_first || !strncmp(message, "{2}", 3);
        int64_t size = is_first ? first : second;
        if (is_size && size_varies(size))
            text_append(&text, "a size that varies");
        else if (is_size)
            text_printf(&text, "%" PRId64, size);
        else
            text_printf(&text, "%c", *message);
        message += is_size ? 3 : 1;
    }
    return text_string(&text);
}

static const Node *check_as(Graph *g, const Node *x, Shape shape, const Size sizes[3], const char *message) {
    REQUIRE(g, sizes[0], "%s", check_message(g->job, message, sizes[1], sizes[2]));
    const void **shared = table_slot(g->job, &g->small_data, message, strlen(message) + 1);
    if (!*shared) *shared = job_format(g->job, "%s", message);
    Attributes as = no_attributes;
    as.data = *shared;
    const Node *sources[] = {x, size_node(g, sizes[0]), size_node(g, sizes[1]), size_node(g, sizes[2])};
    return node_intern(g, OP_CHECK, x->dtype, shape, &as, sources, COUNT(sources));
}

const Node *node_check(Graph *g, const Node *x, Size condition, Size first, Size second, const char *message) {
    return condition == 1 ? x : check_as(g, x, x->shape, (Size[]){condition, first, second}, message);
}

const Node *node_check_like(Graph *g, const Node *x, const Node *check) {
    const Node *sources[] = {x, check->sources[1], check->sources[2], check->sources[3]};
    return node_intern(g, OP_CHECK, x->dtype, x->shape, &check->as, sources, COUNT(sources));
}

const Node *node_assume(Graph *g, const Node *x, Shape shape) {
    REQUIRE(g, shapes_may_match(g, x->shape, shape), "shapes %s and %s differ", shape_text(x->shape).text,
            shape_text(shape).text);
    for (int i = 0; i < shape.rank; i++) {
        Shape next = x->shape;
        Size had = next.dims[i], wanted = next.dims[i] = size_in_room(g, shape.dims[i]);
        if (had != wanted)
            x = check_as(g, x, next, (Size[]){size_equal(g, had, wanted), had, wanted},
                         "sizes that vary meet here, and must be equal, but are {1} and {2}");
    }
    return x;
}

bool shapes_may_match(Graph *g, Shape a, Shape b) {
    bool may = a.rank == b.rank;
    for (int i = 0; may && i < a.rank; i++) may = a.dims[i] == b.dims[i] || size_equal(g, a.dims[i], b.dims[i]);
    return may;
}
