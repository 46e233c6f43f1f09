#include "artifact/format.h"
#include "base/file_kind.h"
#include "base/pages.h"
#include <inttypes.h>
#include <string.h>

/* A cursor over the directory, or over one record in it. */
typedef struct {
    Job *job;
    const char *at, *end;
    Blob *blobs;
    uint32_t blob_count;
    bool is_format_1;
} Reader;

/* No buffer is this large, and sums of a few such sizes cannot overflow. */
#define LARGEST_BUFFER ((uint64_t)1 << 48)

static void require(const Reader *r, bool condition, const char *fault) {
    if (!condition) job_fail(r->job, SPRAT_DAMAGED, "the artifact is damaged: %s", fault);
}

static const char *take(Reader *r, uint64_t size) {
    require(r, size <= (uint64_t)(r->end - r->at), "a record ends too soon");
    r->at += size;
    return r->at - size;
}

static void get(Reader *r, void *value, size_t size) { memcpy(value, take(r, size), size); }

static uint32_t get32(Reader *r) {
    uint32_t value;
    get(r, &value, sizeof value);
    return value;
}

static uint64_t get64(Reader *r) {
    uint64_t value;
    get(r, &value, sizeof value);
    return value;
}

static int get_below(Reader *r, int64_t limit, const char *fault) {
    uint32_t value = get32(r);
    require(r, value < limit && value <= INT32_MAX, fault);
    return (int)value;
}

/* Every item of a list takes at least eight bytes, which bounds what a count can make us allocate. */
static int get_count(Reader *r) { return get_below(r, (r->end - r->at) / 8 + 1, "a list is longer than its record"); }

static const char *get_string(Reader *r) {
    uint32_t size = get32(r);
    const char *string = take(r, size);
    require(r, size > 0 && !string[size - 1], "a string has no end");
    return string;
}

static Reader get_record(Reader *r) {
    uint32_t size = get32(r);
    Reader record = *r;
    record.end = take(r, size) + size;
    return record;
}

static void check_blob(Job *job, Blob *blob) {
    if (blob->checked) return;
    pages_touch(blob->bytes.data, blob->bytes.size);
    if (XXH3_128bits(blob->bytes.data, padded(blob->bytes.size)).low64 != blob->checksum)
        job_fail(job, SPRAT_DAMAGED, "the artifact is damaged: its code or data do not match their checksum");
    blob->checked = true;
}

static Blob *get_blob(Reader *r) {
    int number = get_below(r, (int64_t)r->blob_count + 1, "it refers to a blob that it does not have");
    return number ? &r->blobs[number - 1] : NULL;
}

static Bytes get_plan_bytes(Reader *r, Executable *executable) {
    Blob *blob = get_blob(r);
    if (!blob) return (Bytes){0};
    PUSH(r->job, executable->blobs, blob);
    return blob->bytes;
}

static const void *stored_value(const Reader *r, Blob *blob, size_t size) {
    if (!blob) return NULL;
    require(r, blob->bytes.size == size, "a stored value does not fit its port");
    check_blob(r->job, blob);
    return blob->bytes.data;
}

static void get_axis(Reader *r, Port *port, int axis) {
    port->formulas[axis] = get32(r);
    port->least[axis] = (int64_t)get64(r);
    const char *name = get_string(r);
    port->dim_names[axis] = *name ? name : NULL;
    require(r, (uint64_t)port->least[axis] <= (uint64_t)port->shape.dims[axis], "a port has an empty range");
}

static Port get_port(Reader *outer) {
    Reader r = get_record(outer);
    Port port = {.name = get_string(&r)};
    port.type = (sprat_dtype)get32(&r);
    require(&r, sprat_dtype_name(port.type), "a port has an unknown type");
    port.sized_at_run_time = get32(&r) & PORT_SIZED_AT_RUN_TIME;
    port.shape.rank = get_below(&r, MAX_RANK + 1, "a port has too many axes");
    get(&r, port.shape.dims, (size_t)port.shape.rank * sizeof(int64_t));
    require(&r, (uint64_t)shape_count(port.shape) < LARGEST_BUFFER, "a port has an impossible shape");
    port.pinned = stored_value(&r, get_blob(&r), port_bytes(&port));
    for (int axis = 0; !r.is_format_1 && axis < port.shape.rank; axis++) get_axis(&r, &port, axis);
    require(&r, !port.pinned || !port_has_formulas(&port), "a pinned input has a range");
    return port;
}

/* `roles` has a flag for each input, then each output, that a state has taken. */
static State get_state(Reader *r, const Executable *executable, bool *roles) {
    if (!executable->inputs.items || !executable->outputs.items)
        job_fail(r->job, SPRAT_DAMAGED, "the artifact is damaged: a state has no port");
    State state = {.output = get_below(r, executable->outputs.count, "a state has no output")};
    state.input = get_below(r, executable->inputs.count, "a state has no input");
    const Port *input = &executable->inputs.items[state.input], *output = &executable->outputs.items[state.output];
    require(r,
            input->type == output->type &&
                (!state_takes_outputs_shape(input, output) || input->shape.rank == output->shape.rank),
            "a state's ends differ");
    require(r, !input->pinned, "a state is pinned");
    bool *input_taken = &roles[state.input], *output_taken = &roles[executable->inputs.count + state.output];
    require(r, !*input_taken && !*output_taken, "a port is in two states");
    *input_taken = *output_taken = true;
    state.initial = stored_value(r, get_blob(r), shape_bytes(port_least_shape(input), input->type));
    state.in_place = !r->is_format_1 && get32(r) & STATE_IN_PLACE;
    return state;
}

static Formula get_formula(Reader *r, const Executable *executable, uint32_t index) {
    Formula formula = {.kind = (FormulaKind)get_below(r, FORMULA_KINDS, "a formula is of an unknown kind")};
    const int64_t *operands = formula.operands;
    get(r, formula.operands, sizeof formula.operands);
    if (formula.kind == FORMULA_SIZE)
        require(r,
                (uint64_t)operands[0] < (uint64_t)executable->inputs.count &&
                    (uint64_t)operands[1] < (uint64_t)executable->inputs.items[operands[0]].shape.rank,
                "a formula takes the size of an axis that no input has");
    int used = formula.kind < FORMULA_ADD ? 0 : formula.kind == FORMULA_SELECT ? 3 : 2;
    for (int i = 0; i < used; i++)
        require(r, (uint64_t)operands[i] < index, "a formula uses one that is not before it");
    return formula;
}

static Check get_check(Reader *outer, const Steering *steering) {
    Reader r = get_record(outer);
    Check check = {.kind = (CheckKind)get_below(&r, CHECK_ROOM + 1, "a check is of an unknown kind")};
    uint32_t *words[] = {&check.failed, &check.first, &check.second};
    for (int i = 0; i < COUNT(words); i++)
        *words[i] = (uint32_t)get_below(
            &r, check.kind == CHECK_BEFORE ? steering->formula_count : steering->report_words, "a check has no word");
    check.message = get_string(&r);
    return check;
}

static Block get_block(Reader *outer) {
    Reader r = get_record(outer);
    Block block = {.kind = (BlockKind)get_below(&r, BLOCK_KINDS, "a block is of an unknown kind")};
    block.operand = get32(&r);
    block.count = get32(&r);
    return block;
}

static Steering get_steering(Reader *outer, const Executable *executable) {
    Reader r = get_record(outer);
    Steering steering = {.report_words = (uint32_t)get_below(&r, 1 << 24, "its report is too long")};
    steering.formula_count = (uint32_t)get_count(&r);
    Formula *formulas = NEW(r.job, Formula, steering.formula_count);
    for (uint32_t i = 0; i < steering.formula_count; i++) formulas[i] = get_formula(&r, executable, i);
    steering.check_count = (uint32_t)get_count(&r);
    Check *checks = NEW(r.job, Check, steering.check_count);
    for (uint32_t i = 0; i < steering.check_count; i++) checks[i] = get_check(&r, &steering);
    steering.block_count = (uint32_t)get_count(&r);
    Block *blocks = NEW(r.job, Block, steering.block_count);
    for (uint32_t i = 0; i < steering.block_count; i++) blocks[i] = get_block(&r);
    steering.formulas = formulas;
    steering.checks = checks;
    steering.blocks = blocks;
    return steering;
}

/* `taken` has a flag for each launch that a block has. */
static void check_blocks(const Reader *r, const Plan *plan, uint32_t first, uint32_t end, int depth, bool *taken) {
    require(r, depth <= DEEPEST_BLOCK, "its blocks are nested too deeply");
    for (uint32_t at = first; at < end; at++) {
        Block block = plan->steering.blocks[at];
        if (block.kind == BLOCK_LAUNCHES) {
            require(r, (uint64_t)block.operand + block.count <= plan->launch_count, "a block has no such launches");
            for (uint32_t i = block.operand; i < block.operand + block.count; i++) {
                require(r, !taken[i], "a launch is in two blocks");
                taken[i] = true;
            }
            continue;
        }
        uint32_t words = block.kind == BLOCK_REPEAT ? plan->steering.formula_count : plan->steering.report_words;
        require(r, block.operand < words, "a block has no word");
        require(r, block.count < end - at, "a block reaches past the one that it is in");
        check_blocks(r, plan, at + 1, at + 1 + block.count, depth + 1, taken);
        at += block.count;
    }
}

static void check_axes(const Reader *r, const Port *ports, int count, const Steering *steering) {
    for (int i = 0; i < count; i++)
        for (int axis = 0; axis < ports[i].shape.rank; axis++)
            require(r, ports[i].formulas[axis] <= steering->formula_count, "an axis has no formula");
}

/* The bytes in each buffer of each space. */
typedef struct {
    LIST(uint64_t) spaces[SPACE_OUTPUT + 1];
} Extents;

static Extents extents_of(Job *job, const Executable *executable, const Plan *plan) {
    Extents e = {0};
    PUSH(job, e.spaces[SPACE_WEIGHTS], plan->weight_bytes);
    PUSH(job, e.spaces[SPACE_SCRATCH], plan->scratch_bytes);
    for (int i = 0; i < executable->inputs.count; i++)
        PUSH(job, e.spaces[SPACE_INPUT], port_bytes(&executable->inputs.items[i]));
    for (int i = 0; i < executable->outputs.count; i++)
        PUSH(job, e.spaces[SPACE_OUTPUT], port_bytes(&executable->outputs.items[i]));
    for (int i = 0; i < executable->outputs.count; i++)
        if (executable->outputs.items[i].sized_at_run_time)
            PUSH(job, e.spaces[SPACE_OUTPUT], (uint64_t)executable->outputs.items[i].shape.rank * sizeof(int64_t));
    if (plan->steering.formula_count) PUSH(job, e.spaces[SPACE_INPUT], plan->steering.formula_count * sizeof(int64_t));
    if (plan->steering.report_words) PUSH(job, e.spaces[SPACE_OUTPUT], plan->steering.report_words * sizeof(int64_t));
    return e;
}

static Argument get_argument(Reader *outer, const Plan *plan, const Extents *extents) {
    Reader r = get_record(outer);
    Argument argument = {.space = (Space)get_below(&r, COUNT(extents->spaces), "an argument is in an unknown space")};
    argument.port = get32(&r);
    if (argument.space != SPACE_INPUT && argument.space != SPACE_OUTPUT) argument.port = 0;
    require(&r, argument.port < (uint32_t)extents->spaces[argument.space].count, "an argument has no port");
    argument.offset = get64(&r);
    argument.size = get64(&r);
    argument.map.box_rows = get32(&r);
    if (argument.map.box_rows) {
        get(&r, argument.map.sizes, sizeof argument.map.sizes);
        get(&r, argument.map.strides, sizeof argument.map.strides);
    }
    argument.image_width = (uint32_t)get_below(&r, 1 << 24, "an image is too wide");
    argument.image_height = (uint32_t)get_below(&r, 1 << 24, "an image is too high");
    if (argument.map.box_rows && r.at < r.end) get(&r, &argument.map.windows, sizeof argument.map.windows);
    if (argument.map.box_rows && r.at < r.end) get(&r, &argument.map.layers, sizeof argument.map.layers);
    uint64_t texels = (uint64_t)argument.image_width * argument.image_height;
    require(&r,
            !argument.image_width ||
                (argument.space <= SPACE_SCRATCH && (argument.size == 8 * texels || argument.size == 16 * texels)),
            "an image does not fit its bytes");
    uint64_t extent = extents->spaces[argument.space].items[argument.port];
    require(&r, argument.offset <= extent && argument.size <= extent - argument.offset,
            "an argument lies outside its buffer");
    require(&r,
            argument.space != SPACE_WEIGHTS || !argument.size || argument.image_width || plan_piece_of(plan, &argument),
            "an argument lies outside the pieces of the weights");
    return argument;
}

static Launch get_launch(Reader *outer, const Plan *plan, const Extents *extents) {
    Reader r = get_record(outer);
    Launch launch = {.symbol = get_string(&r)};
    launch.module = (uint32_t)get_below(&r, plan->module_count, "a launch has no module");
    for (int i = 0; i < 3; i++) launch.grid[i] = (uint32_t)get_below(&r, INT64_MAX, "a grid is too large");
    get(&r, launch.block, sizeof launch.block);
    launch.local_bytes = get32(&r);
    launch.starts_early = get32(&r) & LAUNCH_STARTS_EARLY;
    launch.argument_count = (uint32_t)get_count(&r);
    Argument *arguments = NEW(r.job, Argument, launch.argument_count);
    for (uint32_t i = 0; i < launch.argument_count; i++) arguments[i] = get_argument(&r, plan, extents);
    launch.arguments = arguments;
    launch.summary = get_string(&r);
    launch.origins = get_string(&r);
    launch.flops = get64(&r);
    launch.bytes = get64(&r);
    launch.image_reads = get32(&r);
    if (r.at < r.end)
        launch.persistent_cluster = (uint32_t)get_below(&r, LEAST_PERSISTENT_BLOCKS + 1, "a cluster is too large");
    return launch;
}

static Module get_module(Reader *outer, Executable *executable) {
    Reader r = get_record(outer);
    Module module = {.binary = get_plan_bytes(&r, executable)};
    module.portable = get_plan_bytes(&r, executable);
    const char *text = module.portable.data;
    require(&r, !text || !text[module.portable.size - 1], "a module's text has no end");
    return module;
}

static void get_weights(Reader *r, Executable *executable, Plan *plan) {
    if (r->is_format_1) {
        WeightPiece whole = {0, get_plan_bytes(r, executable)};
        plan->weight_pieces = job_copy(r->job, &whole, sizeof whole);
        plan->weight_piece_count = whole.bytes.size > 0;
        plan->weight_bytes = whole.bytes.size;
        return;
    }
    plan->weight_bytes = get64(r);
    require(r, plan->weight_bytes < LARGEST_BUFFER, "its weights have an impossible size");
    plan->weight_piece_count = (uint32_t)get_count(r);
    WeightPiece *pieces = NEW(r->job, WeightPiece, plan->weight_piece_count);
    for (uint64_t i = 0, end = 0; i < plan->weight_piece_count; i++) {
        Reader record = get_record(r);
        uint64_t offset = get64(&record);
        pieces[i] = (WeightPiece){offset, get_plan_bytes(&record, executable)};
        require(r, offset >= end && offset < LARGEST_BUFFER && offset % PLAN_ALIGNMENT == 0,
                "the pieces of its weights overlap, or are not aligned");
        end = offset + pieces[i].bytes.size;
        require(r, end > offset && end <= plan->weight_bytes, "a piece lies outside the weights");
    }
    plan->weight_pieces = pieces;
}

static const Plan *get_plan(Reader *r, Executable *executable) {
    Plan *plan = NEW(r->job, Plan, 1);
    plan->device = (DeviceKind)get32(r); /* a kind that we do not know is never chosen */
    plan->target = get_string(r);
    get_weights(r, executable, plan);
    plan->scratch_bytes = get64(r);
    require(r, plan->scratch_bytes < LARGEST_BUFFER, "its scratch memory has an impossible size");
    if (!r->is_format_1) plan->steering = get_steering(r, executable);
    check_axes(r, executable->inputs.items, executable->inputs.count, &plan->steering);
    check_axes(r, executable->outputs.items, executable->outputs.count, &plan->steering);

    plan->module_count = (uint32_t)get_count(r);
    Module *modules = NEW(r->job, Module, plan->module_count);
    for (uint32_t i = 0; i < plan->module_count; i++) modules[i] = get_module(r, executable);
    plan->modules = modules;

    Extents extents = extents_of(r->job, executable, plan);
    plan->launch_count = (uint32_t)get_count(r);
    Launch *launches = NEW(r->job, Launch, plan->launch_count);
    for (uint32_t i = 0; i < plan->launch_count; i++) launches[i] = get_launch(r, plan, &extents);
    plan->launches = launches;
    check_blocks(r, plan, 0, plan->steering.block_count, 0, NEW(r->job, bool, plan->launch_count));
    return plan;
}

static Executable get_executable(Reader *outer, int program_count) {
    Reader r = *outer;
    Executable executable = {.variant = get_below(&r, program_count, "a variant's number is out of range")};
    executable.node_count = get_below(&r, INT64_MAX, "its count of nodes is too large");
    for (int n = get_count(&r); n > 0; n--) PUSH(r.job, executable.inputs, get_port(&r));
    for (int n = get_count(&r); n > 0; n--) PUSH(r.job, executable.outputs, get_port(&r));
    bool *roles = NEW(r.job, bool, executable.inputs.count + executable.outputs.count);
    for (int n = get_count(&r); n > 0; n--) {
        Reader record = r.is_format_1 ? r : get_record(&r);
        PUSH(r.job, executable.states, get_state(&record, &executable, roles));
        if (r.is_format_1) r = record;
    }
    executable.plan = get_plan(&r, &executable);
    *outer = r;
    return executable;
}

/* Each is an output of one of the first `stage_count` stages, and has its port's type and rank. */
static const Link *get_links(Reader *r, const PipelineStage *stages, int stage_count, const Port *ports, int count) {
    Link *links = NEW(r->job, Link, count);
    for (int i = 0; i < count; i++) {
        links[i].stage = get_below(r, stage_count, "a link has no stage");
        const Executable *source = &stages[links[i].stage].executable;
        links[i].output = get_below(r, source->outputs.count, "a link has no output");
        const Port *output = &source->outputs.items[links[i].output];
        require(r, output->type == ports[i].type && output->shape.rank == ports[i].shape.rank, "a link's ends differ");
    }
    return links;
}

static PipelineStage get_stage(Reader *outer, Executable *whole, const PipelineStage *earlier, int index) {
    Reader r = get_record(outer);
    PipelineStage stage = {.member = get_below(&r, MOST_MEMBERS, "a stage has no device")};
    Reader inner = get_record(&r);
    require(&r, !get64(&inner), "a stage has features that its plan lacks");
    const Executable *part = &stage.executable;
    stage.executable = get_executable(&inner, 1);
    require(&r, part->inputs.count >= whole->inputs.count, "a stage lacks inputs");
    stage.sources = get_links(&r, earlier, index, part->inputs.items + whole->inputs.count,
                              part->inputs.count - whole->inputs.count);
    for (int i = 0; i < part->blobs.count; i++) PUSH(r.job, whole->blobs, part->blobs.items[i]);
    return stage;
}

static bool ports_are_alike(const Port *a, const Port *b) {
    return a->type == b->type && shape_equal(a->shape, b->shape);
}

/* A stage's kernels use the buffers that were made for the whole plan's state. */
static bool is_state_of(const Executable *whole, int stage, const State *own) {
    const Executable *part = &whole->plan->pipeline->stages[stage].executable;
    for (int i = 0; i < whole->states.count; i++) {
        const State *state = &whole->states.items[i];
        Link link = whole->plan->pipeline->results[state->output];
        if (state->input == own->input)
            return link.stage == stage && link.output == own->output && state->in_place == own->in_place &&
                   ports_are_alike(&whole->inputs.items[state->input], &part->inputs.items[own->input]) &&
                   ports_are_alike(&whole->outputs.items[state->output], &part->outputs.items[own->output]);
    }
    return false;
}

static void get_pipeline(Reader *r, Executable *whole) {
    Plan *plan = (Plan *)whole->plan;
    PipelinePlan *pipeline = NEW(r->job, PipelinePlan, 1);
    plan->pipeline = pipeline;
    pipeline->devices = get_string(r);
    pipeline->stage_count = get_count(r);
    PipelineStage *stages = NEW(r->job, PipelineStage, pipeline->stage_count);
    for (int i = 0; i < pipeline->stage_count; i++) stages[i] = get_stage(r, whole, stages, i);
    pipeline->stages = stages;
    pipeline->results = get_links(r, stages, pipeline->stage_count, whole->outputs.items, whole->outputs.count);
    require(r, !plan->steering.report_words || plan->steering.report_words == PIPELINE_REPORT_WORDS,
            "its report has the wrong length");
    int in_place = 0;
    for (int i = 0; i < whole->states.count; i++) in_place += whole->states.items[i].in_place;
    for (int i = 0; i < pipeline->stage_count; i++)
        for (int s = 0; s < stages[i].executable.states.count; s++) {
            require(r, is_state_of(whole, i, &stages[i].executable.states.items[s]),
                    "a stage's state is not the plan's");
            in_place -= stages[i].executable.states.items[s].in_place;
        }
    require(r, !in_place, "no stage has a state that is in place");
}

static bool ports_agree(const Port *a, const Port *b, int count) {
    for (int i = 0; i < count; i++)
        if (a[i].type != b[i].type || strcmp(a[i].name, b[i].name) != 0) return false;
    return true;
}

bool executables_agree(const Executable *a, const Executable *b) {
    if (a->inputs.count != b->inputs.count || a->outputs.count != b->outputs.count ||
        a->states.count != b->states.count)
        return false;
    for (int i = 0; i < a->states.count; i++)
        if (a->states.items[i].input != b->states.items[i].input ||
            a->states.items[i].output != b->states.items[i].output)
            return false;
    return ports_agree(a->inputs.items, b->inputs.items, a->inputs.count) &&
           ports_agree(a->outputs.items, b->outputs.items, a->outputs.count);
}

bool artifact_has_magic(Bytes file) {
    return file.size &&
           !memcmp(file.data, ARTIFACT_MAGIC, (size_t)min64((int64_t)file.size, sizeof ARTIFACT_MAGIC - 1));
}

static Header read_header(Job *job, Bytes file) {
    if (!artifact_has_magic(file)) {
        const char *kind = file_other_kind(file.data, file.size);
        job_fail(job, SPRAT_DAMAGED, "the file is %s",
                 kind ? kind : "not a sprat artifact; 'sprat compile' makes one from an ONNX file");
    }
    Header header;
    if (file.size < sizeof header) job_fail(job, SPRAT_DAMAGED, "the artifact is cut short, inside its header");
    memcpy(&header, file.data, sizeof header);
    if (header.reader_version > ARTIFACT_VERSION)
        job_fail(job, SPRAT_UNSUPPORTED,
                 "the artifact is from a newer version of sprat: it has format %" PRIu32 ", and sprat " SPRAT_VERSION
                 " reads up to format %d",
                 header.reader_version, ARTIFACT_VERSION);
    if (file.size != header.file_size)
        job_fail(job, SPRAT_DAMAGED, "the artifact is %s: it has %" PRIu64 " bytes, and should have %" PRIu64,
                 file.size < header.file_size ? "cut short" : "damaged", file.size, header.file_size);
    if (header.directory_size > file.size || padded(sizeof header + header.directory_size) > file.size ||
        directory_checksum(file.data, &header) != header.checksum)
        job_fail(job, SPRAT_DAMAGED, "the artifact is damaged: its directory does not match its checksum");
    return header;
}

/* Blobs follow one another, each padded, and fill the rest of the file. */
static void get_blobs(Reader *r, const char *at, const char *end) {
    r->blob_count = (uint32_t)get_count(r);
    r->blobs = NEW(r->job, Blob, r->blob_count);
    for (uint32_t i = 0; i < r->blob_count; i++) {
        uint64_t size = get64(r);
        require(r, size > 0 && size < LARGEST_BUFFER && padded(size) <= (uint64_t)(end - at),
                "a blob lies outside the file");
        r->blobs[i] = (Blob){.bytes = {at, size}, .checksum = get64(r)};
        at += padded(size);
    }
    require(r, at == end, "its blobs do not fill the file");
}

Artifact artifact_read(Job *job, Bytes file) {
    Header header = read_header(job, file);
    const char *start = file.data;
    Reader directory = {.job = job, .at = start + sizeof header, .end = start + sizeof header + header.directory_size};
    Reader r = get_record(&directory);
    get_blobs(&directory, start + padded(sizeof header + header.directory_size), start + file.size);
    r.blobs = directory.blobs;
    r.blob_count = directory.blob_count;
    r.is_format_1 = header.reader_version < 2;

    Artifact artifact = {0};
    for (int n = get_count(&r); n > 0; n--) {
        const char *key = get_string(&r);
        PUSH(job, artifact.metadata, (Metadata){key, get_string(&r)});
    }
    int program_count = get_count(&r);
    require(&r, program_count > 0, "it has no plan");
    for (int i = 0; i < program_count; i++) {
        Reader record = get_record(&r);
        uint64_t features = r.is_format_1 ? 0 : get64(&record);
        if (features & ~(uint64_t)KNOWN_FEATURES) continue;
        Executable executable = get_executable(&record, program_count);
        bool has_stages = features & FEATURE_PIPELINE;
        require(&r, has_stages == (executable.plan->device == DEVICE_PIPELINE), "a plan's stages and device disagree");
        if (has_stages) get_pipeline(&record, &executable);
        PUSH(job, artifact.executables, executable);
        require(&r, executables_agree(&artifact.executables.items[0], &executable), "its plans have different ports");
    }
    if (!artifact.executables.count)
        job_fail(job, SPRAT_UNSUPPORTED,
                 "the artifact is from a newer version of sprat: its plans use what sprat " SPRAT_VERSION " lacks");
    return artifact;
}

void artifact_check(Job *job, const Executable *executable) {
    for (int i = 0; i < executable->blobs.count; i++) check_blob(job, executable->blobs.items[i]);
}
