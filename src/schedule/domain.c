#include "schedule/domain.h"

#include <stdlib.h>

static Domain domain_of(Shape shape, uint32_t reduced) {
    Domain domain = {0};
    for (int i = 0; i < shape.rank; i++) {
        uint32_t kind = reduced >> i & 1;
        int last = domain.shape.rank - 1;
        if (shape.dims[i] == 1) continue;
        if (last >= 0 && (domain.reduced >> last & 1) == kind) {
            domain.shape.dims[last] *= shape.dims[i];
        } else {
            domain.reduced |= kind << domain.shape.rank;
            domain.shape.dims[domain.shape.rank++] = shape.dims[i];
        }
    }
    return domain;
}

Domain domain_of_reduce(const Node *reduce) { return domain_of(reduce->sources[0]->shape, (uint32_t)reduce->as.axes); }

bool domain_equal(Domain a, Domain b) { return a.reduced == b.reduced && shape_equal(a.shape, b.shape); }

bool view_repeats_rows(const Node *view, Domain *domain) {
    uint32_t repeated = 0;
    int64_t stride = 1;
    for (int i = view->shape.rank - 1; i >= 0; i--) {
        if (view->as.view.strides[i] == 0)
            repeated |= 1U << i;
        else if (view->as.view.strides[i] == stride)
            stride *= view->shape.dims[i];
        else
            return false;
    }
    *domain = domain_of(view->shape, repeated);
    return stride == view->sources[0]->count && domain->reduced;
}

/* No element shows twice if each axis steps past all that the shorter-stepping axes span. */
bool view_shows_any_twice(const Node *view) {
    const int64_t *strides = view->as.view.strides, *dims = view->shape.dims;
    for (int i = 0; i < view->shape.rank; i++) {
        int64_t span = 0;
        for (int j = 0; j < view->shape.rank; j++)
            if (j != i && llabs(strides[j]) <= llabs(strides[i])) span += llabs(strides[j]) * (dims[j] - 1);
        if (dims[i] > 1 && llabs(strides[i]) <= span) return true;
    }
    return false;
}

const Node *scaled_source(const Node *node) {
    if ((node->op != OP_ADD && node->op != OP_SUB && node->op != OP_MUL) || !dtype_is_float(node->dtype)) return NULL;
    const Node *found = NULL;
    for (int s = 0; s < 2; s++) {
        const Node *source = node->sources[s];
        if (source->op == OP_VIEW && source->sources[0]->count < source->count && view_shows_any_twice(source))
            continue;
        if (found && found != source) return NULL;
        found = source;
    }
    return found;
}
