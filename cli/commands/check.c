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
    Job *job;
    Arguments *arguments;
    sprat_options *options;
    const char *folder, *source, *onnx_path;
    char device[64], data_set[256]; /* for the verdict, which outlives the job */
    Runner runner;
    Criterion criterion;
    double error, tolerance; /* of the output that came nearest to failing */
} Case;

static Criterion choose_criterion(const Arguments *arguments, const sprat_outline *outline) {
    Criterion criterion = criterion_for_model(outline);
    bool is_bfloat16 = flag_value(arguments, FLAG_BF16);
    bool is_float16 = flag_value(arguments, FLAG_FP16) || flag_value(arguments, FLAG_TF32);
    criterion.by_element &= !is_bfloat16 && !is_float16;
    if (is_float16 && criterion.computes_in == SPRAT_FLOAT32) criterion.computes_in = SPRAT_FLOAT16;
    if (is_bfloat16 && criterion.computes_in != SPRAT_INT8) criterion.computes_in = SPRAT_BFLOAT16;
    const char *compare = flag_value(arguments, FLAG_COMPARE);
    if (compare) criterion.by_element = strcmp(compare, "element") == 0;
    criterion.tolerance = flag_number(arguments, FLAG_TOLERANCE, 0);
    return criterion;
}

static void compare_outputs(Case *c, Arrays expected) {
    for (int i = 0; i < expected.count; i++) {
        const char *name = sprat_model_output(c->runner.model, i)->name, *wanted = expected.items[i].name;
        if (c->runner.outputs && strcmp(name, wanted) != 0)
            job_fail(c->job, SPRAT_MISMATCH, "got output '%s', want '%s'", name, wanted);
        sprat_tensor got;
        MUST(c->job, sprat_session_output, c->runner.session, i, &got);
        double error, tolerance = criterion_tolerance(&c->criterion, got.dtype);
        sprat_error err;
        bool is_wrong = tensor_compare(c->job, &got, &expected.items[i].tensor, &c->criterion, &error, &err);
        if (is_wrong || (tolerance > 0 && error * c->tolerance >= c->error * tolerance))
            c->error = error, c->tolerance = tolerance;
        if (is_wrong) fail_in(c->job, job_format(c->job, "output '%s'", name), &err);
    }
}

static void check_data_set(Job *job, Case *c, const char *folder) {
    if (!c->runner.model || c->runner.outputs) {
        c->options = make_options(job, c->arguments, NULL);
        c->runner = open_runner(job, c->source, folder, c->options);
    }
    const sprat_model *model = c->runner.model;
    snprintf(c->device, sizeof c->device, "%s", sprat_model_device(model));
    const sprat_tensor *inputs = inputs_from_folder(job, &c->runner, folder);
    inputs_give(job, &c->runner, inputs);
    bool traces = flag_value(c->arguments, FLAG_TRACE);
    if (traces)
        MUST(job, sprat_trace, c->onnx_path, c->options, inputs, sprat_model_input_count(model),
             c->criterion.tolerance);
    MUST(job, sprat_session_run, c->runner.session);
    Arrays expected = arrays_read_numbered(job, folder, "output", c->runner.outputs);
    int count = sprat_model_output_count(model), fewest = traces ? 0 : count - flag_count(c->arguments, FLAG_OUTPUT);
    if (expected.count < fewest || expected.count > count)
        job_fail(job, SPRAT_INVALID, "%s has %d expected outputs, and the model gives %d", folder, expected.count,
                 count);
    compare_outputs(c, expected);
}

static int is_data_set(const struct dirent *entry) { return strncmp(entry->d_name, "test_data_set_", 14) == 0; }

static void check_case(Job *job, void *context) {
    Case *c = context;
    c->job = job;
    struct dirent **entries;
    int count = scandir(c->folder, &entries, is_data_set, versionsort);
    if (count < 0) job_fail(job, SPRAT_IO, "no such folder");
    job_defer(job, free, entries);
    for (int i = 0; i < count; i++) job_defer(job, free, entries[i]);
    if (count == 0) job_fail(job, SPRAT_INVALID, "this is no case: it has no folder test_data_set_0");

    const char *artifact = job_format(job, "%s/model.sprat", c->folder);
    c->onnx_path = job_format(job, "%s/model.onnx", c->folder);
    c->source = flag_value(c->arguments, FLAG_MODEL);
    if (!c->source) c->source = !path_exists(c->onnx_path) && path_exists(artifact) ? artifact : c->onnx_path;
    c->criterion = choose_criterion(c->arguments, read_outline(job, c->onnx_path));
    for (int i = 0; i < count; i++) {
        if (count > 1) snprintf(c->data_set, sizeof c->data_set, "%s", entries[i]->d_name);
        check_data_set(job, c, job_format(job, "%s/%s", c->folder, entries[i]->d_name));
    }
}

static json_t *json_case(const Case *c, Verdict verdict, const sprat_error *err) {
    static const char *const names[] = {"passed", "refused", "failed"};
    bool was_compared = verdict == PASSED || c->error > c->tolerance;
    const char *compare = c->criterion.by_element ? "element" : "norm";
    return json_pack("{so ss ss? ss? so so so}", "case", json_text(c->folder), "result", names[verdict], "device",
                     *c->device ? c->device : NULL, "compare", was_compared ? compare : NULL, "error",
                     json_figure(was_compared ? c->error : NAN), "tolerance",
                     json_figure(was_compared ? c->tolerance : NAN), "message",
                     json_text(verdict == PASSED ? NULL : err->message));
}

static void print_line(Job *job, const Case *c, Verdict verdict, sprat_error *err) {
    static const char *const names[] = {"ok", "REFUSED", "FAIL"};
    for (char *newline; verdict != PASSED && (newline = strchr(err->message, '\n'));) *newline = ' ';
    const char *margin = job_format(job, "error %.2g of %.2g allowed, by %s", c->error, c->tolerance,
                                    c->criterion.by_element ? "element" : "norm");
    printf("%-8s%s  ", names[verdict], c->folder);
    print_clean(stdout, verdict != PASSED ? err->message : c->tolerance > 0 ? margin : "exact", 0);
    putchar('\n');
}

void command_check(Job *job, Arguments *arguments) {
    make_options(job, arguments, NULL); /* a bad flag is no failure of a case */
    json_t *json = flag_value(arguments, FLAG_JSON) ? json_array() : NULL;

    int tally[VERDICT_COUNT] = {0};
    for (int i = 0; i < arguments->operands.count; i++) {
        const char *folder = arguments->operands.items[i];
        if (arguments->operands.count > 1 && path_exists(folder) && !is_folder(folder)) {
            notice("skipping %s, which is no folder", folder); /* a shell pattern matches notes too */
            continue;
        }
        Case c = {.arguments = arguments, .folder = folder};
        sprat_error err;
        Verdict verdict = !attempt(check_case, &c, &err) ? PASSED : err.status == SPRAT_UNSUPPORTED ? REFUSED : FAILED;
        if (verdict != PASSED && *c.data_set) error_prefix(&err, err.status, "%s", c.data_set);
        tally[verdict]++;
        if (json)
            json_array_append_new(json, json_case(&c, verdict, &err));
        else
            print_line(job, &c, verdict, &err);
        fflush(stdout);
    }

    if (json)
        json_print(stdout, json);
    else
        printf("%d passed, %d refused, %d failed\n", tally[PASSED], tally[REFUSED], tally[FAILED]);
    int bad = tally[REFUSED] + tally[FAILED];
    if (bad) job_fail(job, SPRAT_MISMATCH, "%d of %d cases did not pass", bad, bad + tally[PASSED]);
    if (!tally[PASSED]) job_fail(job, SPRAT_INVALID, "no case was given");
}
