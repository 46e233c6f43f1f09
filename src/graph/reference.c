#include "graph/reference.h"

#include <math.h>
#include <string.h>

typedef struct {
    Job *job;
    const Node *node;
    const void *const *sources;
    void *result;
} Step;

static Scalar source_at(const Step *step, int source, int64_t index) {
    return scalar_load(step->node->sources[source]->dtype, step->sources[source], index);
}

static void set_result(const Step *step, int64_t index, Scalar value) {
    scalar_store(step->node->dtype, step->result, index, value);
}

static Scalar combine(const Node *node, Scalar a, Scalar b) {
    Op op = (Op)node->as.combine;
    return op == OP_SELECT ? b : op_apply(op, node->dtype, node->dtype, (Scalar[]){a, b});
}

static inline void copy_element(void *to, int64_t to_index, const void *from, int64_t from_index, int size) {
    char *target = (char *)to + to_index * size;
    const char *source = (const char *)from + from_index * size;
    switch (size) { /* constant sizes make each copy one move */
    case 2: memcpy(target, source, 2); break;
    case 4: memcpy(target, source, 4); break;
    case 8: memcpy(target, source, 8); break;
    default: *target = *source; break;
    }
}

/* Visits a shape in order, keeping the matching position under a view. */
typedef struct {
    Shape shape;
    View view;
    int64_t index[MAX_RANK];
} Walk;

static inline int64_t walk_next(Walk *walk) {
    int64_t position = walk->view.offset;
    for (int axis = walk->shape.rank - 1; axis >= 0; axis--) {
        walk->view.offset += walk->view.strides[axis];
        if (++walk->index[axis] < walk->shape.dims[axis]) break;
        walk->view.offset -= walk->view.strides[axis] * walk->shape.dims[axis];
        walk->index[axis] = 0;
    }
    return position;
}

static void elementwise(const Step *step) {
    const Node *node = step->node;
    DType operand = node->sources[node->source_count - 1]->dtype;
    if (node->op == OP_BITCAST) { /* a trip through double would change a NaN's bits */
        memcpy(step->result, step->sources[0], (size_t)(node->count * dtype_size(operand)));
        return;
    }
    for (int64_t i = 0; i < node->count; i++) {
        Scalar operands[3] = {{0}};
        for (int s = 0; s < node->source_count; s++) operands[s] = source_at(step, s, i);
        set_result(step, i, op_apply(node->op, operand, node->dtype, operands));
    }
}

static void view(const Step *step, View through) {
    Walk walk = {.shape = step->node->shape, .view = through};
    int size = dtype_size(step->node->dtype);
    for (int64_t i = 0; i < step->node->count; i++)
        copy_element(step->result, i, step->sources[0], walk_next(&walk), size);
}

static void require_inside(const Step *step, int axis, int64_t low, int64_t high) {
    if (low < 0 || high >= step->node->sources[0]->shape.dims[axis])
        job_fail(step->job, SPRAT_INVALID, "node '%s': %s reaches outside a tensor of shape %s", step->node->origin,
                 op_info[step->node->op].name, shape_text(step->node->sources[0]->shape).text);
}

static void arrange(const Step *step) {
    const Node *node = step->node;
    View plain = view_identity(node->sources[0]->shape), through = {0};
    for (int axis = 0; axis < node->sources[0]->shape.rank; axis++) {
        int64_t start = source_at(step, 1 + axis, 0).i, low = start, high = start;
        for (int i = 0; i < node->shape.rank; i++) {
            int64_t by = node->as.along[i].axes >> axis & 1 ? node->as.along[i].step : 0;
            *(by < 0 ? &low : &high) += by * (node->shape.dims[i] - 1);
            through.strides[i] += by * plain.strides[axis];
        }
        require_inside(step, axis, low, high);
        through.offset += start * plain.strides[axis];
    }
    view(step, through);
}

static void copy(const Step *step) {
    memcpy(step->result, step->sources[0], (size_t)(step->node->count * dtype_size(step->node->dtype)));
}

/* Copies a whole source into the result, with its first element at `corner`. */
static void place(const Step *step, int source, const int64_t *corner) {
    const Node *part = step->node->sources[source];
    Walk walk = {.shape = part->shape, .view = view_identity(step->node->shape)};
    for (int axis = 0; axis < part->shape.rank; axis++) walk.view.offset += corner[axis] * walk.view.strides[axis];
    for (int64_t i = 0; i < part->count; i++)
        copy_element(step->result, walk_next(&walk), step->sources[source], i, dtype_size(part->dtype));
}

static void pad(const Step *step) {
    for (int64_t i = 0; i < step->node->count; i++) set_result(step, i, step->node->as.pad.fill);
    place(step, 0, step->node->as.pad.before);
}

static void update(const Step *step) {
    const Node *part = step->node->sources[1];
    int64_t corner[MAX_RANK] = {0};
    for (int axis = 0; part->count && axis < part->shape.rank; axis++) {
        corner[axis] = source_at(step, 2 + axis, 0).i;
        require_inside(step, axis, corner[axis], corner[axis] + part->shape.dims[axis] - 1);
    }
    copy(step);
    place(step, 1, corner);
}

static void concat(const Step *step) {
    int64_t corner[MAX_RANK] = {0}, axis = step->node->as.axis;
    for (int s = 0; s < step->node->source_count; s++) {
        place(step, s, corner);
        corner[axis] += step->node->sources[s]->shape.dims[axis];
    }
}

static void reduce(const Step *step) {
    const Node *node = step->node, *x = node->sources[0];
    Walk walk = {.shape = x->shape, .view = view_identity(node->shape)};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (node->as.axes >> axis & 1) walk.view.strides[axis] = 0;
    Scalar *totals = job_borrow(step->job, (size_t)node->count * sizeof *totals);
    for (int64_t i = 0; i < node->count; i++) totals[i] = op_identity((Op)node->as.combine, node->dtype);
    for (int64_t i = 0; i < x->count; i++) {
        Scalar *total = &totals[walk_next(&walk)];
        *total = combine(node, *total, source_at(step, 0, i));
    }
    for (int64_t i = 0; i < node->count; i++) set_result(step, i, totals[i]);
    job_return(step->job, totals);
}

/* A contraction's operands, widened once, and the sums for one row of its result. */
typedef struct {
    Scalar *a, *b, *sums;
    int64_t columns;
    bool is_float;
} Product;

static Scalar *widen(const Step *step, int source) {
    int64_t count = step->node->sources[source]->count;
    Scalar *wide = job_borrow(step->job, (size_t)count * sizeof *wide);
    for (int64_t i = 0; i < count; i++) wide[i] = source_at(step, source, i);
    return wide;
}

static void accumulate(const Product *p, int64_t a_start, int64_t b_row, int64_t depth) {
    Scalar *restrict sums = p->sums;
    for (int64_t k = 0; k < depth; k++) {
        const Scalar a = a_start < 0 ? (Scalar){0} : p->a[a_start + k], *restrict b = p->b + (b_row + k) * p->columns;
        if (p->is_float)
            for (int64_t n = 0; n < p->columns; n++) sums[n].f += a.f * b[n].f;
        else
            for (int64_t n = 0; n < p->columns; n++) sums[n].u += a.u * b[n].u;
    }
}

/* `row` counts (image, y, x, group). */
static void accumulate_window(const Node *conv, const Product *p, int64_t row) {
    const int64_t *in = conv->sources[0]->shape.dims, *w = conv->sources[1]->shape.dims, *out = conv->shape.dims;
    const Window *window = &conv->as.window;
    int64_t group = row % w[0], pixel = row / w[0], image = pixel / out[2] / out[1];
    for (int64_t ky = 0; ky < w[1]; ky++) {
        int64_t y = pixel / out[2] % out[1] * window->stride[0] + ky * window->dilation[0] - window->pad_before[0];
        for (int64_t kx = 0; kx < w[2]; kx++) {
            int64_t x = pixel % out[2] * window->stride[1] + kx * window->dilation[1] - window->pad_before[1];
            bool inside = y >= 0 && y < in[1] && x >= 0 && x < in[2];
            int64_t start = inside ? ((image * in[1] + y) * in[2] + x) * in[3] + group * w[3] : -1;
            accumulate(p, start, ((group * w[1] + ky) * w[2] + kx) * w[3], w[3]);
        }
    }
}

static void contract(const Step *step) {
    const Node *node = step->node, *b = node->sources[1];
    Product p = {widen(step, 0), widen(step, 1), NULL, b->shape.dims[b->shape.rank - 1], dtype_is_float(node->dtype)};
    p.sums = job_borrow(step->job, (size_t)p.columns * sizeof(Scalar));
    for (int64_t row = 0; row < node->count / p.columns; row++) {
        memset(p.sums, 0, (size_t)p.columns * sizeof(Scalar));
        int64_t depth = b->shape.dims[1];
        if (node->op == OP_CONV)
            accumulate_window(node, &p, row);
        else
            accumulate(&p, row * depth, row / node->shape.dims[1] * depth, depth);
        for (int64_t n = 0; n < p.columns; n++) set_result(step, row * p.columns + n, p.sums[n]);
    }
    job_return(step->job, p.a);
    job_return(step->job, p.b);
    job_return(step->job, p.sums);
}

/* The elements of one tensor along the node's axis, at one position on the other axes. */
typedef struct {
    int64_t start, step, length;
} Line;

static Line line_of(const Step *step, const Node *tensor, int64_t number) {
    int axis = (int)step->node->as.axis;
    int64_t inner = shape_span(tensor->shape, axis + 1, tensor->shape.rank), length = tensor->shape.dims[axis];
    return (Line){number / inner * inner * length + number % inner, inner, length};
}

static int64_t at(Line line, int64_t position) { return line.start + position * line.step; }

static void gather(const Step *step, Line out, int64_t number) {
    Line in = line_of(step, step->node->sources[0], number);
    for (int64_t j = 0; in.length && j < out.length; j++) {
        int64_t index = clamp64(source_at(step, 1, at(out, j)).i, 0, in.length - 1);
        copy_element(step->result, at(out, j), step->sources[0], at(in, index), dtype_size(step->node->dtype));
    }
}

static void scatter(const Step *step, Line out, int64_t number) {
    const Node *node = step->node;
    Line in = line_of(step, node->sources[1], number);
    for (int64_t j = 0; j < out.length; j++) set_result(step, at(out, j), source_at(step, 0, at(out, j)));
    for (int64_t j = 0; j < in.length; j++) {
        int64_t index = source_at(step, 1, at(in, j)).i;
        if (index < 0 || index >= out.length) continue;
        Scalar old = scalar_load(node->dtype, step->result, at(out, index));
        set_result(step, at(out, index), combine(node, old, source_at(step, 2, at(in, j))));
    }
}

static void scan(const Step *step, Line line, int64_t number) {
    (void)number;
    Scalar total = op_identity((Op)step->node->as.combine, step->node->dtype);
    for (int64_t j = 0; j < line.length; j++) {
        total = combine(step->node, total, source_at(step, 0, at(line, j)));
        set_result(step, at(line, j), total);
    }
}

static bool sorts_before(const Step *step, Line line, int32_t first, int32_t second) {
    DType t = step->node->sources[0]->dtype;
    bool descending = step->node->as.descending;
    Scalar pair[] = {source_at(step, 0, at(line, descending ? second : first)),
                     source_at(step, 0, at(line, descending ? first : second))};
    if (dtype_is_float(t) && isnan(pair[1].f)) return !isnan(pair[0].f);
    return op_apply(OP_LT, t, DT_BOOL, pair).i;
}

/* Sorts the first n of `memory`, which has room for twice that, and returns where in it they end up. */
static int32_t *sort_positions(const Step *step, Line line, int32_t *memory, int64_t n) {
    int32_t *from = memory, *to = memory + n;
    for (int64_t width = 1; width < n; width *= 2) {
        for (int64_t start = 0; start < n; start += 2 * width) {
            int64_t middle = min64(start + width, n), end = min64(middle + width, n), left = start, right = middle;
            for (int64_t j = start; j < end; j++) {
                bool take_right = left == middle || (right < end && sorts_before(step, line, from[right], from[left]));
                to[j] = from[take_right ? right++ : left++];
            }
        }
        int32_t *merged = to;
        to = from;
        from = merged;
    }
    return from;
}

/* What nobody wants is -1, so that a test notices if it is used. */
static void set_positions(const Step *step, Line line, const int32_t *positions, int64_t count) {
    count = min64(count, source_at(step, 1, 0).i);
    for (int64_t j = 0; j < line.length; j++)
        set_result(step, at(line, j), (Scalar){.i = j < count ? positions[j] : -1});
}

static void sort(const Step *step, Line line, int64_t number) {
    (void)number;
    int32_t *memory = job_borrow(step->job, 2 * (size_t)line.length * sizeof *memory);
    for (int32_t j = 0; j < line.length; j++) memory[j] = j;
    set_positions(step, line, sort_positions(step, line, memory, line.length), line.length);
    job_return(step->job, memory);
}

/* In float32, as kernels are, since the answer feeds a comparison. */
static bool overlaps(const Step *step, int64_t first, int64_t second) {
    float a[5] = {0}, b[5] = {0};
    const int64_t bytes = step->node->sources[2]->shape.dims[2] * (int64_t)sizeof *a;
    memcpy(a, (const char *)step->sources[2] + first * bytes, (size_t)bytes);
    memcpy(b, (const char *)step->sources[2] + second * bytes, (size_t)bytes);
    float height = fminf(a[2], b[2]) - fmaxf(a[0], b[0]), width = fminf(a[3], b[3]) - fmaxf(a[1], b[1]);
    float both = height * width, either = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both;
    return a[4] == b[4] && height > 0 && width > 0 && both / either > (float)source_at(step, 4, 0).f;
}

static void suppress(const Step *step, Line line, int64_t number) {
    int32_t *memory = job_borrow(step->job, 2 * (size_t)line.length * sizeof *memory);
    int64_t count = 0, kept = 0, boxes = number / step->node->shape.dims[1] * line.length;
    for (int32_t j = 0; j < line.length; j++) {
        double score = source_at(step, 0, at(line, j)).f;
        if (!isnan(score) && !(score <= source_at(step, 3, 0).f)) memory[count++] = j;
    }
    int32_t *order = sort_positions(step, line, memory, count);
    for (int64_t i = 0; i < count && kept < source_at(step, 1, 0).i; i++) {
        int64_t j = 0;
        while (j < kept && !overlaps(step, boxes + order[i], boxes + order[j])) j++;
        if (j == kept) order[kept++] = order[i];
    }
    set_positions(step, line, order, kept);
    job_return(step->job, memory);
}

static void each_line(const Step *step, void (*work)(const Step *, Line, int64_t number)) {
    const Node *node = step->node;
    for (int64_t number = 0; number < node->count / node->shape.dims[node->as.axis]; number++)
        work(step, line_of(step, node, number), number);
}

void reference_compute(Job *job, const Node *node, const void *const *sources, void *result) {
    const Step step = {job, node, sources, result};
    switch (node->op) {
    case OP_IOTA:
        for (int64_t i = 0; i < node->count; i++) set_result(&step, i, (Scalar){.i = i});
        break;
    case OP_VIEW: view(&step, node->as.view); break;
    case OP_ARRANGE: arrange(&step); break;
    case OP_CHECK:
    case OP_RESHAPE: copy(&step); break;
    case OP_UPDATE: update(&step); break;
    case OP_PAD: pad(&step); break;
    case OP_CONCAT: concat(&step); break;
    case OP_REDUCE: reduce(&step); break;
    case OP_MATMUL:
    case OP_CONV: contract(&step); break;
    case OP_GATHER: each_line(&step, gather); break;
    case OP_SCATTER: each_line(&step, scatter); break;
    case OP_SCAN: each_line(&step, scan); break;
    case OP_SORT: each_line(&step, sort); break;
    case OP_SUPPRESS: each_line(&step, suppress); break;
    case OP_CUSTOM: job_fail(job, SPRAT_UNSUPPORTED, "the evaluator cannot run custom kernel '%s'", node->origin);
    default: elementwise(&step); break;
    }
}
