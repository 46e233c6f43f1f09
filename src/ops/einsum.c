/* Einstein summation, as matrix products taken from left to right. */
#include "ops/arithmetic.h"
#include "ops/product.h"
#include "ops/shaping.h"

#include <string.h>

/* Labels below MAX_RANK are the axes of an ellipsis, aligned at its end. The letters follow, in ASCII order. */
enum { LABEL_COUNT = MAX_RANK + 52 };
typedef uint64_t LabelSet;
_Static_assert(LABEL_COUNT <= 64, "a set of labels is one word");

typedef struct {
    const Node *x;
    int rank, labels[MAX_RANK];
} Term;

static bool has(LabelSet set, int label) { return set >> label & 1; }

static LabelSet labels_of(const Term *term) {
    LabelSet set = 0;
    for (int i = 0; i < term->rank; i++) set |= 1ULL << term->labels[i];
    return set;
}

static int axis_of(const Term *term, int label) {
    for (int i = 0; i < term->rank; i++)
        if (term->labels[i] == label) return i;
    return -1;
}

static void append_label(Graph *g, Term *term, int label) {
    if (term->rank == MAX_RANK) job_fail(g->job, SPRAT_LIMIT, "einsum: a term is past the limit of %d axes", MAX_RANK);
    term->labels[term->rank++] = label;
}

static Term parse_term(Graph *g, const char *text, size_t length, int ellipsis_rank) {
    Term term = {0};
    for (size_t i = 0; i < length; i++) {
        char letter = text[i];
        if (strncmp(text + i, "...", 3) == 0) {
            for (int label = MAX_RANK - ellipsis_rank; label < MAX_RANK; label++) append_label(g, &term, label);
            i += 2;
        } else if (letter != ' ') {
            bool upper = letter >= 'A' && letter <= 'Z';
            REQUIRE(g, upper || (letter >= 'a' && letter <= 'z'), "einsum: cannot read the term '%.*s'", (int)length,
                    text);
            append_label(g, &term, MAX_RANK + (upper ? letter - 'A' : 26 + letter - 'a'));
        }
    }
    return term;
}

/* Takes the diagonal where a label repeats, and drops the axes of size 1, so that they broadcast. */
static Term simplified(Graph *g, Term given, const Size *sizes) {
    Shape agreed = given.x->shape;
    for (int i = 0; i < given.rank; i++)
        if (agreed.dims[i] != 1) agreed.dims[i] = sizes[given.labels[i]];
    const Node *x = node_assume(g, given.x, agreed);
    Term term = {0};
    Shape shape = SCALAR_SHAPE;
    Stride along[MAX_RANK] = {0};
    for (int i = 0; i < given.rank; i++) {
        if (x->shape.dims[i] == 1) continue;
        if (axis_of(&term, given.labels[i]) < 0) {
            append_label(g, &term, given.labels[i]);
            shape.dims[shape.rank++] = x->shape.dims[i];
        }
        Stride *stride = &along[axis_of(&term, given.labels[i])];
        *stride = (Stride){1, stride->axes | 1U << i};
    }
    term.x = node_arrange(g, x, shape, along, NULL);
    return term;
}

static Term sum_all_but(Graph *g, Term term, LabelSet kept) {
    Term result = {0};
    uint32_t axes = 0;
    for (int i = 0; i < term.rank; i++)
        if (has(kept, term.labels[i]))
            append_label(g, &result, term.labels[i]);
        else
            axes |= 1U << i;
    result.x = ops_squeeze(g, node_reduce(g, OP_ADD, term.x, axes), axes);
    return result;
}

/* The term as three axes, each of which merges a set of labels in the order that `guide` has them. */
static const Node *as_matrices(Graph *g, const Term *term, const LabelSet sets[3], const Term *guide) {
    int order[MAX_RANK] = {0}, count = 0;
    Shape shape = SHAPE(1, 1, 1);
    for (int s = 0; s < 3; s++) {
        const Term *source = (sets[s] & ~labels_of(guide)) ? term : guide;
        for (int i = 0; i < source->rank; i++) {
            if (!has(sets[s], source->labels[i])) continue;
            order[count] = axis_of(term, source->labels[i]);
            shape.dims[s] = size_mul(g, shape.dims[s], term->x->shape.dims[order[count++]]);
        }
    }
    return node_reshape(g, node_permute(g, term->x, order), shape);
}

static Term contract(Graph *g, Term a, Term b, LabelSet kept, const Size *sizes) {
    a = sum_all_but(g, a, kept | labels_of(&b));
    b = sum_all_but(g, b, kept | labels_of(&a));
    LabelSet shared = labels_of(&a) & labels_of(&b), batch = shared & kept, summed = shared & ~kept;
    LabelSet rows = labels_of(&a) & ~shared, columns = labels_of(&b) & ~shared;
    const Node *left = as_matrices(g, &a, (LabelSet[]){batch, rows, summed}, &a);
    const Node *right = as_matrices(g, &b, (LabelSet[]){batch, summed, columns}, &a);

    Term result = {0};
    const LabelSet groups[] = {batch, rows, columns};
    for (int s = 0; s < 3; s++) {
        const Term *source = s < 2 ? &a : &b;
        for (int i = 0; i < source->rank; i++)
            if (has(groups[s], source->labels[i])) append_label(g, &result, source->labels[i]);
    }
    Shape shape = {.rank = result.rank};
    for (int i = 0; i < result.rank; i++) shape.dims[i] = sizes[result.labels[i]];
    result.x = node_reshape(g, summed ? node_matmul(g, left, right) : mul(g, left, right), shape);
    return result;
}

typedef struct {
    Size sizes[LABEL_COUNT];
    int uses[LABEL_COUNT], ellipsis_rank;
} Labels;

static Term read_operand(Graph *g, const char *text, size_t length, const Node *x, Labels *labels) {
    int ellipsis_rank = (int)max64(x->shape.rank - parse_term(g, text, length, 0).rank, 0);
    Term term = parse_term(g, text, length, ellipsis_rank);
    REQUIRE(g, term.rank == x->shape.rank, "einsum: the term '%.*s' does not fit shape %s", (int)length, text,
            shape_text(x->shape).text);
    labels->ellipsis_rank = (int)max64(labels->ellipsis_rank, ellipsis_rank);
    for (int i = 0; i < term.rank; i++) {
        Size *size = &labels->sizes[term.labels[i]], own = x->shape.dims[i];
        if (labels->uses[term.labels[i]]++ == 0 || *size == 1) *size = own;
        if (own == 1) continue;
        REQUIRE(g, size_equal(g, own, *size), "einsum: axis %d of '%.*s' %s", i, (int)length, text,
                check_message(g->job, "has size {1}, but {2} elsewhere", own, *size));
        *size = size_plainer(*size, own);
    }
    term.x = x;
    return term;
}

static Term read_result(Graph *g, const char *text, const Labels *labels) {
    if (*text) {
        REQUIRE(g, strncmp(text, "->", 2) == 0, "einsum: the equation does not have a term for each input");
        Term result = parse_term(g, text + 2, strlen(text + 2), labels->ellipsis_rank);
        for (int i = 0; i < result.rank; i++)
            REQUIRE(g, labels->uses[result.labels[i]] && axis_of(&result, result.labels[i]) == i,
                    "einsum: the result '%s' repeats a label, or has a new one", text + 2);
        return result;
    }
    Term result = parse_term(g, "...", 3, labels->ellipsis_rank);
    for (int label = MAX_RANK; label < LABEL_COUNT; label++)
        if (labels->uses[label] == 1) append_label(g, &result, label);
    return result;
}

const Node *ops_einsum(Graph *g, const char *equation, const Node *const *operands, int count) {
    REQUIRE(g, count > 0, "einsum: there are no inputs");
    Labels labels = {0};
    Term *terms = NEW(g->job, Term, count);
    for (int i = 0; i < count; i++) {
        REQUIRE(g, i == 0 || *equation++ == ',', "einsum: the equation does not have a term for each input");
        size_t length = strcspn(equation, ",-");
        terms[i] = read_operand(g, equation, length, operands[i], &labels);
        equation += length;
    }
    for (int i = 0; i < count; i++) terms[i] = simplified(g, terms[i], labels.sizes);
    Term result = read_result(g, equation, &labels);
    LabelSet *needed_after = NEW(g->job, LabelSet, count);
    needed_after[count - 1] = labels_of(&result);
    for (int i = count - 1; i > 0; i--) needed_after[i - 1] = needed_after[i] | labels_of(&terms[i]);

    Term total = sum_all_but(g, terms[0], needed_after[0]);
    for (int i = 1; i < count; i++) total = contract(g, total, terms[i], needed_after[i], labels.sizes);
    Shape shape = {.rank = result.rank};
    Stride along[MAX_RANK] = {0};
    for (int i = 0; i < result.rank; i++) {
        int axis = axis_of(&total, result.labels[i]);
        shape.dims[i] = labels.sizes[result.labels[i]];
        if (axis >= 0) along[i] = (Stride){1, 1U << axis};
    }
    return node_arrange(g, total.x, shape, along, NULL);
}
