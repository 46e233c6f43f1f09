/* A model as its file has it. Tensor data is still encoded, and still in the file. */
#pragma once

#include "onnx/import.h"
#include "onnx/wire.h"
#include <string.h>

/* Decoding and importing recurse into subgraphs and functions, so the stack bounds what max_nesting may allow. */
enum { DEEPEST_NESTING = 256 };

typedef LIST(const char *) Names;
typedef LIST(int64_t) Ints;
typedef LIST(double) Floats;

typedef struct OnnxTensor OnnxTensor;
struct OnnxTensor {
    const char *name;
    int64_t type;
    Ints dims;
    Wire raw;     /* raw or external data; `at` is NULL if there is neither */
    Wire message; /* holds the typed data */
    bool external;

    /* A sparse tensor has only these, its name and its dims. */
    const OnnxTensor *sparse_values, *sparse_indices;
};

typedef struct OnnxGraph OnnxGraph;

/* The fields that the file does not set are zero. */
typedef struct {
    const char *name;
    const char *reference; /* inside a function: the attribute of its caller that stands here */
    int64_t type;          /* as ONNX numbers them; 0 in old files */
    int64_t i;
    double f;
    const char *string;
    const OnnxTensor *tensor;
    const OnnxGraph *graph;
    Ints ints;
    Floats floats;
    Names strings;
} OnnxAttribute;
typedef LIST(OnnxAttribute) OnnxAttributes;

typedef struct {
    const char *name;   /* made up from its type and position if the file gives none */
    const char *type;   /* "Conv", or "com.microsoft.FusedConv" outside the default domain */
    const char *domain; /* "" for the default one */
    const char *overload;
    Names inputs, outputs; /* "" where one is left out */
    Names reads;           /* its inputs, and what its subgraphs read from outside themselves */
    OnnxAttributes attributes;
} OnnxNode;

struct OnnxGraph {
    LIST(OnnxNode) nodes; /* each after those whose outputs it reads */
    LIST(OnnxPort) inputs, outputs;
    Table initializers; /* name to OnnxTensor */
    Names captures;     /* read, but defined outside */
};

typedef struct {
    OnnxGraph body;
    OnnxAttributes defaults;
    int opset; /* of the default domain; 0 if it names none */
} OnnxFunction;

struct OnnxModel {
    OnnxSummary summary;
    OnnxGraph graph;
    Table functions; /* "type:overload" to OnnxFunction */
};

static inline bool same_name(const char *a, const char *b) { return strcmp(a, b) == 0; }
static inline const void *name_get(const Table *table, const char *name) {
    return table_get(table, name, strlen(name));
}
static inline const void **name_slot(Job *job, Table *table, const char *name) {
    return table_slot(job, table, name, strlen(name));
}

/* The model's own function that a node calls, or NULL. */
const OnnxFunction *onnx_function_of(Job *job, const OnnxModel *model, const OnnxNode *node);

/* Sorts a graph's nodes, and fills in its captures and each node's reads. */
void onnx_order(Job *job, OnnxGraph *graph);

/* The folders that external data may be in: where the model is named, and where each link from there leads. */
typedef struct {
    LIST(const char *) paths; /* with no links in them */
    FileHold hold;
} OnnxFolders;

/* Parses a ModelProto. */
const OnnxModel *onnx_decode(Job *job, OnnxBytes bytes, OnnxFolders folders);

/* All that a model has, at any depth, with repeats. */
typedef struct {
    LIST(const OnnxTensor *) tensors;
    Names operators, external_files;
} OnnxSurvey;

/* Parse a ModelProto and a TensorProto without opening external data, so such tensors have no elements. */
const OnnxModel *onnx_survey(Job *job, OnnxBytes bytes, OnnxSurvey *survey);
const OnnxTensor *onnx_decode_tensor(Job *job, Wire message);

/* Maps a file of external data for the life of the job. */
OnnxBytes onnx_map_external(Job *job, OnnxFolders folders, const char *location);

/* The type with this ONNX number. Fails if sprat has none. */
sprat_dtype onnx_type(Job *job, int64_t number);

/* Fails if a size is negative, or the shape is past a limit. */
Shape shape_from(Graph *g, Ints sizes);

/* A constant node with the tensor's elements. */
const Node *onnx_tensor_node(Graph *g, const OnnxTensor *tensor, sprat_dtype *type);
