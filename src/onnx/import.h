/* The ONNX front end: read a model once, then import it as a Function for each set of shapes. */
#pragma once

#include "base/file.h"
#include "graph/function.h"

typedef struct OnnxModel OnnxModel;

/* ---- Reading. The model lives as long as `job` and never changes, so any job or thread may import it. ---- */

/* Reads the file and any external data in its folder. Weights stay where the files are held. */
const OnnxModel *onnx_open(Job *job, const char *path, FileHold hold);

/* `bytes` must outlive the job. External data is looked for in `folder`, and refused if that is NULL. */
const OnnxModel *onnx_parse(Job *job, const void *bytes, size_t size, const char *folder);

/* An input or output as the file declares it. A Function's ports are tensors: a sequence becomes "name.0", "name.1" and
 * so on, and an empty optional becomes none. Such an input has just the tensors that the options name. */
typedef struct {
    const char *name;
    sprat_dtype type;                /* 0 if the file does not say, or if sprat has no such type */
    Shape shape;                     /* rank -1 if the file does not say; a size of -1 is not fixed */
    const char *dim_names[MAX_RANK]; /* of the sizes that are not fixed; NULL if unnamed */
    bool is_sequence, is_optional;
    const char *unusable; /* "a map" and so on, for a port that importing refuses; else NULL */
} OnnxPort;

typedef struct OnnxBytes {
    const void *data;
    size_t size;
} OnnxBytes;

typedef struct {
    LIST(OnnxPort) inputs, outputs; /* initializers that are listed as inputs are left out */
    LIST(FunctionMetadata) metadata;
    const char *producer;
    int opset, node_count;
    LIST(OnnxBytes) files; /* the model's bytes, then each file of external data: what a cache key must cover */
} OnnxSummary;

const OnnxSummary *onnx_summary(const OnnxModel *model);

/* 0 if the main graph has no such initializer, or if sprat has no such type. */
sprat_dtype onnx_initializer_type(const OnnxModel *model, const char *name);

/* The float initializers that training would change, as constants of `g`, in the order that nodes first read them.
 * Scalars, running statistics and the settings of operators are not among them. */
typedef LIST(FunctionPort) OnnxWeights;
OnnxWeights onnx_weights(Graph *g, const OnnxModel *model);

/* ---- Importing ---- */

typedef enum {
    ONNX_SHAPE_ONLY, /* `data` is not read */
    ONNX_OFFERED,    /* `data` is used only if a shape or control flow needs it, and is then FunctionPort.pinned */
    ONNX_CONSTANT,   /* `data` replaces the input, which is then no port. It may also replace an initializer. */
    ONNX_ARGUMENT    /* `node`, of OnnxOptions.graph, does */
} OnnxUse;

/* What the caller knows about one input. `data` has the input's own type, and must outlive the graph. */
typedef struct {
    const char *name;
    Shape shape;
    OnnxUse use;
    const void *data;

    /* An axis whose symbol is not 0 takes any size from `least` to that in `shape`. Axes with one symbol, in any of the
     * inputs, have one range and one size. ONNX_BY_NAME stands for the symbol of the name that the model gives the
     * axis, or for one of its own if there is no such name. */
    int symbols[MAX_RANK];
    int64_t least[MAX_RANK];
    const Node *node;
} OnnxInput;
enum { ONNX_BY_NAME = -1 };

typedef struct {
    const char *name;
    int64_t size, least; /* it varies if these differ */
} OnnxDim;

typedef struct {
    const char *output, *input;
} OnnxState;

/* Zero means the default. */
typedef struct {
    GraphLimits graph;
    int64_t loop_trips; /* of one Loop, Scan or recurrent layer */
    int64_t nesting;    /* of subgraphs and functions */
    int64_t rank;       /* of the model's own tensors */
} OnnxLimits;

/* Zero is a valid start. A name that the model does not have is an error. */
typedef struct {
    LIST(OnnxInput) inputs;
    LIST(OnnxDim) dims;
    const Shape *largest;             /* or NULL; cuts the ranges short, for each input of the function */
    LIST(const char *) extra_outputs; /* inner tensors, added after the model's own outputs */
    LIST(OnnxState) states;

    /* After those, adds every tensor that a node of the main graph computes from the inputs, in the nodes' order.
     * Each is named "node 'x' (Conv) output 'y'". */
    bool trace;

    bool narrow_to_float16; /* float32 convolutions and matrix products, with their weights, become float16 */
    int64_t room;           /* the most that a size can be if nothing else bounds it; 0 to fail with SPRAT_UNPINNED */
    OnnxLimits limits;
    Graph *graph; /* to import into, or NULL for a new one */

    void (*warn)(const void *context, const char *message); /* may be NULL */
    const void *warn_context;
} OnnxOptions;

/* Makes a function in `job`, which must not outlive the model. `options` may be NULL. Fails with SPRAT_UNPINNED when
 * a size or value is needed and was not given, and with one SPRAT_UNSUPPORTED that lists every unknown operator. */
Function *onnx_import(Job *job, const OnnxModel *model, const OnnxOptions *options);
