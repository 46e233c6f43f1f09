/* Properties of the index simplifier and the memory planner, on seeded random cases. */
#include "kernel/index.h"
#include "schedule/memory.h"
#include "support/harness.h"

enum { VARIABLES = 3, POINTS = 24 };

static uint64_t seed = 1;
static int64_t below(int64_t end) { return (int64_t)((seed = hash_mix(seed, 7) + 1) >> 8) % end; }

/* An index, and its value at each test point as plain arithmetic gives it. */
typedef struct {
    const Expr *expr;
    int64_t values[POINTS];
} Sample;

/* Computes as the generated C does, so a division of a negative number would show. */
static int64_t run(const Expr *e, const Sample *variables, int point) {
    for (int v = 0; v < VARIABLES; v++)
        if (e == variables[v].expr) return variables[v].values[point];
    int64_t a = e->count ? run(e->sources[0], variables, point) : 0, total = e->value.i;
    if (e->op == OP_LT) return a < run(e->sources[1], variables, point);
    if (e->op == OP_QUOTIENT || e->op == OP_MODULO)
        return e->op == OP_QUOTIENT ? (uint32_t)a / total : (uint32_t)a % total;
    for (int s = 0; s < e->count; s++) total += e->scales[s] * run(e->sources[s], variables, point);
    return total;
}

static Sample combine(Exprs *x, const Sample *a, const Sample *b) {
    static const int64_t numbers[] = {1, 2, 3, 4, 6, 8, 12, 16, 24};
    int64_t kind = below(5), n = numbers[below(COUNT(numbers))] * (kind > 1 && below(4) == 0 ? -1 : 1);
    Sample made = {.expr = kind == 0   ? index_div(x, a->expr, n)
                           : kind == 1 ? index_mod(x, a->expr, n)
                           : kind == 2 ? index_offset(x, a->expr, n)
                                       : index_scale_add(x, a->expr, n, b->expr)};
    for (int p = 0; p < POINTS; p++) {
        int64_t value = a->values[p], quotient = floor_div(value, n);
        made.values[p] = kind == 0   ? quotient
                         : kind == 1 ? value - quotient * n
                         : kind == 2 ? value + n
                                     : value * n + b->values[p];
    }
    return made;
}

GRAPH_TEST(simplifying_keeps_values_and_bounds) {
    for (int round = 0; round < 4000; round++) {
        Exprs x = {.job = g->job};
        Sample samples[VARIABLES + 6];
        for (int v = 0; v < VARIABLES; v++) {
            int64_t extent = 2 + below(below(2) ? 7 : 60);
            samples[v].expr = index_variable(&x, extent);
            for (int p = 0; p < POINTS; p++) samples[v].values[p] = below(extent);
        }
        for (int i = VARIABLES; i < COUNT(samples); i++) {
            const Sample *s = &samples[i];
            samples[i] = combine(&x, &samples[i - 1 - below(2)], &samples[below(i)]);
            int64_t end = s->values[0] + below(3);
            const Expr *test = index_below(&x, s->expr, end);
            for (int p = 0; p < POINTS; p++) {
                assert_int_equal(run(s->expr, samples, p), s->values[p]);
                assert_true(s->expr->low <= s->values[p] && s->values[p] <= s->expr->high);
                assert_int_equal(run(test, samples, p), s->values[p] < end);
            }
        }
    }
}

GRAPH_TEST(a_reshape_and_back_leaves_no_division) {
    Exprs x = {.job = g->job};
    const Expr *i = index_variable(&x, 120);
    const Expr *digits[] = {index_div(&x, i, 30), index_mod(&x, index_div(&x, i, 6), 5), index_mod(&x, i, 6)};
    assert_ptr_equal(index_sum(&x, digits, (int64_t[]){30, 6, 1}, 3, 0), i);
}

GRAPH_TEST(live_buffers_never_overlap) {
    for (int round = 0; round < 300; round++) {
        Lifetime buffers[40];
        for (int i = 0; i < COUNT(buffers); i++)
            buffers[i] = (Lifetime){.size = 1 + below(500), .first = i / 2, .last = i / 2 + (int)below(8)};
        int64_t total = plan_memory(g->job, buffers, COUNT(buffers), 64);
        for (const Lifetime *a = buffers; a < buffers + COUNT(buffers); a++) {
            assert_true(a->offset % 64 == 0 && a->offset + a->size <= total);
            for (const Lifetime *b = buffers; b < a; b++)
                assert_true(b->last < a->first || a->offset + a->size <= b->offset || b->offset + b->size <= a->offset);
        }
    }
}

GRAPH_TEST(a_chain_needs_two_buffers) {
    Lifetime buffers[10];
    for (int i = 0; i < COUNT(buffers); i++) buffers[i] = (Lifetime){.size = 64, .first = i, .last = i + 1};
    assert_int_equal(plan_memory(g->job, buffers, COUNT(buffers), 64), 128);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(simplifying_keeps_values_and_bounds), cmocka_unit_test(a_reshape_and_back_leaves_no_division),
        cmocka_unit_test(live_buffers_never_overlap), cmocka_unit_test(a_chain_needs_two_buffers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
