#include "model.h"
#include "arrays/read.h"
#include "download/fetch.h"
#include "support/console.h"

#include <string.h>

static void free_options(void *options) { sprat_options_free(options); }
static void free_model(void *model) { sprat_model_free(model); }
static void free_outline(void *outline) { sprat_outline_free(outline); }
static void free_session(void *session) { sprat_session_free(session); }

static void on_log(void *context, const char *message) {
    (void)context;
    notice("%s", message);
}

static void on_progress(void *context, const char *stage, int done, int total) {
    const Arguments *arguments = context;
    progress_show(stage, done, total, arguments->command == COMMAND_COMPILE);
}

static bool set_constant(Pool *pool, sprat_options *options, const char *name, const char *path, sprat_error *err) {
    Arrays arrays = {0};
    if (!arrays_read(pool, path, NULL, &arrays, err)) return false;
    const Array *array = arrays_choose(&arrays, name, err);
    return array ? !sprat_options_set_constant(options, name, &array->tensor, err) : FAIL_IN(err, "%s", path);
}

static bool apply(Pool *pool, Arguments *arguments, Setting setting, sprat_options *options, sprat_error *err) {
    const char *key = flag_library_key(setting.flag), *value = setting.value;
    if (setting.flag == FLAG_VARIANT) key = "variant", value = "";
    if (setting.flag == FLAG_NO_WINOGRAD) value = "0";
    if (setting.flag == FLAG_SET || setting.flag == FLAG_CONST) {
        key = pool_format(pool, "%.*s", (int)strcspn(value, "="), value);
        value += strlen(key) + 1;
    }
    if (setting.flag == FLAG_CONST) return set_constant(pool, options, key, value, err);
    if (!key || sprat_options_set(options, key, value, err) == SPRAT_OK) return true;
    arguments->is_misused = err->status == SPRAT_INVALID;
    return FAIL_IN(err, "%s", flag_spelling(setting.flag));
}

bool make_options(Pool *pool, Arguments *arguments, const char *device, sprat_options **options, sprat_error *err) {
    *options = sprat_options_create();
    if (!*options) return FAIL(err, SPRAT_NO_MEMORY, "out of memory");
    pool_own(pool, free_options, *options);
    bool keeps_a_model = !(1 << arguments->command & (COMPILE | INFO));
    if (!keeps_a_model && sprat_options_set(*options, "mmap", "1", err)) return false;
    sprat_options_set_log(*options, on_log, NULL);
    sprat_options_set_progress(*options, on_progress, arguments);
    for (int i = 0; i < arguments->setting_count; i++) {
        Setting setting = arguments->settings[i];
        if (!(device && setting.flag == FLAG_DEVICE) && !apply(pool, arguments, setting, *options, err)) return false;
    }
    return !device || apply(pool, arguments, (Setting){FLAG_DEVICE, device}, *options, err);
}

/* A command may open its model several times, and must find the same file each time. */
static struct {
    const char *source;
    char path[PATH_MAX];
} fetched;

bool locate_model(Pool *pool, const char *source, const char **path, sprat_error *err) {
    *path = source == fetched.source ? fetched.path : source;
    if (!is_url(*path)) return true;
    if (!fetch(pool, source, path, err)) return false;
    fetched.source = source;
    snprintf(fetched.path, sizeof fetched.path, "%s", *path);
    return true;
}

bool reject_model(Pool *pool, const char *source, sprat_error *err) {
    if (err->status != SPRAT_DAMAGED) return false;
    if (is_url(source)) fetch_forget(pool, source);
    fetched.source = NULL;
    return !strstr(err->message, source) && FAIL_IN(err, "%s", source);
}

void own_model(Pool *pool, sprat_model *model) { pool_own(pool, free_model, model); }

bool open_model(Pool *pool, const char *source, const sprat_options *options, sprat_model **model, sprat_error *err) {
    const char *path;
    if (!locate_model(pool, source, &path, err)) return false;
    if (sprat_model_open(path, options, model, err)) return reject_model(pool, source, err);
    own_model(pool, *model);
    progress_clear();
    return true;
}

bool start_session(Pool *pool, const sprat_options *options, Runner *runner, sprat_error *err) {
    if (sprat_session_create(runner->model, options, &runner->session, err)) return false;
    pool_own(pool, free_session, runner->session);
    return true;
}

const sprat_outline *read_outline(Pool *pool, const char *path) {
    sprat_outline *outline;
    sprat_outline_read(path, &outline, NULL);
    pool_own(pool, free_outline, outline);
    return outline;
}

static bool has_container(const sprat_declared *const *declared) {
    while (*declared && !(*declared)->container) declared++;
    return *declared;
}

/* The number of ports that a sequence becomes, and whether an optional is one, follow from the inputs. */
static bool pin_inputs(Pool *pool, const Runner *runner, const char *folder, sprat_options *options, sprat_error *err) {
    Arrays arrays = {0};
    if (!arrays_read_numbered(pool, folder, "input", runner->inputs, &arrays, err)) return false;
    for (int i = 0; i < arrays.count; i++)
        if (sprat_options_pin(options, arrays.items[i].name, &arrays.items[i].tensor, err)) return false;
    return true;
}

bool open_runner(Pool *pool, const char *source, const char *input_folder, sprat_options *options, Runner *runner,
                 sprat_error *err) {
    const char *path;
    if (!locate_model(pool, source, &path, err)) return false;
    const sprat_outline *outline = read_outline(pool, path);
    bool has_containers = outline && (has_container(outline->inputs) || has_container(outline->outputs));
    *runner = has_containers ? (Runner){.inputs = outline->inputs, .outputs = outline->outputs} : (Runner){0};
    if (has_containers && input_folder && !pin_inputs(pool, runner, input_folder, options, err)) return false;
    return open_model(pool, source, options, &runner->model, err) && start_session(pool, options, runner, err);
}

void print_plan(const sprat_plan *plan) {
    print_clean(stdout, plan->target, 0);
    printf(": %d nodes → %d kernels", plan->nodes, plan->kernels);
    if (plan->image_reads) printf(" with %d image reads", plan->image_reads);
    printf("; memory: weights %s, buffers %s, code %s\n", bytes_text((double)plan->weight_bytes).text,
           bytes_text((double)plan->scratch_bytes).text, bytes_text((double)plan->code_bytes).text);
}
