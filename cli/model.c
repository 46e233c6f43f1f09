#include "model.h"
#include "arrays/formats.h"
#include "support/console.h"
#include "support/fetch.h"

#include <string.h>
#include <unistd.h>

static void free_options(void *options) { sprat_options_free(options); }
static void free_model(void *model) { sprat_model_free(model); }
static void free_session(void *session) { sprat_session_free(session); }

static void on_log(void *context, const char *message) {
    (void)context;
    notice("%s", message);
}

static void on_progress(void *context, const char *stage, int done, int total) {
    const Arguments *arguments = context;
    progress_show(stage, done, total, arguments->command == COMMAND_COMPILE);
}

static bool on_download(void *context, int64_t done, int64_t total) {
    (void)context;
    progress_show("downloading", done, total, true);
    return true;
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
    sprat_options_set_log(*options, on_log, NULL);
    sprat_options_set_progress(*options, on_progress, arguments);
    for (int i = 0; i < arguments->setting_count; i++) {
        Setting setting = arguments->settings[i];
        if (!(device && setting.flag == FLAG_DEVICE) && !apply(pool, arguments, setting, *options, err)) return false;
    }
    return !device || apply(pool, arguments, (Setting){FLAG_DEVICE, device}, *options, err);
}

bool locate_model(Pool *pool, const char *source, const char **path, sprat_error *err) {
    *path = source;
    if (!is_url(source)) return true;
    char *cached = pool_alloc(pool, PATH_MAX, 1);
    *path = cached;
    return fetch(source, cached, on_download, NULL, err);
}

bool reject_model(const char *source, const char *path, sprat_error *err) {
    if (err->status != SPRAT_DAMAGED) return false;
    if (is_url(source)) unlink(path);
    return !strstr(err->message, source) && FAIL_IN(err, "%s", source);
}

void own_model(Pool *pool, sprat_model *model) { pool_own(pool, free_model, model); }

bool open_model(Pool *pool, const char *source, const sprat_options *options, sprat_model **model, sprat_error *err) {
    const char *path;
    if (!locate_model(pool, source, &path, err)) return false;
    if (sprat_model_open(path, options, model, err)) return reject_model(source, path, err);
    own_model(pool, *model);
    progress_clear();
    return true;
}

bool start_session(Pool *pool, const sprat_options *options, Runner *runner, sprat_error *err) {
    if (sprat_session_create(runner->model, options, &runner->session, err)) return false;
    pool_own(pool, free_session, runner->session);
    return true;
}

/* The number of ports that a sequence becomes, and whether an optional is one, follow from the inputs. */
static bool pin_inputs(Pool *pool, const Outline *outline, const char *folder, sprat_options *options,
                       sprat_error *err) {
    Arrays arrays = {0};
    if (!arrays_read_numbered(pool, folder, "input", outline->inputs, &arrays, err)) return false;
    for (int i = 0; i < arrays.count; i++)
        if (sprat_options_pin(options, arrays.items[i].name, &arrays.items[i].tensor, err)) return false;
    return true;
}

bool open_runner(Pool *pool, const char *source, const char *input_folder, sprat_options *options, Runner *runner,
                 sprat_error *err) {
    const char *path;
    if (!locate_model(pool, source, &path, err)) return false;
    *runner = (Runner){.outline = outline_read(pool, path)};
    if (runner->outline.has_containers && input_folder &&
        !pin_inputs(pool, &runner->outline, input_folder, options, err))
        return false;
    return open_model(pool, source, options, &runner->model, err) && start_session(pool, options, runner, err);
}

void print_plan(const sprat_plan *plan) {
    print_clean(stdout, plan->target, 0);
    printf(": %d nodes → %d kernels", plan->nodes, plan->kernels);
    if (plan->image_reads) printf(" with %d image reads", plan->image_reads);
    printf("; memory: weights %s, buffers %s, code %s\n", bytes_text((double)plan->weight_bytes).text,
           bytes_text((double)plan->scratch_bytes).text, bytes_text((double)plan->code_bytes).text);
}
