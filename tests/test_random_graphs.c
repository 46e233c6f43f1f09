/* Every target agrees with the evaluator on random graphs.
 *
 * usage: test_random_graphs [DEVICE [FIRST_SEED [COUNT [fixed|varying]]]]
 * A failure is shrunk to the fewest steps that still show it. $SPRAT_TEST_DUMP names a folder for its source. */
#include "graph/evaluate.h"
#include "graph/size.h"
#include "runtime/tensor.h"
#include "support/harness.h"
#include "support/random_graph.h"
#include "support/run_function.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { STEPS = 9, GRAPHS_IN_A_BATCH = 10 };

static struct {
    const char *device;
    long first, count;
    int steps;
    bool varies;
} trial;

static void compare(Job *job, DType t, Shape shape, const void *got, const void *want) {
    double error = 0, size = 0, tolerance = t == DT_F64 ? 1e-11 : t == DT_F32 ? 2e-5 : 5e-3;
    for (int64_t i = 0; i < shape_count(shape); i++) {
        Scalar a = scalar_load(t, got, i), b = scalar_load(t, want, i);
        if (!dtype_is_float(t) && a.i != b.i)
            job_fail(job, SPRAT_MISMATCH, "%s element %ld is %ld, not %ld", dtype_name(t), (long)i, (long)a.i,
                     (long)b.i);
        error += dtype_is_float(t) ? (a.f - b.f) * (a.f - b.f) : 0;
        size += dtype_is_float(t) ? b.f * b.f + 0.25 : 0; /* a sum that cancels keeps its terms' error */
    }
    if (!(error <= tolerance * tolerance * size))
        job_fail(job, SPRAT_MISMATCH, "%s %s is off by %g", dtype_name(t), shape_text(shape).text, sqrt(error / size));
}

static void run_trial(Graph *g) {
    Function function = {.graph = g};
    for (long seed = trial.first; seed < trial.first + trial.count; seed++)
        random_graph(&function, (uint64_t)seed, trial.steps);
    int count = function.outputs.count;
    const void **inputs = NEW(g->job, const void *, function.inputs.count);
    const Node **roots = NEW(g->job, const Node *, count);
    void **got = NEW(g->job, void *, count), **want = NEW(g->job, void *, count);
    for (int i = 0; i < function.inputs.count; i++) {
        const Node *node = function.inputs.items[i].node;
        inputs[i] = random_values(g->job, node->dtype, node->count, (uint64_t)(node->count + i));
    }
    for (int i = 0; i < count; i++) {
        roots[i] = function.outputs.items[i].node;
        size_t bytes = (size_t)(roots[i]->count * dtype_size(roots[i]->dtype));
        got[i] = memset(job_alloc(g->job, bytes, 1), 0x7f, bytes);
        want[i] = job_alloc(g->job, bytes, 1);
    }
    graph_evaluate(g->job, g, roots, count, inputs, want);
    run_function(&function, trial.device, inputs, got);
    for (int i = 0; i < count; i++) compare(g->job, roots[i]->dtype, roots[i]->shape, got[i], want[i]);
}

/* ---- Graphs whose sizes vary ---- */

/* The first run fills the session's memory with NaN and wild numbers, for the others to find in what is dead. */
enum { POISON, LEAST, ONES, LARGEST, RUNS = LARGEST + 4 };

static Shape shape_for_run(Graph *g, Shape shape, int run) {
    for (int i = 0; i < shape.rank; i++) {
        Bounds range = size_bounds(g, shape.dims[i]);
        int64_t any =
            range.low + (int64_t)(hash_mix((uint64_t)shape.dims[i], (uint64_t)run) >> 9) % (range.high - range.low + 1);
        shape.dims[i] = run == LEAST     ? range.low
                        : run == ONES    ? max64(range.low, 1)
                        : run <= LARGEST ? range.high
                                         : any;
    }
    return shape;
}

static void run_at_one_size(const Function *function, sprat_session *session, int run) {
    Graph *g = function->graph;
    int count = function->outputs.count;
    const void **inputs = NEW(g->job, const void *, function->inputs.count);
    Shape *shapes = NEW(g->job, Shape, function->inputs.count), *results = NEW(g->job, Shape, count);
    for (int i = 0; i < function->inputs.count; i++) {
        const Node *node = function->inputs.items[i].node;
        int64_t elements = shape_count(shapes[i] = shape_for_run(g, node->shape, run));
        void *values = random_values(g->job, node->dtype, elements, (uint64_t)(elements + i + run));
        inputs[i] = run == POISON ? memset(values, 0xff, (size_t)(elements * dtype_size(node->dtype))) : values;
    }
    const sprat_tensor *got = run_session(function, session, inputs, shapes);
    if (run == POISON) return;
    const Node **roots = NEW(g->job, const Node *, count);
    void **want = NEW(g->job, void *, count);
    for (int i = 0; i < count; i++) {
        roots[i] = function->outputs.items[i].node;
        want[i] = job_alloc(g->job, (size_t)size_bounds(g, roots[i]->count).high, (size_t)dtype_size(roots[i]->dtype));
    }
    graph_evaluate_step(g->job, g, roots, count, (Inputs){inputs, shapes}, want, results);
    for (int i = 0; i < count; i++) {
        if (!shape_equal(tensor_shape(&got[i]), results[i]))
            job_fail(g->job, SPRAT_MISMATCH, "shape %s is not %s", shape_text(tensor_shape(&got[i])).text,
                     shape_text(results[i]).text);
        compare(g->job, roots[i]->dtype, results[i], got[i].data, want[i]);
    }
}

static void run_varying_trial(Graph *g) {
    Function function = {.graph = g};
    for (long seed = trial.first; seed < trial.first + trial.count; seed++)
        random_varying_graph(&function, (uint64_t)seed, trial.steps);
    sprat_session *session = session_for(&function, trial.device);
    for (int run = 0; run < RUNS; run++) run_at_one_size(&function, session, run);
}

/* ---- Trials ---- */

/* A device may lack float64. The graphs that do without it are still tried. */
static bool passes(long first, long count, int steps, sprat_error *err) {
    trial.first = first;
    trial.count = count;
    trial.steps = steps;
    sprat_status status = with_graph(trial.varies ? run_varying_trial : run_trial, err);
    if (status != SPRAT_UNSUPPORTED || !strstr(err->message, "it computes in float64")) return status == SPRAT_OK;
    if (count == 1) print_message("seed %ld is skipped: %s\n", first, err->message);
    return count == 1 ||
           (passes(first, count / 2, steps, err) && passes(first + count / 2, count - count / 2, steps, err));
}

static void report_smallest(long first, long count, const sprat_error *whole) {
    sprat_error err;
    for (long seed = first; seed < first + count; seed++)
        if (!passes(seed, 1, STEPS, &err))
            for (int steps = 1; steps <= STEPS; steps++)
                if (!passes(seed, 1, steps, &err)) {
                    print_error("seed %ld, cut to %d steps: %s\n", seed, steps, err.message);
                    return;
                }
    print_error("seeds %ld to %ld together: %s\n", first, first + count - 1, whole->message);
}

static long first_seed, seed_count = 60;

static void run_trials(bool varies) {
    trial.varies = varies;
    int failures = 0;
    for (long seed = first_seed, end = first_seed + seed_count; seed < end && failures < 3; seed += GRAPHS_IN_A_BATCH) {
        sprat_error err;
        long count = min64(GRAPHS_IN_A_BATCH, end - seed);
        if (passes(seed, count, STEPS, &err)) continue;
        report_smallest(seed, count, &err);
        failures++;
    }
    assert_int_equal(failures, 0);
}

static void fixed_graphs_match_the_evaluator(UNUSED void **state) { run_trials(false); }
static void varying_graphs_match_the_evaluator(UNUSED void **state) { run_trials(true); }

int main(int argc, char **argv) {
    trial.device = argc > 1 ? argv[1] : "cpu";
    if (argc > 2) first_seed = strtol(argv[2], NULL, 10);
    if (argc > 3) seed_count = strtol(argv[3], NULL, 10);
    if (argc > 4) cmocka_set_test_filter(!strcmp(argv[4], "fixed") ? "fixed*" : "varying*");
    const struct CMUnitTest tests[] = {cmocka_unit_test(fixed_graphs_match_the_evaluator),
                                       cmocka_unit_test(varying_graphs_match_the_evaluator)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
