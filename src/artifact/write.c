#include "artifact/format.h"
#include "base/file.h"
#include "base/pages.h"
#include "base/table.h"
#include <string.h>

/* A blob to be written. */
typedef struct {
    Bytes bytes;
    XXH128_hash_t hash;
} Source;

typedef struct {
    Job *job;
    LIST(char) bytes;
    LIST(Source) sources;
    Table numbers; /* of the sources, by their size and hash */
} Writer;

typedef void Sink(void *context, const void *data, size_t size);

static void pour_padded(Bytes bytes, Sink *sink, void *context) {
    static const char zeros[PLAN_ALIGNMENT];
    sink(context, bytes.data, bytes.size);
    sink(context, zeros, padded(bytes.size) - bytes.size);
}

static void hash_sink(void *state, const void *data, size_t size) { XXH3_128bits_update(state, data, size); }

static void put(Writer *w, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) PUSH(w->job, w->bytes, ((const char *)data)[i]);
}

static void put32(Writer *w, uint32_t value) { put(w, &value, sizeof value); }
static void put64(Writer *w, uint64_t value) { put(w, &value, sizeof value); }

static void put_string(Writer *w, const char *string) {
    size_t size = string ? strlen(string) + 1 : 1;
    put32(w, (uint32_t)size);
    put(w, string ? string : "", size);
}

/* A record starts with its size, so that later versions can add fields at its end. */
static int begin_record(Writer *w) {
    put32(w, 0);
    return w->bytes.count;
}

static void end_record(Writer *w, int start) {
    uint32_t size = (uint32_t)(w->bytes.count - start);
    memcpy(w->bytes.items + start - sizeof size, &size, sizeof size);
}

/* Writes a blob's number. Equal blobs, such as a weight that two variants have, are stored once. */
static void put_blob(Writer *w, Bytes bytes) {
    if (!bytes.data || !bytes.size) {
        put32(w, 0);
        return;
    }
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset(&state);
    pour_padded(bytes, hash_sink, &state);
    Source source = {bytes, XXH3_128bits_digest(&state)};
    const uint64_t key[] = {bytes.size, source.hash.low64, source.hash.high64};
    const void **number = table_slot(w->job, &w->numbers, key, sizeof key);
    if (!*number) {
        PUSH(w->job, w->sources, source);
        *number = job_copy(w->job, &w->sources.count, sizeof w->sources.count);
    }
    put32(w, (uint32_t) * (const int *)*number);
}

static void put_ports(Writer *w, const Port *ports, int count) {
    put32(w, (uint32_t)count);
    for (const Port *port = ports; port && port < ports + count; port++) {
        int record = begin_record(w);
        put_string(w, port->name);
        put32(w, port->type);
        put32(w, port->sized_at_run_time ? PORT_SIZED_AT_RUN_TIME : 0);
        put32(w, (uint32_t)port->shape.rank);
        put(w, port->shape.dims, (size_t)port->shape.rank * sizeof(int64_t));
        put_blob(w, (Bytes){port->pinned, port_bytes(port)});
        for (int axis = 0; axis < port->shape.rank; axis++) {
            put32(w, port->formulas[axis]);
            put64(w, (uint64_t)(port->formulas[axis] ? port->least[axis] : 0));
            put_string(w, port->dim_names[axis]);
        }
        end_record(w, record);
    }
}

static void put_argument(Writer *w, const Argument *argument) {
    int record = begin_record(w);
    put32(w, argument->space);
    put32(w, argument->port);
    put64(w, argument->offset);
    put64(w, argument->size);
    put32(w, argument->map.box_rows);
    if (argument->map.box_rows) {
        put(w, argument->map.sizes, sizeof argument->map.sizes);
        put(w, argument->map.strides, sizeof argument->map.strides);
    }
    put32(w, argument->image_width);
    put32(w, argument->image_height);
    if (argument->map.box_rows) put(w, &argument->map.windows, sizeof argument->map.windows);
    if (argument->map.layers.count) put(w, &argument->map.layers, sizeof argument->map.layers);
    end_record(w, record);
}

static void put_launch(Writer *w, const Launch *launch) {
    int record = begin_record(w);
    put_string(w, launch->symbol);
    put32(w, launch->module);
    put(w, launch->grid, sizeof launch->grid);
    put(w, launch->block, sizeof launch->block);
    put32(w, launch->local_bytes);
    put32(w, launch->starts_early ? LAUNCH_STARTS_EARLY : 0);
    put32(w, launch->argument_count);
    for (uint32_t i = 0; i < launch->argument_count; i++) put_argument(w, &launch->arguments[i]);
    put_string(w, launch->summary);
    put_string(w, launch->origins);
    put64(w, launch->flops);
    put64(w, launch->bytes);
    put32(w, launch->image_reads);
    put32(w, launch->persistent_cluster);
    end_record(w, record);
}

static void put_weights(Writer *w, const Plan *plan) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < plan->weight_piece_count; i++) count += plan->weight_pieces[i].bytes.size > 0;
    put64(w, plan->weight_bytes);
    put32(w, count);
    for (uint32_t i = 0; i < plan->weight_piece_count; i++) {
        if (!plan->weight_pieces[i].bytes.size) continue;
        int record = begin_record(w);
        put64(w, plan->weight_pieces[i].offset);
        put_blob(w, plan->weight_pieces[i].bytes);
        end_record(w, record);
    }
}

static void put_steering(Writer *w, const Steering *steering) {
    int whole = begin_record(w);
    put32(w, steering->report_words);
    put32(w, steering->formula_count);
    for (uint32_t i = 0; i < steering->formula_count; i++) {
        put32(w, steering->formulas[i].kind);
        put(w, steering->formulas[i].operands, sizeof steering->formulas[i].operands);
    }
    put32(w, steering->check_count);
    for (uint32_t i = 0; i < steering->check_count; i++) {
        const Check *check = &steering->checks[i];
        int record = begin_record(w);
        put(w, (uint32_t[]){check->kind, check->failed, check->first, check->second}, 4 * sizeof(uint32_t));
        put_string(w, check->message);
        end_record(w, record);
    }
    put32(w, steering->block_count);
    for (uint32_t i = 0; i < steering->block_count; i++) {
        const Block *block = &steering->blocks[i];
        int record = begin_record(w);
        put(w, (uint32_t[]){block->kind, block->operand, block->count}, 3 * sizeof(uint32_t));
        end_record(w, record);
    }
    end_record(w, whole);
}

static void put_plan(Writer *w, const Plan *plan) {
    put32(w, plan->device);
    put_string(w, plan->target);
    put_weights(w, plan);
    put64(w, plan->scratch_bytes);
    put_steering(w, &plan->steering);
    put32(w, plan->module_count);
    for (uint32_t i = 0; i < plan->module_count; i++) {
        int record = begin_record(w);
        put_blob(w, plan->modules[i].binary);
        put_blob(w, plan->modules[i].portable);
        end_record(w, record);
    }
    put32(w, plan->launch_count);
    for (uint32_t i = 0; i < plan->launch_count; i++) put_launch(w, &plan->launches[i]);
}

static void put_links(Writer *w, const Link *links, int count) {
    for (int i = 0; i < count; i++) {
        put32(w, (uint32_t)links[i].stage);
        put32(w, (uint32_t)links[i].output);
    }
}

static void put_executable(Writer *w, const Executable *executable);

static void put_pipeline(Writer *w, const Executable *whole) {
    const PipelinePlan *pipeline = whole->plan->pipeline;
    put_string(w, pipeline->devices);
    put32(w, (uint32_t)pipeline->stage_count);
    for (const PipelineStage *stage = pipeline->stages; stage < pipeline->stages + pipeline->stage_count; stage++) {
        int record = begin_record(w);
        put32(w, (uint32_t)stage->member);
        put_executable(w, &stage->executable);
        put_links(w, stage->sources, stage->executable.inputs.count - whole->inputs.count);
        end_record(w, record);
    }
    put_links(w, pipeline->results, whole->outputs.count);
}

static void put_executable(Writer *w, const Executable *executable) {
    int record = begin_record(w);
    put64(w, executable->plan->pipeline ? FEATURE_PIPELINE : 0);
    put32(w, (uint32_t)executable->variant);
    put32(w, (uint32_t)executable->node_count);
    put_ports(w, executable->inputs.items, executable->inputs.count);
    put_ports(w, executable->outputs.items, executable->outputs.count);
    put32(w, (uint32_t)executable->states.count);
    for (int i = 0; i < executable->states.count; i++) {
        const State *state = &executable->states.items[i];
        const Port *input = &executable->inputs.items[state->input];
        int inner = begin_record(w);
        put32(w, (uint32_t)state->output);
        put32(w, (uint32_t)state->input);
        put_blob(w, (Bytes){state->initial, shape_bytes(port_least_shape(input), input->type)});
        put32(w, state->in_place ? STATE_IN_PLACE : 0);
        end_record(w, inner);
    }
    put_plan(w, executable->plan);
    if (executable->plan->pipeline) put_pipeline(w, executable);
    end_record(w, record);
}

/* Leaves the header, the directory and its padding in w->bytes, and returns the size of the whole file. */
static uint64_t lay_out(Writer *w, const Artifact *artifact) {
    Header header = {.reader_version = ARTIFACT_VERSION, .writer_version = ARTIFACT_VERSION};
    memcpy(header.magic, ARTIFACT_MAGIC, sizeof header.magic);
    put(w, &header, sizeof header);
    int record = begin_record(w);
    put32(w, (uint32_t)artifact->metadata.count);
    for (int i = 0; i < artifact->metadata.count; i++) {
        put_string(w, artifact->metadata.items[i].key);
        put_string(w, artifact->metadata.items[i].value);
    }
    put32(w, (uint32_t)artifact->executables.count);
    for (int i = 0; i < artifact->executables.count; i++) put_executable(w, &artifact->executables.items[i]);
    end_record(w, record);

    put32(w, (uint32_t)w->sources.count);
    for (int i = 0; i < w->sources.count; i++) {
        put64(w, w->sources.items[i].bytes.size);
        put64(w, w->sources.items[i].hash.low64);
        header.file_size += padded(w->sources.items[i].bytes.size);
    }
    header.directory_size = (uint64_t)w->bytes.count - sizeof header;
    while (w->bytes.count % PLAN_ALIGNMENT) put(w, "", 1);
    header.file_size += (uint64_t)w->bytes.count;
    memcpy(w->bytes.items, &header, sizeof header);
    header.checksum = directory_checksum(w->bytes.items, &header);
    memcpy(w->bytes.items, &header, sizeof header);
    return header.file_size;
}

static void pour_file(const Writer *w, Sink *sink, void *context) {
    sink(context, w->bytes.items, (size_t)w->bytes.count);
    for (int i = 0; i < w->sources.count; i++) pour_padded(w->sources.items[i].bytes, sink, context);
}

typedef struct {
    NewFile file;
    sprat_error error;
} Saving;

static void file_sink(void *context, const void *data, size_t size) {
    Saving *saving = context;
    if (!saving->error.status) file_append(&saving->file, data, size, &saving->error);
}

void artifact_save(Job *job, const Artifact *artifact, const char *path) {
    Writer w = {.job = job};
    lay_out(&w, artifact);
    Saving saving = {0};
    if (file_begin(path, &saving.file, &saving.error)) job_raise(job, &saving.error);
    pour_file(&w, file_sink, &saving);
    if (!saving.error.status && !file_commit(&saving.file, true, &saving.error)) return;
    file_abandon(&saving.file);
    job_raise(job, &saving.error);
}

static void memory_sink(void *context, const void *data, size_t size) {
    char **cursor = context;
    *cursor = mempcpy(*cursor, data, size);
}

Bytes artifact_encode(Job *job, const Artifact *artifact) {
    Writer w = {.job = job};
    uint64_t size = lay_out(&w, artifact);
    char *file = pages_allocate(size), *cursor = file;
    if (!file) job_fail(job, SPRAT_NO_MEMORY, "out of memory: could not get %zu bytes", (size_t)size);
    pour_file(&w, memory_sink, &cursor);
    return (Bytes){file, size};
}
