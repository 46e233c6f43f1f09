/* Parses a ModelProto. The numbers in the switches are the field numbers of onnx.proto. */
#include "base/file_kind.h"
#include "onnx/model.h"

#include <stdlib.h>

typedef struct {
    Job *job;
    OnnxModel *model;
    OnnxFolders folders;
    Table external; /* location to OnnxBytes */
    int depth;
    OnnxSurvey *survey; /* or NULL */
} Decoder;

#define EACH_FIELD(d, message, field) for (Field field; wire_field((d)->job, &(message), &field);)

static Wire inside(Decoder *d, const Field *field) { return wire_bytes(d->job, field); }
static const char *string(Decoder *d, const Field *field) { return wire_string(d->job, field); }

static void add_ints(Decoder *d, Ints *ints, Wire bytes) {
    while (bytes.at < bytes.end) PUSH(d->job, *ints, (int64_t)wire_number(d->job, &bytes, WIRE_VARINT));
}

static void add_floats(Decoder *d, Floats *floats, Wire bytes) {
    while (bytes.at < bytes.end) PUSH(d->job, *floats, wire_float(wire_number(d->job, &bytes, WIRE_FIXED32)));
}

static FunctionMetadata decode_pair(Decoder *d, Wire message) {
    FunctionMetadata pair = {"", ""};
    EACH_FIELD(d, message, f) {
        if (f.number == 1) pair.key = string(d, &f);
        if (f.number == 2) pair.value = string(d, &f);
    }
    return pair;
}

static uint64_t byte_count(Decoder *d, const OnnxTensor *tensor, const char *text) {
    char *end;
    uint64_t count = strtoull(text, &end, 10);
    if (*end || text[0] < '0' || text[0] > '9')
        job_fail(d->job, SPRAT_DAMAGED, "tensor '%s' has '%s' as an offset or length", tensor->name, text);
    return count;
}

static Wire find_external(Decoder *d, const OnnxTensor *tensor) {
    const char *location = "";
    uint64_t offset = 0, length = 0;
    Wire message = tensor->message;
    EACH_FIELD(d, message, f) {
        if (f.number != 13) continue;
        FunctionMetadata pair = decode_pair(d, inside(d, &f));
        if (same_name(pair.key, "location")) location = pair.value;
        if (same_name(pair.key, "offset")) offset = byte_count(d, tensor, pair.value);
        if (same_name(pair.key, "length")) length = byte_count(d, tensor, pair.value);
    }
    if (d->survey) {
        PUSH(d->job, d->survey->external_files, location);
        return (Wire){0};
    }
    const void **slot = name_slot(d->job, &d->external, location);
    if (!*slot) {
        OnnxBytes mapped = onnx_map_external(d->job, d->folders, location);
        PUSH(d->job, d->model->summary.files, mapped);
        *slot = job_copy(d->job, &mapped, sizeof mapped);
    }
    const OnnxBytes *file = *slot;
    bool is_cut_off = offset > file->size || length > file->size - offset;
    if (is_cut_off && file_is_gzip(file->data, file->size)) /* whole weights may start with any bytes */
        job_fail(d->job, SPRAT_DAMAGED, "external data '%s' is %s", location, GZIPPED);
    if (is_cut_off)
        job_fail(d->job, SPRAT_DAMAGED, "external data '%s' is cut off: tensor '%s' lies past its %zu bytes", location,
                 tensor->name, file->size);
    const uint8_t *start = file->data;
    return (Wire){start + offset, start + (length ? offset + length : file->size)};
}

static const OnnxTensor *decode_tensor(Decoder *d, Wire message) {
    OnnxTensor *tensor = NEW(d->job, OnnxTensor, 1);
    *tensor = (OnnxTensor){.name = "", .message = message};
    EACH_FIELD(d, message, f) {
        switch (f.number) {
        case 1: add_ints(d, &tensor->dims, f.bytes); break;
        case 2: tensor->type = (int64_t)f.value; break;
        case 8: tensor->name = string(d, &f); break;
        case 9: tensor->raw = inside(d, &f); break;
        case 14: tensor->external = f.value == 1; break;
        default: break;
        }
    }
    if (tensor->external) tensor->raw = find_external(d, tensor);
    if (d->survey) PUSH(d->job, d->survey->tensors, tensor);
    return tensor;
}

const OnnxTensor *onnx_decode_tensor(Job *job, Wire message) {
    return decode_tensor(&(Decoder){.job = job, .survey = NEW(job, OnnxSurvey, 1)}, message);
}

static const OnnxTensor *decode_sparse_tensor(Decoder *d, Wire message) {
    OnnxTensor *tensor = NEW(d->job, OnnxTensor, 1);
    EACH_FIELD(d, message, f) {
        if (f.number == 1) tensor->sparse_values = decode_tensor(d, inside(d, &f));
        if (f.number == 2) tensor->sparse_indices = decode_tensor(d, inside(d, &f));
        if (f.number == 3) add_ints(d, &tensor->dims, f.bytes);
    }
    if (!tensor->sparse_values || !tensor->sparse_indices)
        job_fail(d->job, SPRAT_DAMAGED, "a sparse tensor lacks its values or its indices");
    tensor->name = tensor->sparse_values->name;
    return tensor;
}

static void decode_shape(Decoder *d, Wire message, OnnxPort *port) {
    port->shape.rank = 0;
    EACH_FIELD(d, message, dim) {
        if (dim.number != 1) continue;
        if (port->shape.rank == MAX_RANK)
            job_fail(d->job, SPRAT_LIMIT, "'%s' is past the limit of %d axes", port->name, MAX_RANK);
        int axis = port->shape.rank++;
        port->shape.dims[axis] = -1;
        Wire fields = inside(d, &dim);
        EACH_FIELD(d, fields, f) {
            if (f.number == 1) port->shape.dims[axis] = max64((int64_t)f.value, -1);
            if (f.number == 2 && wire_size(f.bytes)) port->dim_names[axis] = string(d, &f);
        }
    }
}

static void decode_tensor_type(Decoder *d, Wire message, OnnxPort *port) {
    enum { STRING = 8 };
    EACH_FIELD(d, message, f) {
        if (f.number == 2) decode_shape(d, inside(d, &f), port);
        if (f.number != 1 || f.value == 0) continue;
        if (f.value < 256 && sprat_dtype_name((sprat_dtype)f.value))
            port->type = (sprat_dtype)f.value;
        else
            port->unusable = f.value == STRING ? "a tensor of strings" : "a tensor of a complex or unknown type";
    }
}

/* The deepest that we take is an optional sequence of tensors. */
static void decode_type(Decoder *d, Wire message, OnnxPort *port) {
    EACH_FIELD(d, message, f) {
        if (f.number == 1) decode_tensor_type(d, inside(d, &f), port);
        if (f.number == 5) port->unusable = port->is_sequence ? "a sequence of maps" : "a map";
        if (f.number == 8) port->unusable = "a sparse tensor";
        if (f.number != 4 && f.number != 9) continue;
        if (port->is_sequence || (f.number == 9 && port->is_optional)) {
            port->unusable = "a nested sequence or optional";
            return;
        }
        *(f.number == 4 ? &port->is_sequence : &port->is_optional) = true;
        Wire container = inside(d, &f);
        EACH_FIELD(d, container, element) {
            if (element.number == 1) decode_type(d, inside(d, &element), port);
        }
    }
}

static OnnxPort untyped_port(const char *name) { return (OnnxPort){.name = name, .shape.rank = -1}; }

static OnnxPort decode_port(Decoder *d, Wire message) {
    OnnxPort port = untyped_port("");
    EACH_FIELD(d, message, f) {
        if (f.number == 1) port.name = string(d, &f);
        if (f.number == 2) decode_type(d, inside(d, &f), &port);
    }
    return port;
}

static void decode_graph(Decoder *d, Wire message, OnnxGraph *graph);

static const OnnxGraph *decode_subgraph(Decoder *d, Wire message) {
    if (++d->depth > DEEPEST_NESTING)
        job_fail(d->job, SPRAT_LIMIT, "subgraphs are nested past the limit of %d", DEEPEST_NESTING);
    OnnxGraph *graph = NEW(d->job, OnnxGraph, 1);
    decode_graph(d, message, graph);
    d->depth--;
    return graph;
}

static OnnxAttribute decode_attribute(Decoder *d, Wire message) {
    OnnxAttribute a = {.name = "", .string = ""};
    EACH_FIELD(d, message, f) {
        switch (f.number) {
        case 1: a.name = string(d, &f); break;
        case 2: a.f = wire_float(f.value); break;
        case 3: a.i = (int64_t)f.value; break;
        case 4: a.string = string(d, &f); break;
        case 5: a.tensor = decode_tensor(d, inside(d, &f)); break;
        case 6: a.graph = decode_subgraph(d, inside(d, &f)); break;
        case 7: add_floats(d, &a.floats, f.bytes); break;
        case 8: add_ints(d, &a.ints, f.bytes); break;
        case 9: PUSH(d->job, a.strings, string(d, &f)); break;
        case 20: a.type = (int64_t)f.value; break;
        case 21: a.reference = wire_size(f.bytes) ? string(d, &f) : NULL; break;
        case 22: a.tensor = decode_sparse_tensor(d, inside(d, &f)); break;
        default: break;
        }
    }
    return a;
}

static const char *decode_domain(Decoder *d, const Field *field) {
    const char *domain = string(d, field);
    return same_name(domain, "ai.onnx") ? "" : domain;
}

static const char *qualified(Decoder *d, const char *domain, const char *type) {
    return *domain ? job_format(d->job, "%s.%s", domain, type) : type;
}

static void decode_node(Decoder *d, Wire message, OnnxGraph *graph) {
    OnnxNode node = {.name = "", .domain = "", .overload = ""};
    const char *type = "";
    EACH_FIELD(d, message, f) {
        switch (f.number) {
        case 1: PUSH(d->job, node.inputs, string(d, &f)); break;
        case 2: PUSH(d->job, node.outputs, string(d, &f)); break;
        case 3: node.name = string(d, &f); break;
        case 4: type = string(d, &f); break;
        case 5: PUSH(d->job, node.attributes, decode_attribute(d, inside(d, &f))); break;
        case 7: node.domain = decode_domain(d, &f); break;
        case 8: node.overload = string(d, &f); break;
        default: break;
        }
    }
    if (!*type) job_fail(d->job, SPRAT_DAMAGED, "node %d has no operator", graph->nodes.count);
    if (!*node.name) node.name = job_format(d->job, "%s_%d", type, graph->nodes.count);
    node.type = qualified(d, node.domain, type);
    if (d->survey) PUSH(d->job, d->survey->operators, node.type);
    PUSH(d->job, graph->nodes, node);
}

static void add_initializer(Decoder *d, OnnxGraph *graph, const OnnxTensor *tensor) {
    *name_slot(d->job, &graph->initializers, tensor->name) = tensor;
}

static void decode_graph(Decoder *d, Wire message, OnnxGraph *graph) {
    EACH_FIELD(d, message, f) {
        switch (f.number) {
        case 1: decode_node(d, inside(d, &f), graph); break;
        case 5: add_initializer(d, graph, decode_tensor(d, inside(d, &f))); break;
        case 11: PUSH(d->job, graph->inputs, decode_port(d, inside(d, &f))); break;
        case 12: PUSH(d->job, graph->outputs, decode_port(d, inside(d, &f))); break;
        case 15: add_initializer(d, graph, decode_sparse_tensor(d, inside(d, &f))); break;
        default: break;
        }
    }
    onnx_order(d->job, graph);
}

/* Only the default domain's version changes the meaning of anything that we import. */
static void decode_opset(Decoder *d, Wire message, int *opset) {
    const char *domain = "";
    uint64_t version = 0;
    EACH_FIELD(d, message, f) {
        if (f.number == 1) domain = decode_domain(d, &f);
        if (f.number == 2) version = f.value;
    }
    if (!*domain) *opset = (int)clamp64((int64_t)version, *opset, INT32_MAX);
}

static const char *function_key(Job *job, const char *type, const char *overload) {
    return *overload ? job_format(job, "%s:%s", type, overload) : type;
}

static void decode_function(Decoder *d, Wire message) {
    OnnxFunction *function = NEW(d->job, OnnxFunction, 1);
    const char *name = "", *domain = "", *overload = "";
    EACH_FIELD(d, message, f) {
        switch (f.number) {
        case 1: name = string(d, &f); break;
        case 4: PUSH(d->job, function->body.inputs, untyped_port(string(d, &f))); break;
        case 5: PUSH(d->job, function->body.outputs, untyped_port(string(d, &f))); break;
        case 7: decode_node(d, inside(d, &f), &function->body); break;
        case 9: decode_opset(d, inside(d, &f), &function->opset); break;
        case 10: domain = decode_domain(d, &f); break;
        case 11: PUSH(d->job, function->defaults, decode_attribute(d, inside(d, &f))); break;
        case 13: overload = string(d, &f); break;
        default: break;
        }
    }
    onnx_order(d->job, &function->body);
    *name_slot(d->job, &d->model->functions, function_key(d->job, qualified(d, domain, name), overload)) = function;
}

const OnnxFunction *onnx_function_of(Job *job, const OnnxModel *model, const OnnxNode *node) {
    return name_get(&model->functions, function_key(job, node->type, node->overload));
}

static void summarise(Job *job, OnnxModel *model) {
    const OnnxGraph *graph = &model->graph;
    for (int i = 0; i < graph->inputs.count; i++)
        if (!name_get(&graph->initializers, graph->inputs.items[i].name))
            PUSH(job, model->summary.inputs, graph->inputs.items[i]);
    for (int i = 0; i < graph->outputs.count; i++) PUSH(job, model->summary.outputs, graph->outputs.items[i]);
    model->summary.node_count = graph->nodes.count;
}

static const OnnxModel *decode_model(Decoder *d, OnnxBytes bytes) {
    Job *job = d->job;
    OnnxModel *model = d->model = NEW(job, OnnxModel, 1);
    model->summary.producer = "";
    PUSH(job, model->summary.files, bytes);
    Wire message = {bytes.data, (const uint8_t *)bytes.data + bytes.size}, graph = {0};
    bool has_opsets = false;
    EACH_FIELD(d, message, f) {
        switch (f.number) {
        case 2: model->summary.producer = f.type == WIRE_BYTES ? string(d, &f) : ""; break;
        case 7: graph = inside(d, &f); break;
        case 8: decode_opset(d, inside(d, &f), &model->summary.opset); break;
        case 14: PUSH(job, model->summary.metadata, decode_pair(d, inside(d, &f))); break;
        case 25: decode_function(d, inside(d, &f)); break;
        default: break;
        }
        has_opsets |= f.number == 8;
    }
    if (!graph.at) job_fail(job, SPRAT_DAMAGED, "the file has no graph: it is cut off, or not an ONNX model");
    if (!has_opsets) job_fail(job, SPRAT_DAMAGED, "the model names no opset: it is cut off, or older than ONNX 1.0");
    decode_graph(d, graph, &model->graph);
    summarise(job, model);
    return model;
}

const OnnxModel *onnx_decode(Job *job, OnnxBytes bytes, OnnxFolders folders) {
    return decode_model(&(Decoder){.job = job, .folders = folders}, bytes);
}

const OnnxModel *onnx_survey(Job *job, OnnxBytes bytes, OnnxSurvey *survey) {
    return decode_model(&(Decoder){.job = job, .survey = survey}, bytes);
}

const OnnxSummary *onnx_summary(const OnnxModel *model) { return &model->summary; }

sprat_dtype onnx_initializer_type(const OnnxModel *model, const char *name) {
    const OnnxTensor *tensor = name_get(&model->graph.initializers, name);
    int64_t type = !tensor ? 0 : tensor->sparse_values ? tensor->sparse_values->type : tensor->type;
    return type > 0 && type < 256 && sprat_dtype_name((sprat_dtype)type) ? (sprat_dtype)type : 0;
}
