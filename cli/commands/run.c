#include "arrays/read.h"
#include "arrays/write.h"
#include "commands/commands.h"
#include "inputs.h"
#include "support/console.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { SHOWN_ELEMENTS = 8 };

static void print_summary(Job *job, const Array *array) {
    const sprat_tensor *tensor = &array->tensor;
    int64_t count = tensor_count(tensor), nans = 0;
    double least = INFINITY, most = -INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = tensor_element(tensor, i);
        least = fmin(least, value);
        most = fmax(most, value);
        nans += isnan(value) != 0;
        sum += isnan(value) ? 0 : value;
    }
    print_clean(stdout, array->name, 0);
    printf("  %s", tensor_text(job, tensor));
    if (count > nans) printf("  min %.6g  max %.6g  mean %.6g", least, most, sum / (double)(count - nans));
    if (nans) printf("  %" PRId64 " NaN", nans);
    fputs("\n  [", stdout);
    for (int64_t i = 0; i < count && i < SHOWN_ELEMENTS; i++)
        printf("%s%s", i ? ", " : "", element_text(job, tensor, i));
    puts(count > SHOWN_ELEMENTS ? ", ...]" : "]");
}

/* Drafts get their names only when all of them are written. */
typedef struct {
    Job *job;
    const char *folder;
    bool as_pb;
    LIST(Draft *) drafts;
} Writer;

/* `container` is NULL for one plain tensor. */
static void write_file(Writer *writer, const char *stem, const sprat_declared *container, Arrays arrays) {
    Job *job = writer->job;
    Draft *draft = draft_open(job, job_format(job, "%s/%s.%s", writer->folder, stem, writer->as_pb ? "pb" : "npy"));
    PUSH(job, writer->drafts, draft);
    if (container)
        container_write(draft->stream, container->port->name, container->container, arrays);
    else
        (writer->as_pb ? pb_write : npy_write)(draft->stream, arrays.items);
    draft_close(job, draft);
}

/* Writes the graph's output of this number, and takes its tensors off the front of `rest`. */
static void write_output(Writer *writer, int number, const sprat_declared *declared, Arrays *rest) {
    Job *job = writer->job;
    const char *stem = job_format(job, "output_%d", number);
    bool is_sequence = declared && declared->container & SPRAT_SEQUENCE;
    Arrays own = {rest->items, declared ? 0 : 1};
    while (declared && own.count < rest->count && (is_sequence || own.count == 0) &&
           strcmp(own.items[own.count].name, element_name(job, declared, own.count)) == 0)
        own.count++;
    *rest = (Arrays){rest->items + own.count, rest->count - own.count};
    if (writer->as_pb) write_file(writer, stem, declared, own);
    for (int i = 0; !writer->as_pb && i < own.count; i++)
        write_file(writer, is_sequence ? job_format(job, "%s.%d", stem, i) : stem, NULL, (Arrays){own.items + i, 1});
}

static void write_outputs(Writer *writer, const sprat_declared *const *declarations, Arrays outputs) {
    make_parents(writer->job, job_format(writer->job, "%s/", writer->folder));
    for (int i = 0; (declarations && *declarations) || outputs.count > 0; i++) {
        const sprat_declared *declared = declarations && *declarations ? *declarations++ : NULL;
        write_output(writer, i, declared && !declared->container && outputs.count > 0 ? NULL : declared, &outputs);
    }
    for (int i = 0; i < writer->drafts.count; i++) draft_publish(writer->job, writer->drafts.items[i]);
}

void command_run(Job *job, Arguments *arguments) {
    sprat_options *options = make_options(job, arguments, NULL);
    Runner runner = open_runner(job, arguments->operands.items[0], flag_value(arguments, FLAG_INPUT_DIR), options);
    inputs_give(job, &runner, inputs_from_flags(job, arguments, &runner));
    for (int steps = (int)flag_number(arguments, FLAG_STEPS, 1); steps > 0; steps--)
        MUST(job, sprat_session_run, runner.session);
    progress_clear();

    const char *folder = flag_value(arguments, FLAG_OUTPUT_DIR), *format = flag_value(arguments, FLAG_FORMAT);
    Arrays outputs = {0};
    for (int i = 0; i < sprat_model_output_count(runner.model); i++) {
        PUSH(job, outputs, {.name = sprat_model_output(runner.model, i)->name});
        MUST(job, sprat_session_output, runner.session, i, &outputs.items[i].tensor);
        if (!folder) print_summary(job, &outputs.items[i]);
    }
    if (folder) write_outputs(&(Writer){job, folder, format && strcmp(format, "pb") == 0}, runner.outputs, outputs);
}
