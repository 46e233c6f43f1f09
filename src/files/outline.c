/* What an ONNX file says of itself. */
#include "base/file.h"
#include "onnx/model.h"
#include "sprat/files.h"

typedef struct {
    sprat_outline outline; /* first, so that it leads back here */
    Job *job;
} OwnedOutline;

typedef struct {
    Job *job;
    OnnxBytes bytes;
    OwnedOutline *result;
} Reading;

static const sprat_declared *declare(Job *job, const OnnxPort *from) {
    sprat_port port = {.name = from->name, .dtype = from->type, .rank = from->shape.rank, .state = -1};
    memcpy(port.dims, from->shape.dims, sizeof port.dims);
    memcpy(port.dim_names, from->dim_names, sizeof port.dim_names);
    sprat_declared declared = {job_copy(job, &port, sizeof port),
                               from->is_sequence * SPRAT_SEQUENCE | from->is_optional * SPRAT_OPTIONAL};
    return job_copy(job, &declared, sizeof declared);
}

static void list_ports(Job *job, const OnnxGraph *graph, sprat_outline *outline) {
    LIST(const sprat_declared *) inputs = {0}, defaulted = {0}, outputs = {0};
    for (int i = 0; i < graph->inputs.count; i++) {
        const OnnxPort *port = &graph->inputs.items[i];
        if (name_get(&graph->initializers, port->name))
            PUSH(job, defaulted, declare(job, port));
        else
            PUSH(job, inputs, declare(job, port));
    }
    for (int i = 0; i < graph->outputs.count; i++) PUSH(job, outputs, declare(job, &graph->outputs.items[i]));
    PUSH(job, inputs, NULL);
    PUSH(job, defaulted, NULL);
    PUSH(job, outputs, NULL);
    outline->inputs = inputs.items;
    outline->defaulted_inputs = defaulted.items;
    outline->outputs = outputs.items;
}

static const char *const *each_once(Job *job, Names names) {
    Table seen = {0};
    Names distinct = {0};
    for (int i = 0; i < names.count; i++) {
        const void **slot = name_slot(job, &seen, names.items[i]);
        if (!*slot) PUSH(job, distinct, names.items[i]);
        *slot = names.items[i];
    }
    PUSH(job, distinct, NULL);
    return distinct.items;
}

static void count_weights(const OnnxSurvey *survey, sprat_outline *outline) {
    for (int i = 0; i < survey->tensors.count; i++) {
        const OnnxTensor *tensor = survey->tensors.items[i];
        double count = 1;
        for (int axis = 0; axis < tensor->dims.count; axis++) count *= (double)tensor->dims.items[axis];
        outline->weights += count;
        if (tensor->type >= 0 && tensor->type < 64) outline->weight_types |= (uint64_t)1 << tensor->type;
    }
}

/* The words that mean nothing to the importer. The numbers are those of the fields in onnx.proto. */
static void read_words(Job *job, OnnxBytes bytes, sprat_outline *outline) {
    outline->domain = outline->description = outline->graph_name = outline->graph_description = "";
    Wire model = {bytes.data, (const uint8_t *)bytes.data + bytes.size}, graph = {0};
    for (Field f; wire_field(job, &model, &f);) {
        if (f.number == 4) outline->domain = wire_string(job, &f);
        if (f.number == 5) outline->version = (int64_t)f.value;
        if (f.number == 6) outline->description = wire_string(job, &f);
        if (f.number == 7) graph = f.bytes;
    }
    for (Field f; wire_field(job, &graph, &f);) {
        if (f.number == 2) outline->graph_name = wire_string(job, &f);
        if (f.number == 10) outline->graph_description = wire_string(job, &f);
    }
}

static void read_outline(void *context) {
    Reading *r = context;
    OnnxSurvey survey = {0};
    const OnnxModel *model = onnx_survey(r->job, r->bytes, &survey);
    sprat_outline outline = {.producer = model->summary.producer,
                             .operators = each_once(r->job, survey.operators),
                             .external_files = each_once(r->job, survey.external_files)};
    list_ports(r->job, &model->graph, &outline);
    count_weights(&survey, &outline);
    read_words(r->job, r->bytes, &outline);
    r->result = job_copy(r->job, &(OwnedOutline){outline, r->job}, sizeof(OwnedOutline));
}

sprat_status sprat_outline_read_memory(const void *data, size_t size, sprat_outline **outline, sprat_error *err) {
    if (!outline) return error_set(err, SPRAT_INVALID, "there is no place for the outline");
    *outline = NULL;
    if (!data && size) return error_set(err, SPRAT_INVALID, "the data is NULL");
    Reading r = {.job = job_create(), .bytes = {size ? data : "", size}};
    sprat_status status = r.job ? job_try(r.job, read_outline, &r, err) : out_of_memory(err);
    if (status == SPRAT_OK)
        *outline = &r.result->outline;
    else
        job_destroy(r.job);
    return status;
}

sprat_status sprat_outline_read(const char *path, sprat_outline **outline, sprat_error *err) {
    if (outline) *outline = NULL;
    if (!path) return error_set(err, SPRAT_INVALID, "the path is NULL");
    MappedFile file;
    TRY(file_map(path, &file, err));
    sprat_status status = sprat_outline_read_memory(file.data, file.size, outline, err);
    file_unmap(&file);
    return status;
}

void sprat_outline_free(sprat_outline *outline) {
    if (outline) job_destroy(((OwnedOutline *)outline)->job);
}
