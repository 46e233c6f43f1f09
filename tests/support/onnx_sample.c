/* The numbers are the field numbers of onnx.proto. No byte of the model is zero, so its messages are C strings. */
#include "support/onnx_sample.h"

#include "base/file.h"
#include "base/text.h"
#include <string.h>

static const char *number(Job *job, int field, int value) { return job_format(job, "%c%c", field << 3, value); }

static const char *joined(Job *job, int field, const char *const *parts) {
    Text text = {.job = job};
    while (*parts) text_append(&text, *parts++);
    if (!field) return text.data;
    int key = field << 3 | 2, size = (int)text.size;
    if (size < 128) return job_format(job, "%c%c%s", key, size, text.data);
    return job_format(job, "%c%c%c%s", key, size % 128 + 128, size / 128, text.data);
}

#define FIELD(field, ...) joined(job, field, (const char *[]){__VA_ARGS__, NULL})
#define JOIN(...) FIELD(0, __VA_ARGS__)
#define NODE(type, output, ...) FIELD(1, FIELD(4, type), FIELD(2, output), __VA_ARGS__)
#define READS(name) FIELD(1, name)
#define CAST_TO(type) FIELD(5, FIELD(1, "to"), number(job, 3, type))
#define SUBGRAPH(name, ...) FIELD(5, FIELD(1, name), FIELD(6, __VA_ARGS__))
#define INPUT(name) FIELD(11, FIELD(1, name))
#define OUTPUT(name) FIELD(12, FIELD(1, name))

static const char *sample_nodes(Job *job) {
    const char *yes = SUBGRAPH("then_branch", NODE("Neg", "negated", READS("sum")), OUTPUT("negated"));
    const char *no = SUBGRAPH("else_branch", OUTPUT("sum"));
    const char *body = SUBGRAPH("body", INPUT("trip"), INPUT("going"), INPUT("old"), NODE("Exp", "new", READS("old")),
                                OUTPUT("going"), OUTPUT("new"));
    return JOIN(NODE("Add", "sum", READS("x"), READS("weights")), NODE("NonZero", "found", READS("sum")),
                NODE("ReduceSum", "total", READS("found")), NODE("Cast", "any", READS("total"), CAST_TO(SPRAT_BOOL)),
                NODE("If", "chosen", READS("any"), yes, no),
                NODE("Loop", "y", READS("trips"), READS("any"), READS("chosen"), body));
}

static void save(Job *job, const char *path, const void *data, size_t size) {
    sprat_error err;
    if (file_write(path, data, size, &err)) job_raise(job, &err);
}

const char *save_onnx_sample(Job *job, const char *folder) {
    const float values[] = {1, 2, 3, 4};
    save(job, job_format(job, "%s/weights.bin", folder), values, sizeof values);
    const char *weights = FIELD(5, FIELD(8, "weights"), number(job, 1, COUNT(values)), number(job, 2, SPRAT_FLOAT32),
                                FIELD(13, FIELD(1, "location"), FIELD(2, "weights.bin")), number(job, 14, 1));
    const char *trips = FIELD(5, FIELD(8, "trips"), number(job, 2, SPRAT_INT64), number(job, 7, 2));
    const char *shape = FIELD(2, FIELD(1, number(job, 1, COUNT(values))));
    const char *x = FIELD(11, FIELD(1, "x"), FIELD(2, FIELD(1, number(job, 1, SPRAT_FLOAT32), shape)));
    const char *model = JOIN(FIELD(7, sample_nodes(job), weights, trips, x, OUTPUT("y")), FIELD(8, number(job, 2, 21)));
    const char *path = job_format(job, "%s/model.onnx", folder);
    save(job, path, model, strlen(model));
    return path;
}
