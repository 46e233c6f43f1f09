#include "arrays/compare.h"
#include "arrays/read.h"
#include "commands/commands.h"
#include "inputs.h"
#include "support/console.h"
#include "support/json.h"

#include <dirent.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum { PASSED, REFUSED, FAILED, VERDICT_COUNT } Verdict;

typedef struct {
    Pool pool;
    Arguments *arguments;
    sprat_options *options;
    const char *source, *onnx_path;
    Runner runner;
    Criterion criterion;
    double error, tolerance; /* of the output that came nearest to failing */
} Case;

static Criterion choose_criterion(const Arguments *arguments, const sprat_outline *outline) {
    Criterion criterion = criterion_for_model(outline);
    if (flag_value(arguments, FLAG_FP16) || flag_value(arguments, FLAG_TF32)) {
        criterion.by_element = false;
        if (criterion.computes_in == SPRAT_FLOAT32) criterion.computes_in = SPRAT_FLOAT16;
    }
    const char *compare = flag_value(arguments, FLAG_COMPARE);
    if (compare) criterion.by_element = strcmp(compare, "element") == 0;
    criterion.tolerance = flag_number(arguments, FLAG_TOLERANCE, 0);
    return criterion;
}

static bool compare_outputs(Case *c, const Arrays *expected, sprat_error *err) {
    for (int i = 0; i < expected->count; i++) {
        const char *name = sprat_model_output(c->runner.model, i)->name, *wanted = expected->items[i].name;
        if (c->runner.outputs && strcmp(name, wanted) != 0)
            return FAIL(err, SPRAT_MISMATCH, "got output '%s', want '%s'", name, wanted);
        sprat_tensor got;
        if (sprat_session_output(c->runner.session, i, &got, err)) return false;
        double error, tolerance = criterion_tolerance(&c->criterion, got.dtype);
        bool ok = tensor_compare(&c->pool, &got, &expected->items[i].tensor, &c->criterion, &error, err);
        if (!ok || (tolerance > 0 && error * c->tolerance >= c->error * tolerance))
            c->error = error, c->tolerance = tolerance;
        if (!ok) return FAIL_IN(err, "output '%s'", name);
    }
    return true;
}

static bool check_data_set(Case *c, const char *folder, sprat_error *err) {
    bool must_open = !c->runner.model || c->runner.outputs;
    if (must_open && (!make_options(&c->pool, c->arguments, NULL, &c->options, err) ||
                      !open_runner(&c->pool, c->source, folder, c->options, &c->runner, err)))
        return false;
    const sprat_model *model = c->runner.model;
    sprat_tensor *inputs = inputs_create(&c->pool, model);
    if (!inputs_from_folder(&c->pool, &c->runner, folder, inputs, err) ||
        !inputs_give(&c->pool, &c->runner, inputs, err))
        return false;
    bool traces = flag_value(c->arguments, FLAG_TRACE);
    if (traces &&
        sprat_trace(c->onnx_path, c->options, inputs, sprat_model_input_count(model), c->criterion.tolerance, err))
        return false;
    Arrays expected = {0};
    if (sprat_session_run(c->runner.session, err) ||
        !arrays_read_numbered(&c->pool, folder, "output", c->runner.outputs, &expected, err))
        return false;
    int count = sprat_model_output_count(model), fewest = traces ? 0 : count - flag_count(c->arguments, FLAG_OUTPUT);
    if (expected.count < fewest || expected.count > count)
        return FAIL(err, SPRAT_INVALID, "%s has %d expected outputs, and the model gives %d", folder, expected.count,
                    count);
    return compare_outputs(c, &expected, err);
}

static int is_data_set(const struct dirent *entry) { return strncmp(entry->d_name, "test_data_set_", 14) == 0; }

static bool check_case(Case *c, const char *folder, sprat_error *err) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_data_set, versionsort);
    if (count < 0) return FAIL(err, SPRAT_IO, "no such folder");
    pool_own(&c->pool, free, entries);
    for (int i = 0; i < count; i++) pool_own(&c->pool, free, entries[i]);
    if (count == 0) return FAIL(err, SPRAT_INVALID, "this is no case: it has no folder test_data_set_0");

    const char *artifact = pool_format(&c->pool, "%s/model.sprat", folder);
    c->onnx_path = pool_format(&c->pool, "%s/model.onnx", folder);
    c->source = flag_value(c->arguments, FLAG_MODEL);
    if (!c->source) c->source = !path_exists(c->onnx_path) && path_exists(artifact) ? artifact : c->onnx_path;
    c->criterion = choose_criterion(c->arguments, read_outline(&c->pool, c->onnx_path));
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (!check_data_set(c, pool_format(&c->pool, "%s/%s", folder, name), err))
            return count > 1 && FAIL_IN(err, "%s", name);
    }
    return true;
}

static json_t *json_case(const char *folder, const Case *c, Verdict verdict, const sprat_error *err) {
    static const char *const names[] = {"passed", "refused", "failed"};
    bool was_compared = verdict == PASSED || c->error > c->tolerance;
    const char *compare = c->criterion.by_element ? "element" : "norm";
    return json_pack("{so ss ss? ss? so so so}", "case", json_text(folder), "result", names[verdict], "device",
                     c->runner.model ? sprat_model_device(c->runner.model) : NULL, "compare",
                     was_compared ? compare : NULL, "error", json_figure(was_compared ? c->error : NAN), "tolerance",
                     json_figure(was_compared ? c->tolerance : NAN), "message",
                     json_text(verdict == PASSED ? NULL : err->message));
}

static void print_line(const char *folder, const Case *c, Verdict verdict, sprat_error *err) {
    static const char *const names[] = {"ok", "REFUSED", "FAIL"};
    printf("%-8s%s  ", names[verdict], folder);
    for (char *newline; verdict != PASSED && (newline = strchr(err->message, '\n'));) *newline = ' ';
    if (verdict != PASSED)
        print_clean(stdout, err->message, 0);
    else if (c->tolerance > 0)
        printf("error %.2g of %.2g allowed, by %s", c->error, c->tolerance,
               c->criterion.by_element ? "element" : "norm");
    else
        fputs("exact", stdout);
    putchar('\n');
}

bool command_check(Pool *pool, Arguments *arguments, sprat_error *err) {
    sprat_options *options;
    if (!make_options(pool, arguments, NULL, &options, err)) return false; /* a bad flag is no failure of a case */
    json_t *json = flag_value(arguments, FLAG_JSON) ? json_array() : NULL;

    int tally[VERDICT_COUNT] = {0};
    for (int i = 0; i < arguments->operand_count; i++) {
        const char *folder = arguments->operands[i];
        if (arguments->operand_count > 1 && path_exists(folder) && !is_folder(folder)) {
            notice("skipping %s, which is no folder", folder); /* a shell pattern matches notes too */
            continue;
        }
        Case c = {.arguments = arguments};
        Verdict verdict = check_case(&c, folder, err) ? PASSED : err->status == SPRAT_UNSUPPORTED ? REFUSED : FAILED;
        tally[verdict]++;
        progress_clear();
        if (json)
            json_array_append_new(json, json_case(folder, &c, verdict, err));
        else
            print_line(folder, &c, verdict, err);
        fflush(stdout);
        pool_clear(&c.pool);
    }

    if (json)
        json_print(stdout, json);
    else
        printf("%d passed, %d refused, %d failed\n", tally[PASSED], tally[REFUSED], tally[FAILED]);
    int bad = tally[REFUSED] + tally[FAILED];
    if (bad) return FAIL(err, SPRAT_MISMATCH, "%d of %d cases did not pass", bad, bad + tally[PASSED]);
    return tally[PASSED] > 0 || FAIL(err, SPRAT_INVALID, "no case was given");
}
