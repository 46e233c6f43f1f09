#include "model.h"
#include "arrays/read.h"
#include "download/fetch.h"
#include "support/console.h"

#include <limits.h>
#include <string.h>

static void free_options(void *options) { sprat_options_free(options); }
static void free_model(void *model) { sprat_model_free(model); }
static void free_outline(void *outline) { sprat_outline_free(outline); }
static void free_session(void *session) { sprat_session_free(session); }

static void on_log(void *context UNUSED, const char *message) { notice("%s", message); }

static void on_progress(void *context, const char *stage, int done, int total) {
    const Arguments *arguments = context;
    progress_show(stage, done, total, arguments->command == COMMAND_COMPILE);
}

static void apply(Job *job, Arguments *arguments, Setting setting, sprat_options *options) {
    const char *key = flag_library_key(setting.flag), *value = setting.value;
    if (setting.flag == FLAG_VARIANT) key = "variant", value = "";
    if (setting.flag == FLAG_NO_WINOGRAD) value = "0";
    if (setting.flag == FLAG_SET || setting.flag == FLAG_CONST) {
        key = job_format(job, "%.*s", (int)strcspn(value, "="), value);
        value += strlen(key) + 1;
    }
    sprat_error err;
    if (setting.flag == FLAG_CONST) {
        MUST(job, sprat_options_set_constant, options, key,
             arrays_choose(job, value, arrays_read(job, value, NULL), key));
    } else if (key && sprat_options_set(options, key, value, &err)) {
        arguments->is_misused = err.status == SPRAT_INVALID;
        fail_in(job, flag_spelling(setting.flag), &err);
    }
}

sprat_options *make_options(Job *job, Arguments *arguments, const char *device) {
    sprat_options *options = or_exit(sprat_options_create());
    job_defer(job, free_options, options);
    bool keeps_a_model = !(1 << arguments->command & (COMPILE | INFO));
    if (!keeps_a_model) MUST(job, sprat_options_set, options, "mmap", "1");
    sprat_options_set_log(options, on_log, NULL);
    sprat_options_set_progress(options, on_progress, arguments);
    for (int i = 0; i < arguments->settings.count; i++) {
        Setting setting = arguments->settings.items[i];
        if (!device || setting.flag != FLAG_DEVICE) apply(job, arguments, setting, options);
    }
    if (device) apply(job, arguments, (Setting){FLAG_DEVICE, device}, options);
    return options;
}

/* A command may open its model several times, and must find the same file each time. */
static struct {
    const char *source;
    char path[PATH_MAX];
} fetched;

const char *locate_model(Job *job, const char *source) {
    if (!is_url(source)) return source;
    if (source != fetched.source) snprintf(fetched.path, sizeof fetched.path, "%s", fetch(job, source));
    fetched.source = source;
    return fetched.path;
}

void reject_model(Job *job, const char *source, const sprat_error *err) {
    if (err->status != SPRAT_DAMAGED) job_raise(job, err);
    if (is_url(source)) fetch_forget(job, source);
    fetched.source = NULL;
    fail_in(job, strstr(err->message, source) ? NULL : source, err);
}

sprat_model *own_model(Job *job, sprat_model *model) {
    job_defer(job, free_model, model);
    progress_clear();
    return model;
}

sprat_model *open_model(Job *job, const char *source, const sprat_options *options) {
    sprat_model *model;
    sprat_error err;
    if (sprat_model_open(locate_model(job, source), options, &model, &err)) reject_model(job, source, &err);
    return own_model(job, model);
}

sprat_session *start_session(Job *job, sprat_model *model, const sprat_options *options) {
    sprat_session *session;
    MUST(job, sprat_session_create, model, options, &session);
    job_defer(job, free_session, session);
    return session;
}

const sprat_outline *read_outline(Job *job, const char *path) {
    sprat_outline *outline;
    sprat_outline_read(path, &outline, NULL);
    job_defer(job, free_outline, outline);
    return outline;
}

static bool has_container(const sprat_declared *const *declared) {
    while (*declared && !(*declared)->container) declared++;
    return *declared;
}

Runner open_runner(Job *job, const char *source, const char *input_folder, sprat_options *options) {
    const sprat_outline *outline = read_outline(job, locate_model(job, source));
    bool has_containers = outline && (has_container(outline->inputs) || has_container(outline->outputs));
    Runner runner = has_containers ? (Runner){.inputs = outline->inputs, .outputs = outline->outputs} : (Runner){0};

    /* The number of ports that a sequence becomes, and whether an optional is one, follow from the inputs. */
    Arrays pins =
        has_containers && input_folder ? arrays_read_numbered(job, input_folder, "input", runner.inputs) : (Arrays){0};
    for (int i = 0; i < pins.count; i++)
        MUST(job, sprat_options_pin, options, pins.items[i].name, &pins.items[i].tensor);
    runner.model = open_model(job, source, options);
    runner.session = start_session(job, runner.model, options);
    return runner;
}

void print_plan(const sprat_plan *plan) {
    print_clean(stdout, plan->target, 0);
    printf(": %d nodes → %d kernels", plan->nodes, plan->kernels);
    if (plan->image_reads) printf(" with %d image reads", plan->image_reads);
    printf("; memory: weights %s, buffers %s, code %s\n", bytes_text((double)plan->weight_bytes).text,
           bytes_text((double)plan->scratch_bytes).text, bytes_text((double)plan->code_bytes).text);
}
