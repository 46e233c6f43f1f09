/* Reads the bytes as an ONNX model, imports it, and evaluates it if it is small. */
#include "graph/evaluate.h"
#include "graph/size.h"
#include "onnx/import.h"

enum { MOST_ELEMENTS = 1 << 14 };

typedef struct {
    Job *job;
    const uint8_t *data;
    size_t size;
} Input;

/* Open sizes become 2, and values are small numbers that the file's length picks. */
static OnnxInput make_input(const Input *in, const OnnxPort *port) {
    OnnxUse use = in->size % 13 == 0 ? ONNX_CONSTANT : ONNX_OFFERED;
    OnnxInput input = {port->name, port->shape.rank < 0 ? SHAPE(2) : port->shape, use, NULL};
    for (int i = 0; i < input.shape.rank; i++) input.shape.dims[i] = input.shape.dims[i] < 0 ? 2 : input.shape.dims[i];
    int64_t count = shape_count(input.shape);
    if (count < 0 || count > MOST_ELEMENTS) job_fail(in->job, SPRAT_LIMIT, "too large to fuzz");
    DType t = dtype_holding(port->type);
    void *data = job_alloc(in->job, (size_t)count, (size_t)dtype_size(t));
    for (int64_t i = 0; i < count; i++)
        scalar_store(t, data, i, scalar_cast(DT_I64, t, (Scalar){.i = (i + (int64_t)in->size) % 5 - 1}));
    input.data = data;
    return input;
}

/* Any number past MOST_ELEMENTS stands for all of those. */
static int64_t most_elements(const Graph *g, const Node *node) {
    int64_t count = 1;
    for (int i = 0; i < node->shape.rank; i++)
        count = min64(count * clamp64(size_bounds(g, node->shape.dims[i]).high, 0, INT32_MAX), MOST_ELEMENTS + 1);
    return count;
}

static void evaluate(Job *job, const Function *function, const OnnxOptions *options) {
    int64_t elements = 0;
    const Graph *g = function->graph;
    for (int i = 0; i < g->nodes.count; i++) elements += most_elements(g, g->nodes.items[i]);
    if (elements > MOST_ELEMENTS) return;
    const void **inputs = NEW(job, const void *, function->inputs.count);
    for (int i = 0; i < options->inputs.count && options->inputs.count == function->inputs.count; i++)
        inputs[i] = options->inputs.items[i].data;
    for (int i = 0; i < function->outputs.count; i++) {
        const Node *node = function->outputs.items[i].node;
        void *result = job_alloc(job, (size_t)most_elements(g, node), (size_t)dtype_size(node->dtype));
        graph_evaluate(job, function->graph, &node, 1, inputs, &result);
    }
}

static void import_and_evaluate(void *context) {
    const Input *in = context;
    const OnnxModel *model = onnx_parse(in->job, in->data, in->size, DATA_FOLDER);
    const OnnxSummary *summary = onnx_summary(model);
    OnnxOptions options = {.trace = in->size % 7 == 0,
                           .room = 16,
                           .narrow_to_float16 = in->size % 11 == 0,
                           .limits = {.graph = {.nodes = 5000, .tensor_bytes = 1 << 17, .constant_bytes = 1 << 20},
                                      .loop_trips = 50,
                                      .nesting = 8}};
    for (int i = 0; i < summary->inputs.count; i++)
        PUSH(in->job, options.inputs, make_input(in, &summary->inputs.items[i]));
    evaluate(in->job, onnx_import(in->job, model, &options), &options);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Input in = {job_create(), data, size};
    if (in.job) job_try(in.job, import_and_evaluate, &in, NULL);
    job_destroy(in.job);
    return 0;
}
