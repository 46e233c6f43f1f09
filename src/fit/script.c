/* Writes the script, and the formulas and checks that go with it. */
#include "fit/fitter.h"

void learn(Fitter *f, Table *table, const Node *key, const void *value) {
    const void **slot = table_slot(f->job, table, &key->id, sizeof key->id);
    *slot = value;
    PUSH(f->job, f->learned, slot);
}

void forget_since(Fitter *f, int learned_count) {
    while (f->learned.count > learned_count) *f->learned.items[--f->learned.count] = NULL;
}

int add_statement(Fitter *f, StatementKind kind, int index, const Node *node) {
    PUSH(f->job, f->script.statements, (Statement){kind, index, node});
    return f->script.statements.count - 1;
}

int add_variable(Fitter *f, DType t, int64_t count) {
    PUSH(f->job, f->script.variables, (Variable){t, count});
    return f->script.variables.count - 1;
}

int add_report_words(Fitter *f, int count) { return (f->script.report_words += count) - count; }

/* ---- Formulas ---- */

uint32_t formula_add(Fitter *f, FormulaKind kind, int64_t a, int64_t b, int64_t c) {
    Formula formula = {kind, {a, b, c}};
    const void **slot = table_slot(f->job, &f->formula_of, (int64_t[]){kind, a, b, c}, 4 * sizeof a);
    if (!*slot) {
        *slot = job_copy(f->job, &(uint32_t){(uint32_t)f->formulas.count}, sizeof(uint32_t));
        PUSH(f->job, f->formulas, formula);
    }
    return *(const uint32_t *)*slot;
}

static uint32_t formula_of_node(Fitter *f, const Node *node);

static uint32_t translate(Fitter *f, const Node *node) {
    static const FormulaKind kinds[OP_COUNT] = {
        [OP_ADD] = FORMULA_ADD, [OP_MUL] = FORMULA_MULTIPLY, [OP_DIV] = FORMULA_DIVIDE, [OP_MIN] = FORMULA_MIN,
        [OP_MAX] = FORMULA_MAX, [OP_LT] = FORMULA_LESS,      [OP_EQ] = FORMULA_EQUAL,   [OP_SELECT] = FORMULA_SELECT};
    if (node->op == OP_CONST)
        return formula_add(f, FORMULA_CONSTANT, scalar_load(node->dtype, node->as.data, 0).i, 0, 0);
    if (node->op == OP_DIMENSION) return formula_add(f, FORMULA_SIZE, node->as.size.input, node->as.size.axis, 0);
    uint32_t operands[3] = {0};
    for (int s = 0; s < node->source_count; s++) operands[s] = formula_of_node(f, node->sources[s]);
    if (node->op == OP_CAST) return operands[0]; /* of a condition */
    if (node->op != OP_REM) return formula_add(f, kinds[node->op], operands[0], operands[1], operands[2]);
    uint32_t whole =
        formula_add(f, FORMULA_MULTIPLY, formula_add(f, FORMULA_DIVIDE, operands[0], operands[1], 0), operands[1], 0);
    return formula_add(f, FORMULA_ADD, operands[0], formula_add(f, FORMULA_MULTIPLY, whole, formula_of(f, -1), 0), 0);
}

static uint32_t formula_of_node(Fitter *f, const Node *node) {
    const void **slot = table_slot(f->job, &f->formula_of, &node->id, sizeof node->id);
    if (!*slot) *slot = job_copy(f->job, &(uint32_t){translate(f, node)}, sizeof(uint32_t));
    return *(const uint32_t *)*slot;
}

uint32_t formula_of(Fitter *f, Size given) { return formula_of_node(f, size_node(f->g, given)); }

/* ---- Sizes on the device ---- */

static const Node *read_scalar(Fitter *f, int variable, int64_t offset, Bounds bounds) {
    return node_variable(f->g, (VariableRead){variable, offset, 0, bounds.low, bounds.high}, DT_I64, SCALAR_SHAPE);
}

const Node *stored_scalar(Fitter *f, const Node *value, Bounds bounds) {
    int variable = add_variable(f, DT_I64, 1);
    add_statement(f, STORE_VARIABLE, variable, value);
    return read_scalar(f, variable, 0, bounds);
}

const Node *scalar_of(Fitter *f, Size size) {
    const Node *node = size_node(f->g, size);
    Bounds bounds = size_bounds(f->g, size);
    if (!size_varies(size)) return node;
    if (size_is_given(f->g, size)) return read_scalar(f, FORMULAS_VARIABLE, formula_of(f, size), bounds);
    const Node *scalar = table_get(&f->scalars, &node->id, sizeof node->id);
    if (scalar) return scalar;
    fit_all(f, &node, 1);
    scalar = fitted(f, node).node;
    if (scalar->op != OP_VARIABLE) scalar = stored_scalar(f, scalar, bounds);
    learn(f, &f->scalars, node, scalar);
    return scalar;
}

/* ---- Checks ---- */

static const char *naming_node(Fitter *f, const char *message) {
    return *f->g->origin ? job_format(f->job, "node '%.120s': %s", f->g->origin, message) : message;
}

void add_reported_check(Fitter *f, CheckKind kind, const char *message, const Node *const failed_first_second[3]) {
    Graph *g = f->g;
    const Node *words = node_expand(g, failed_first_second[2], SHAPE(3));
    for (int i = 1; i >= 0; i--)
        words = node_select(g, node_binary(g, OP_EQ, node_iota(g, SHAPE(3), 0), node_int(g, DT_I32, i)),
                            node_cast(g, failed_first_second[i], DT_I64), words);
    uint32_t word = (uint32_t)add_report_words(f, 3);
    add_statement(f, STORE_REPORT, (int)word, words);
    PUSH(f->job, f->checks, (Check){kind, word, word + 1, word + 2, naming_node(f, message)});
}

void add_check(Fitter *f, const char *message, Size holds, Size first, Size second) {
    Graph *g = f->g;
    const Node *key = size_node(g, holds);
    if (holds == 1 || table_get(&f->checked, &key->id, sizeof key->id)) return;
    learn(f, &f->checked, key, key);
    Size failed = size_sub(g, 1, holds);
    if (f->reached >= 0 && size_is_given(g, holds) && size_is_given(g, first) && size_is_given(g, second)) {
        Check check = {CHECK_BEFORE, formula_of(f, size_mul(g, failed, f->reached)),
                       .message = naming_node(f, message)};
        check.first = formula_of(f, first);
        check.second = formula_of(f, second);
        PUSH(f->job, f->checks, check);
        return;
    }
    const Node *values[] = {size_node(g, failed), size_node(g, first), size_node(g, second)};
    fit_all(f, values, COUNT(values));
    for (int i = 0; i < COUNT(values); i++) values[i] = fitted(f, values[i]).node;
    add_reported_check(f, CHECK_DURING, message, values);
}
