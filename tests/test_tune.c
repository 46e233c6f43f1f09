/* The tuner, on a target whose four tiles are slow, wrong, fast and impossible. The linker puts that target in. */
#include "base/file.h"
#include "base/text.h"
#include "compile/build.h"
#include "device/cpu/host.h"
#include "support/sample.h"
#include "backend/target.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOW, WRONG, FAST, IMPOSSIBLE, TILES };
static sprat_error err;
static int last_tile;

static const Function *negation(Graph *g, int tile) {
    const Node *x = node_input(g, 0, DT_F32, SHAPE(20000)), *y = node_unary(g, tile == WRONG ? OP_ABS : OP_NEG, x),
               *waste = x;
    for (int i = 0; i < 12; i++) waste = node_unary(g, OP_SIN, waste);
    if (tile == SLOW) y = node_binary(g, OP_MAX, y, node_binary(g, OP_MIN, y, waste));
    Function *f = NEW(g->job, Function, 1);
    f->graph = g;
    PUSH(g->job, f->inputs, (FunctionPort){.name = "x", .type = SPRAT_FLOAT32, .node = x});
    PUSH(g->job, f->outputs, (FunctionPort){.name = "y", .type = SPRAT_FLOAT32, .node = y});
    return f;
}

const Plan *__real_target_compile(const Function *function, const TargetOptions *options);

const Plan *__wrap_target_compile(const Function *function, const TargetOptions *options) {
    last_tile = options->choose ? options->choose(options->choose_context, "negate", 0, TILES) : SLOW;
    if (last_tile == IMPOSSIBLE) job_fail(function->graph->job, SPRAT_DEVICE_FAILED, "too many registers");
    TargetOptions plain = {.name = options->name, .compile_threads = 1};
    return __real_target_compile(negation(function->graph, last_tile), &plain);
}

static void log_line(void *text, const char *line) { text_printf(text, "%s\n", line); }

static int tile_taken(Graph *g, const sprat_options *options) {
    Variants variants = {0};
    PUSH(g->job, variants, negation(g, FAST));
    sprat_model *model;
    OK(variants_load(variants, options, &model, &err));
    sprat_model_free(model);
    return last_tile;
}

GRAPH_TEST(the_fastest_right_tile_wins_and_is_remembered) {
    char folder[] = "/tmp/sprat-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    const char *cache = job_format(g->job, "cache=%s", folder);
    const char *file = job_format(g->job, "%s/cpu-%s.tuning", folder, host_target() + strlen("cpu:"));
    sprat_options *plain = OPTIONS_OF(g->job, "device=cpu", cache),
                  *tuning = OPTIONS_OF(g->job, "device=cpu", cache, "tune=600");
    Text log = {.job = g->job};
    sprat_options_set_log(tuning, log_line, &log);

    assert_int_equal(tile_taken(g, plain), SLOW);
    assert_int_equal(tile_taken(g, tuning), FAST);
    assert_non_null(strstr(text_string(&log), "rank 1: output 'y' is off by"));
    assert_non_null(strstr(text_string(&log), "rank 3: too many registers"));
    assert_int_equal(tile_taken(g, plain), FAST);

    const char *const ignored[] = {"sprat tuning 1, for " SPRAT_VERSION "\n2\t4\tAnother processor\tnegate\n\t\n9",
                                   "sprat tuning 2, for 9.9.9\n", "\x01"};
    for (int i = 0; i < COUNT(ignored); i++) {
        OK(file_write(file, ignored[i], strlen(ignored[i]), &err));
        assert_int_equal(tile_taken(g, plain), SLOW);
    }
    assert_int_equal(remove(file), 0);
    assert_int_equal(remove(folder), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_fastest_right_tile_wins_and_is_remembered)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
