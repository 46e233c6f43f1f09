/* The tuner, on a target whose four tiles are slow, wrong, fast and impossible. The linker puts that target in. */
#include "backend/target.h"
#include "base/file.h"
#include "base/text.h"
#include "compile/build.h"
#include "compile/choices.h"
#include "device/cpu/host.h"
#include "support/sample.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOW, WRONG, FAST, IMPOSSIBLE, TILES };
static sprat_error err;
static int last_tile;
static bool estimates_changed;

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
    static const char *const names[] = {"slow", "wrong", "fast", "impossible"}, *const reordered[] = {"slow", "fast",
                                                                                                      "new"};
    Question question = {{"negate", names, TILES}, {"old negate", names, TILES}};
    if (estimates_changed) question.today = (Ranking){"negate", reordered, COUNT(reordered)};
    last_tile = options->choose ? options->choose(options->choose_context, &question) : SLOW;
    if (estimates_changed && last_tile == 1) last_tile = FAST;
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
    assert_non_null(strstr(text_string(&log), "round 1: output 'y' is off by"));
    assert_non_null(strstr(text_string(&log), "round 3: too many registers"));
    assert_int_equal(tile_taken(g, plain), FAST);

    estimates_changed = true;
    assert_int_equal(tile_taken(g, plain), FAST);

    const char *device = choices_read(g->job, folder, host_target()).list.items[0].device;
    const char *released = job_format(g->job, "sprat tuning 1, for 0.1.0\n2\t4\t%s\told negate\n", device);
    OK(file_write(file, released, strlen(released), &err));
    assert_int_equal(tile_taken(g, plain), FAST);
    Choices choices = choices_read(g->job, folder, host_target());
    choices_set(&choices, (Choice){device, "another kernel", "its tile"});
    OK(choices_write(&choices, &err));
    assert_int_equal(choices_read(g->job, folder, host_target()).list.count, 2);
    assert_int_equal(tile_taken(g, plain), FAST);

    const char *const ignored[] = {"sprat tuning 1, for 0.1.0\n2\t4\tAnother processor\told negate\n\t\n9",
                                   job_format(g->job, "sprat tuning 2\nwithdrawn\t%s\tnegate\n", device),
                                   job_format(g->job, "sprat tuning 3\nfast\t%s\tnegate\n", device), "\x01"};
    for (int i = 0; i < COUNT(ignored); i++) {
        OK(file_write(file, ignored[i], strlen(ignored[i]), &err));
        assert_int_equal(tile_taken(g, plain), SLOW);
    }
    assert_int_equal(remove(file), 0);
    assert_int_equal(remove(folder), 0);
}

/* ---- The real back ends ---- */

static int keep_question(void *kept, const Question *question) {
    *(Question *)kept = *question;
    return 0;
}

typedef struct {
    Graph *graph;
    const char *target;
    const Node *x, *y;
    Question question;
} Asking;

static void ask(void *context) {
    Asking *a = context;
    Function f = {.graph = a->graph};
    sprat_dtype type = a->x->dtype == DT_F16 ? SPRAT_FLOAT16 : SPRAT_FLOAT32;
    PUSH(a->graph->job, f.inputs, (FunctionPort){.name = "x", .type = type, .node = a->x});
    PUSH(a->graph->job, f.outputs, (FunctionPort){.name = "y", .type = type, .node = a->y});
    TargetOptions options = {.name = a->target,
                             .compile_threads = 1,
                             .keeps_source = true,
                             .choose = keep_question,
                             .choose_context = &a->question};
    __real_target_compile(&f, &options);
}

/* The last choice that the target makes for a linear layer, with `epilogue` after it unless that is OP_CONST. */
static Question question_of(Graph *g, const char *target, DType t, Shape mnk, Op epilogue) {
    const Node *x = node_input(g, 0, t, SHAPE(mnk.dims[0], mnk.dims[2]));
    const Node *y = node_matmul(g, x, node_cast(g, node_iota(g, SHAPE(mnk.dims[2], mnk.dims[1]), 0), t));
    Asking a = {g, target, x, epilogue == OP_CONST ? y : node_unary(g, epilogue, y)};
    sprat_status status = job_try(g->job, ask, &a, &err);
    if (status == SPRAT_UNAVAILABLE) skip();
    OK(status);
    return a.question;
}

GRAPH_TEST(a_key_covers_the_epilogue) {
    const Op epilogues[] = {OP_EXP, OP_EXP, OP_SIN, OP_CONST};
    const char *keys[COUNT(epilogues)];
    for (int i = 0; i < COUNT(keys); i++)
        keys[i] = question_of(g, "opencl:gpu", DT_F32, SHAPE(40, 96, 80), epilogues[i]).today.kernel;
    assert_string_equal(keys[0], keys[1]);
    assert_string_not_equal(keys[0], keys[2]);
    assert_string_not_equal(keys[0], keys[3]);
}

/* If this fails after a change to an estimate, see Candidates.released. */
GRAPH_TEST(the_ranks_of_version_0_1_keep_their_meaning) {
    const struct {
        const char *target;
        DType type;
        Shape mnk;
        const char *ranking;
    } cases[] = {
        {"cpu:x86-64-v3", DT_F32, SHAPE(40, 96, 80),
         "matmul 40x96x80 float32 weights width 40 stride 1: vectors 2; vectors 5; 8 in all"},
        {"opencl:gpu", DT_F32, SHAPE(40, 96, 80),
         "matmul 40x96x80 float32 weights width 40 stride 1: lanes 2 rows 4 splits 32; lanes 2 rows 1 splits 2; 48 in "
         "all"},
        {"opencl:cpu", DT_F32, SHAPE(40, 96, 80),
         "matmul 40x96x80 float32 weights width 40 stride 1: rows 5 vectors 2; rows 2 vectors 5; 27 in all"},
        {"cuda:sm_90", DT_F16, SHAPE(40, 96, 80),
         "matmul 40x96x80 float16 weights width 40 stride 1: warp tile 8x16 warps 1x2 splits 4; warp tile 16x16 warps "
         "2x4 splits 1; 72 in all"},
        {"cuda:sm_90", DT_F16, SHAPE(2000, 768, 512),
         "matmul 2000x768x512 float16 weights width 2000 stride 1: 128x128 groups 2 teams 1 cluster 1; 128x256 groups "
         "2 teams 1 cluster 2; 10 in all"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        Ranking r = question_of(g, cases[i].target, cases[i].type, cases[i].mnk, OP_CONST).released;
        assert_string_equal(
            job_format(g->job, "%s: %s; %s; %d in all", r.kernel, r.names[1], r.names[r.count / 2 + 1], r.count),
            cases[i].ranking);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_fastest_right_tile_wins_and_is_remembered),
                                       cmocka_unit_test(a_key_covers_the_epilogue),
                                       cmocka_unit_test(the_ranks_of_version_0_1_keep_their_meaning)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
