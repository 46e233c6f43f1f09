#include "base/text.h"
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
    Text verdicts;
    Runner declared;       /* the ONNX file's ports, if inputs were given */
    sprat_tensor *samples; /* for each of its inputs */
} Compilation;

static bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* Samples also pin their inputs' shapes, unless there are variants to say those. */
static sprat_options *options_with_samples(Job *job, Arguments *arguments, const char *device,
                                           const Compilation *compilation) {
    sprat_options *options = make_options(job, arguments, device);
    const sprat_port *port;
    for (int i = 0; compilation->samples && (port = sprat_model_input(compilation->declared.model, i)); i++) {
        const sprat_tensor *sample = &compilation->samples[i];
        if (sample->data) MUST(job, sprat_options_set_sample, options, port->name, sample);
        if (sample->data && !flag_value(arguments, FLAG_VARIANT))
            MUST(job, sprat_options_pin, options, port->name, sample);
    }
    return options;
}

static void verify(Job *job, Arguments *arguments, const char *device, Compilation *compilation) {
    const sprat_options *options = options_with_samples(job, arguments, device, compilation);
    Text *verdicts = &compilation->verdicts;
    sprat_model *model;
    sprat_error err;
    sprat_status status = sprat_model_load(compilation->artifact->temporary, options, &model, &err);
    if (status == SPRAT_UNAVAILABLE) {
        text_printf(verdicts, "%s was not verified: it cannot run here\n", device ? device : "it");
        return;
    }
    if (status != SPRAT_OK) job_raise(job, &err);
    double error;
    progress_show("verifying", 0, 0, true);
    status =
        sprat_verify(model, compilation->onnx_path, options, flag_number(arguments, FLAG_TOLERANCE, 0), &error, &err);
    device = job_format(job, "%s", sprat_model_device(model));
    sprat_model_free(model);
    if (status != SPRAT_OK)
        job_fail(job, status,
                 "verification failed on %s, so nothing was written (--tolerance and --no-verify change that): %s",
                 device, err.message);
    if (isnan(error))
        text_printf(verdicts, "%s was not verified: the model refused the inputs\n", device);
    else
        text_printf(verdicts, "verified on %s: error %.2g against the evaluator%s\n", device, error,
                    flag_value(arguments, FLAG_WEIGHTS) ? ", quantising the weights included"
                    : flag_value(arguments, FLAG_FP16)  ? ", narrowing to float16 included"
                                                        : "");
}

void command_compile(Job *job, Arguments *arguments) {
    const char *source = arguments->operands.items[0], *path = flag_value(arguments, FLAG_ARTIFACT);
    if (!path) MISUSE(job, arguments, "-o FILE is missing");
    if (is_same_file(source, path)) MISUSE(job, arguments, "-o names the model itself");
    struct stat file;
    if (stat(path, &file) == 0 && !S_ISREG(file.st_mode))
        job_fail(job, SPRAT_IO, "cannot write %s: it is not a regular file", path);

    make_options(job, arguments, NULL); /* a bad flag is reported before anything is downloaded */
    const sprat_options *describing = make_options(job, arguments, "none");
    Compilation compilation = {.onnx_path = locate_model(job, source), .verdicts = {.job = job}};
    if (flag_value(arguments, FLAG_INPUT) || flag_value(arguments, FLAG_INPUT_DIR)) {
        compilation.declared.model = open_model(job, source, describing);
        compilation.samples = inputs_from_flags(job, arguments, &compilation.declared);
    }
    const sprat_options *options = options_with_samples(job, arguments, NULL, &compilation);
    Draft *artifact = compilation.artifact = draft_open(job, path);
    draft_close(job, artifact);
    double start = now_microseconds();
    sprat_error err;
    if (sprat_compile(compilation.onnx_path, artifact->temporary, options, &err)) {
        char *draft_name = strstr(err.message, artifact->temporary); /* the user knows it by `path` */
        const char *rest = draft_name ? draft_name + strlen(artifact->temporary) : NULL;
        if (rest) memmove(draft_name + strlen(artifact->path), rest, strlen(rest) + 1);
        reject_model(job, source, &err);
    }
    double elapsed = now_microseconds() - start;
    bool verifies = !flag_value(arguments, FLAG_NO_VERIFY);
    for (int i = 0; verifies && i < arguments->settings.count; i++)
        if (arguments->settings.items[i].flag == FLAG_DEVICE)
            verify(job, arguments, arguments->settings.items[i].value, &compilation);
    if (verifies && !flag_value(arguments, FLAG_DEVICE)) verify(job, arguments, NULL, &compilation);

    const sprat_model *model = open_model(job, artifact->temporary, describing);
    double size = stat(artifact->temporary, &file) == 0 ? (double)file.st_size : 0;
    draft_publish(job, artifact);
    for (int i = 0; sprat_model_plan(model, i); i++) print_plan(sprat_model_plan(model, i));
    printf("%swrote %s: %s, compiled in %s\n", text_string(&compilation.verdicts), path, bytes_text(size).text,
           time_text(elapsed).text);
}
