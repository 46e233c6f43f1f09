#include "arrays/read.h"
#include "arrays/write.h"
#include "commands/commands.h"
#include "inputs.h"
#include "support/console.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { SHOWN_ELEMENTS = 8 };

static void print_summary(Pool *pool, const Array *array) {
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
    printf("  %s", tensor_text(pool, tensor));
    if (count > nans) printf("  min %.6g  max %.6g  mean %.6g", least, most, sum / (double)(count - nans));
    if (nans) printf("  %" PRId64 " NaN", nans);
    fputs("\n  [", stdout);
    for (int64_t i = 0; i < count && i < SHOWN_ELEMENTS; i++)
        printf("%s%s", i ? ", " : "", element_text(pool, tensor, i));
    puts(count > SHOWN_ELEMENTS ? ", ...]" : "]");
}

/* Drafts get their names only when all of them are written. */
typedef struct {
    Pool *pool;
    const char *folder;
    bool as_pb;
    Draft **drafts;
    int count;
} Writer;

/* `container` is NULL for one plain tensor. */
static bool write_file(Writer *writer, const char *stem, const sprat_declared *container, Arrays arrays,
                       sprat_error *err) {
    Draft *draft = writer->drafts[writer->count++] = pool_draft(writer->pool);
    const char *path = pool_format(writer->pool, "%s/%s.%s", writer->folder, stem, writer->as_pb ? "pb" : "npy");
    if (!draft_open(draft, path, err)) return false;
    if (container)
        container_write(draft->stream, container->port->name, container->container, arrays);
    else
        (writer->as_pb ? pb_write : npy_write)(draft->stream, arrays.items);
    return draft_close(draft, err);
}

/* Writes the graph's output of this number, and takes its tensors off the front of `rest`. */
static bool write_output(Writer *writer, int number, const sprat_declared *declared, Arrays *rest, sprat_error *err) {
    Pool *pool = writer->pool;
    const char *stem = pool_format(pool, "output_%d", number);
    bool is_sequence = declared && declared->container & SPRAT_SEQUENCE;
    Arrays own = {rest->items, declared ? 0 : 1};
    while (declared && own.count < rest->count && (is_sequence || own.count == 0) &&
           strcmp(own.items[own.count].name, element_name(pool, declared, own.count)) == 0)
        own.count++;
    *rest = (Arrays){rest->items + own.count, rest->count - own.count};
    if (writer->as_pb) return write_file(writer, stem, declared, own, err);
    for (int i = 0; i < own.count; i++) {
        const char *name = is_sequence ? pool_format(pool, "%s.%d", stem, i) : stem;
        if (!write_file(writer, name, NULL, (Arrays){own.items + i, 1}, err)) return false;
    }
    return true;
}

static bool write_outputs(Writer *writer, const sprat_declared *const *declarations, Arrays outputs, sprat_error *err) {
    if (!make_parents(pool_format(writer->pool, "%s/", writer->folder), err)) return false;
    int count = 0;
    while (declarations && declarations[count]) count++;
    writer->drafts = POOL_NEW(writer->pool, Draft *, count + outputs.count);
    for (int i = 0; i < count || outputs.count > 0; i++) {
        const sprat_declared *declared = i < count ? declarations[i] : NULL;
        if (declared && !declared->container && outputs.count > 0) declared = NULL;
        if (!write_output(writer, i, declared, &outputs, err)) return false;
    }
    for (int i = 0; i < writer->count; i++)
        if (!draft_publish(writer->drafts[i], err)) return false;
    return true;
}

bool command_run(Pool *pool, Arguments *arguments, sprat_error *err) {
    sprat_options *options;
    Runner runner;
    if (!make_options(pool, arguments, NULL, &options, err) ||
        !open_runner(pool, arguments->operands[0], flag_value(arguments, FLAG_INPUT_DIR), options, &runner, err) ||
        !inputs_give_from_flags(pool, arguments, &runner, false, err))
        return false;
    for (int steps = (int)flag_number(arguments, FLAG_STEPS, 1); steps > 0; steps--)
        if (sprat_session_run(runner.session, err)) return false;
    progress_clear();

    Arrays outputs = {0};
    for (int i = 0; i < sprat_model_output_count(runner.model); i++) {
        Array output = {.name = sprat_model_output(runner.model, i)->name};
        if (sprat_session_output(runner.session, i, &output.tensor, err)) return false;
        arrays_push(pool, &outputs, output);
    }
    const char *folder = flag_value(arguments, FLAG_OUTPUT_DIR), *format = flag_value(arguments, FLAG_FORMAT);
    Writer writer = {.pool = pool, .folder = folder, .as_pb = format && strcmp(format, "pb") == 0};
    if (folder) return write_outputs(&writer, runner.outputs, outputs, err);
    for (int i = 0; i < outputs.count; i++) print_summary(pool, &outputs.items[i]);
    return true;
}
