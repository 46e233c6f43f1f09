/* Tells the kinds of tensor file apart, and reads those that the front ends know already. */
#include "base/file_kind.h"
#include "files/npy.h"
#include "graph/evaluate.h"
#include "onnx/model.h"
#include "runtime/tensor.h"
#include "tensor/safetensors.h"

typedef struct {
    Graph *graph;
    Bytes file;
    int container;
    TensorVisitor visitor;
} Reading;

static void visit_node(const Reading *r, const char *name, sprat_dtype type, const Node *node) {
    sprat_tensor tensor = tensor_of(type, node->shape, node->count ? node_values(r->graph, node) : "");
    r->visitor.visit(r->visitor.context, name, &tensor, NULL);
}

static void read_safetensors(const Reading *r) {
    sprat_dict *dict = dict_create(r->graph, "the file");
    safetensors_read(dict, r->file.data, r->file.size);
    for (int i = 0; i < dict->entries.count; i++) {
        const DictEntry *entry = dict->entries.items[i];
        if (entry->value)
            visit_node(r, entry->name, dtype_info[entry->value->node->dtype].public_type, entry->value->node);
        else
            r->visitor.visit(r->visitor.context, entry->name, NULL, entry->unusable);
    }
}

/* A SequenceProto is a list of tensors. An OptionalProto is a tensor, a sequence or nothing. */
static void read_message(const Reading *r, Wire message, int container) {
    enum { TENSORS = 3, SEQUENCE = 5 };
    Job *job = r->graph->job;
    for (Field f; container && wire_field(job, &message, &f);) {
        bool holds_sequence = container == (SPRAT_SEQUENCE | SPRAT_OPTIONAL);
        if (f.number == (holds_sequence ? SEQUENCE : TENSORS))
            read_message(r, wire_bytes(job, &f), holds_sequence ? SPRAT_SEQUENCE : 0);
    }
    if (container) return;
    const OnnxTensor *tensor = onnx_decode_tensor(job, message);
    if (tensor->external) job_fail(job, SPRAT_UNSUPPORTED, "the elements are in another file");
    if (!tensor->type) job_fail(job, SPRAT_DAMAGED, "it names no type");
    sprat_dtype type;
    const Node *node = onnx_tensor_node(r->graph, tensor, &type);
    visit_node(r, tensor->name, type, node);
}

static void read_onnx(void *context) {
    const Reading *r = context;
    read_message(r, (Wire){r->file.data, (const uint8_t *)r->file.data + r->file.size}, r->container);
}

static bool has_at(Bytes file, size_t offset, const char *bytes, size_t size) {
    return file.size >= offset + size && !memcmp((const char *)file.data + offset, bytes, size);
}

/* Only once it has failed as a .pb file, which can start with anything. */
static _Noreturn void refuse_other_kind(Job *job, Bytes file, const sprat_error *as_onnx) {
    const char *kind = file_other_kind(file.data, file.size);
    if (as_onnx->status != SPRAT_DAMAGED) job_raise(job, as_onnx);
    if (!kind)
        job_fail(job, SPRAT_DAMAGED, "the file is cut off, or is no NumPy, safetensors or ONNX tensor file (%s)",
                 as_onnx->message);
    const char *advice = strstr(kind, ", not "); /* for someone who wanted a model */
    if (!advice) advice = strstr(kind, "; export");
    job_fail(job, SPRAT_DAMAGED, "the file is %.*s%s", advice ? (int)(advice - kind) : (int)strlen(kind), kind,
             advice ? ", not a tensor file" : "");
}

static void read_file(void *context) {
    Reading *r = context;
    Job *job = r->graph->job;
    sprat_error err;
    if (has_at(r->file, 0, "\x93", 1))
        npy_read(job, r->file, r->visitor);
    else if (has_at(r->file, 4, "\0\0\0\0{", 5))
        read_safetensors(r);
    else if (job_try(job, read_onnx, r, &err))
        refuse_other_kind(job, r->file, &err);
}

sprat_status sprat_read_tensors(const void *data, size_t size, int container, sprat_tensor_function *visit,
                                void *context, sprat_error *err) {
    if (!visit || (!data && size)) return error_set(err, SPRAT_INVALID, "the data or the function is NULL");
    sprat_graph *graph = sprat_graph_create();
    if (!graph) return out_of_memory(err);
    Reading r = {graph_in(graph), {size ? data : "", size}, container, {visit, context}};
    sprat_status status = job_try(r.graph->job, read_file, &r, err);
    sprat_graph_free(graph);
    return status;
}
