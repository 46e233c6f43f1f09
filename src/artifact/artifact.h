/* The .sprat file, which docs/artifact-format.md specifies. */
#pragma once

#include "artifact/plan.h"
#include "base/job.h"
#include "base/shape.h"

typedef struct {
    const char *name;
    sprat_dtype type;
    Shape shape;            /* the largest, if it is sized at run time */
    bool sized_at_run_time; /* outputs only */
    const void *pinned;     /* inputs only: the value that it must have, or NULL */

    /* For each axis whose size follows from the inputs' shapes, one more than the number of its formula; else 0. Such
     * an axis of an input takes any size from `least` to that in `shape`. The elements are dense at their true size. */
    uint32_t formulas[MAX_RANK];
    int64_t least[MAX_RANK];
    const char *dim_names[MAX_RANK]; /* the model's, for axes that vary; or NULL */
} Port;

/* After each step, an output becomes an input of the next. It starts as `initial`, or as zeros if that is NULL. */
typedef struct {
    int output, input;
    const void *initial; /* of the input's least shape */

    /* Kernels update the input's buffer, and leave the output alone. That buffer has the input's largest shape, with
     * the true elements first along each axis. */
    bool in_place;
} State;

/* A stretch of the file with a checksum of its own, so that a loader reads only the plans that it runs. */
typedef struct {
    Bytes bytes;
    uint64_t checksum;
    bool checked;
} Blob;

/* A plan, with what its caller must know. All of an artifact's executables have the same port names, types and states.
 */
typedef struct {
    int variant, node_count;
    LIST(Port) inputs, outputs;
    LIST(State) states;
    const Plan *plan;
    LIST(Blob *) blobs; /* that the plan was read from */
} Executable;

/* An output of a stage. */
typedef struct {
    int stage, output;
} Link;

/* The part of a plan that one device runs at a stretch. Its first inputs are the model's. Those whose elements it does
 * not read have one more axis, of size 0, and so bring only their sizes. Its states are those that its device holds. */
typedef struct {
    int member; /* among the pipeline's devices */
    Executable executable;
    const Link *sources; /* for each input after the model's */
} PipelineStage;

/* A plan that has one has no launches. Its report, if any stage has one, tells of a lack of room. */
typedef struct PipelinePlan {
    const char *devices; /* that it was compiled for: "cuda:0+cuda:1" */
    int stage_count;
    const PipelineStage *stages;
    const Link *results; /* for each of the model's outputs */
} PipelinePlan;
enum { MOST_MEMBERS = 16 };
enum { PIPELINE_LACKS_ROOM, PIPELINE_ROOM_NEEDED, PIPELINE_ROOM, PIPELINE_REPORT_WORDS };

/* The plans that have a plan's code and weights: its stages', or itself. NULL past the last. */
static inline const Plan *plan_part(const Plan *plan, int index) {
    if (!plan->pipeline) return index ? NULL : plan;
    return index < plan->pipeline->stage_count ? plan->pipeline->stages[index].executable.plan : NULL;
}

typedef struct {
    const char *key, *value;
} Metadata;
typedef LIST(Metadata) MetadataList;

typedef struct {
    MetadataList metadata;
    LIST(Executable) executables;
} Artifact;

static inline size_t shape_bytes(Shape shape, sprat_dtype type) {
    return (size_t)shape_count(shape) * sprat_dtype_size(type);
}

/* At its largest. */
static inline size_t port_bytes(const Port *port) { return shape_bytes(port->shape, port->type); }

static inline bool port_has_formulas(const Port *port) {
    for (int axis = 0; axis < port->shape.rank; axis++)
        if (port->formulas[axis]) return true;
    return false;
}

static inline Shape port_least_shape(const Port *port) {
    Shape shape = port->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (port->formulas[axis]) shape.dims[axis] = port->least[axis];
    return shape;
}

/* Or else it keeps its input's, whose bytes are as many. */
static inline bool state_takes_outputs_shape(const Port *input, const Port *output) {
    return port_has_formulas(input) || port_has_formulas(output) || output->sized_at_run_time ||
           port_bytes(input) != port_bytes(output);
}

/* Whether the bytes begin as an artifact does. */
bool artifact_has_magic(Bytes file);

/* Validates everything but the checksums of code and weights. The result points into `file`, which must be aligned to
 * PLAN_ALIGNMENT. */
Artifact artifact_read(Job *job, Bytes file);

/* Validates those checksums for one executable, which also brings its pages into memory. */
void artifact_check(Job *job, const Executable *executable);

/* Whether two executables may stand in one artifact. */
bool executables_agree(const Executable *a, const Executable *b);

/* The file appears whole or not at all. */
void artifact_save(Job *job, const Artifact *artifact, const char *path);

/* The same bytes, in new pages that the caller gives to pages_free. */
Bytes artifact_encode(Job *job, const Artifact *artifact);
