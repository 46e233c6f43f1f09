#include "commands/commands.h"
#include "inputs.h"
#include "support/console.h"
#include "support/files.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    const char *onnx_path;
    Draft *artifact; /* takes its name only once it is verified */
    const char *verdicts;
    Runner declared;       /* the ONNX file's ports, if inputs were given */
    sprat_tensor *samples; /* for each of its inputs */
} Compilation;

static bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool read_samples(Pool *pool, Arguments *arguments, const sprat_options *describing, Compilation *compilation,
                         sprat_error *err) {
    if (!flag_value(arguments, FLAG_INPUT) && !flag_value(arguments, FLAG_INPUT_DIR)) return true;
    if (!open_model(pool, compilation->onnx_path, describing, &compilation->declared.model, err)) return false;
    compilation->samples = inputs_create(pool, compilation->declared.model);
    return inputs_from_flags(pool, arguments, &compilation->declared, compilation->samples, err);
}

/* Samples also pin their inputs' shapes, unless there are variants to say those. */
static bool give_samples(const Arguments *arguments, const Compilation *compilation, sprat_options *options,
                         sprat_error *err) {
    const sprat_port *port;
    for (int i = 0; (port = sprat_model_input(compilation->declared.model, i)); i++) {
        const sprat_tensor *sample = &compilation->samples[i];
        if (!sample->data) continue;
        if (sprat_options_set_sample(options, port->name, sample, err)) return false;
        if (!flag_value(arguments, FLAG_VARIANT) && sprat_options_pin(options, port->name, sample, err)) return false;
    }
    return true;
}

static bool verify(Pool *pool, Arguments *arguments, const char *device, Compilation *compilation, sprat_error *err) {
    sprat_options *options;
    sprat_model *model;
    if (!make_options(pool, arguments, device, &options, err) || !give_samples(arguments, compilation, options, err))
        return false;
    sprat_status status = sprat_model_load(compilation->artifact->temporary, options, &model, err);
    if (status == SPRAT_UNAVAILABLE) {
        compilation->verdicts = pool_format(pool, "%s%s was not verified: it cannot run here\n", compilation->verdicts,
                                            device ? device : "it");
        return true;
    }
    if (status != SPRAT_OK) return false;
    double error;
    progress_show("verifying", 0, 0, true);
    status =
        sprat_verify(model, compilation->onnx_path, options, flag_number(arguments, FLAG_TOLERANCE, 0), &error, err);
    if (status == SPRAT_OK && isnan(error))
        compilation->verdicts = pool_format(pool, "%s%s was not verified: the model refused the inputs\n",
                                            compilation->verdicts, sprat_model_device(model));
    else if (status == SPRAT_OK)
        compilation->verdicts = pool_format(pool, "%sverified on %s: error %.2g against the evaluator%s\n",
                                            compilation->verdicts, sprat_model_device(model), error,
                                            flag_value(arguments, FLAG_FP16) ? ", narrowing to float16 included" : "");
    else
        failure_prefix(err,
                       "verification failed on %s, so nothing was written (--tolerance and --no-verify change that)",
                       sprat_model_device(model));
    sprat_model_free(model);
    return status == SPRAT_OK;
}

static bool verify_each_device(Pool *pool, Arguments *arguments, Compilation *compilation, sprat_error *err) {
    for (int i = 0; i < arguments->setting_count; i++) {
        Setting setting = arguments->settings[i];
        if (setting.flag == FLAG_DEVICE && !verify(pool, arguments, setting.value, compilation, err)) return false;
    }
    return flag_value(arguments, FLAG_DEVICE) || verify(pool, arguments, NULL, compilation, err);
}

bool command_compile(Pool *pool, Arguments *arguments, sprat_error *err) {
    const char *source = arguments->operands[0], *path = flag_value(arguments, FLAG_ARTIFACT);
    if (!path) return MISUSE(arguments, err, "-o FILE is missing");
    if (is_same_file(source, path)) return MISUSE(arguments, err, "-o names the model itself");
    struct stat file;
    if (stat(path, &file) == 0 && !S_ISREG(file.st_mode))
        return FAIL(err, SPRAT_IO, "cannot write %s: it is not a regular file", path);
    Draft *artifact = pool_draft(pool);
    Compilation *compilation = &(Compilation){.artifact = artifact, .verdicts = ""};

    sprat_options *options, *describing;
    if (!make_options(pool, arguments, NULL, &options, err) ||
        !make_options(pool, arguments, "none", &describing, err) ||
        !locate_model(pool, source, &compilation->onnx_path, err) ||
        !read_samples(pool, arguments, describing, compilation, err) ||
        !give_samples(arguments, compilation, options, err) || !draft_open(artifact, path, err) ||
        !draft_close(artifact, err))
        return false;
    double start = now_microseconds();
    if (sprat_compile(compilation->onnx_path, artifact->temporary, options, err)) {
        char *draft_name = strstr(err->message, artifact->temporary); /* the user knows it by `path` */
        const char *rest = draft_name ? draft_name + strlen(artifact->temporary) : NULL;
        if (rest) memmove(draft_name + strlen(artifact->path), rest, strlen(rest) + 1);
        return reject_model(pool, source, err);
    }
    double elapsed = now_microseconds() - start;
    if (!flag_value(arguments, FLAG_NO_VERIFY) && !verify_each_device(pool, arguments, compilation, err)) return false;

    sprat_model *model;
    if (!open_model(pool, artifact->temporary, describing, &model, err)) return false;
    double size = stat(artifact->temporary, &file) == 0 ? (double)file.st_size : 0;
    if (!draft_publish(artifact, err)) return false;
    for (int i = 0; sprat_model_plan(model, i); i++) print_plan(sprat_model_plan(model, i));
    printf("%swrote %s: %s, compiled in %s\n", compilation->verdicts, path, bytes_text(size).text,
           time_text(elapsed).text);
    return true;
}
