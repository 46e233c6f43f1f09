/* The CPU target's source is written as it is. Around it go a header, the weights as a string, and a step that calls
 * each kernel in turn. */
#include "compile/export.h"

#include "base/file.h"
#include "base/text.h"
#include "compile/export_steering.h"
#include "device/cpu/host.h"
#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

extern const char embedded_compile_main[];

enum { BYTES_PER_LINE = 40, FLUSHED_BYTES = 1 << 20, MOST_NAME = 64 };

/* An input, an output, or the true shape of an output. */
typedef struct {
    Port port;
    const char *identifier;
    bool is_output;
    const State *state;
} Slot;

typedef struct {
    Job *job;
    const char *folder, *name;
    Executable executable;
    LIST(Slot) slots; /* the inputs, then the outputs as plan.h numbers them */
    Table identifiers;
} Export;

static bool is_parameter(const Slot *slot) { return !slot->state && !slot->port.pinned; }

static bool can_fail(const Export *e) { return e->executable.plan->steering.check_count; }

/* ---- Names. Those from the model are untrusted, and reach the source only as identifiers. ---- */

static char *identifier_from(Job *job, const char *prefix, const char *name) {
    char *identifier = job_format(job, "%s%.*s", prefix, MOST_NAME, name);
    for (char *c = identifier; *c; c++)
        if ((unsigned char)*c >= 0x80 || !isalnum(*c)) *c = '_';
    return identifier;
}

static void add_slot(Export *e, Port port, bool is_output) {
    const char *identifier = identifier_from(e->job, is_output ? "out_" : "in_", port.name);
    while (table_get(&e->identifiers, identifier, strlen(identifier)))
        identifier = job_format(e->job, "%s_%d", identifier, e->slots.count);
    *table_slot(e->job, &e->identifiers, identifier, strlen(identifier)) = identifier;
    PUSH(e->job, e->slots, (Slot){port, identifier, is_output, NULL});
}

static void list_slots(Export *e) {
    const Executable *p = &e->executable;
    for (int i = 0; i < p->inputs.count; i++) add_slot(e, p->inputs.items[i], false);
    for (int i = 0; i < p->outputs.count; i++) add_slot(e, p->outputs.items[i], true);
    for (int i = 0; i < p->outputs.count; i++) {
        const Port *port = &p->outputs.items[i];
        Port shape = {.name = job_format(e->job, "%s_shape", port->name), SPRAT_INT64, SHAPE(port->shape.rank)};
        if (port->sized_at_run_time) add_slot(e, shape, true);
    }
    assert(e->slots.items);
    for (const State *state = p->states.items; state && state < p->states.items + p->states.count; state++)
        e->slots.items[state->input].state = e->slots.items[p->inputs.count + state->output].state = state;
}

#define FOR_SLOTS(slot, e) \
    for (const Slot *slot = (e)->slots.items; slot && slot < (e)->slots.items + (e)->slots.count; slot++)

static const Slot *output_slot(const Export *e, int64_t port) {
    return &e->slots.items[e->executable.inputs.count + port];
}

/* Halves are their bits. */
static const char *element_type(Job *job, sprat_dtype type) {
    DType t = dtype_holding(type);
    if (t == DT_F32 || t == DT_F64) return t == DT_F32 ? "float" : "double";
    return job_format(job, "%sint%d_t", dtype_is_signed(t) ? "" : "u", 8 * dtype_size(t));
}

static int64_t room_for(const Slot *slot) { return max64(shape_count(slot->port.shape), 1); }

/* ---- Files ---- */

static void abandon(void *file) {
    if (((NewFile *)file)->path) file_abandon(file);
}

static NewFile *begin(const Export *e, const char *name) {
    NewFile *file = NEW(e->job, NewFile, 1), started;
    sprat_error err;
    job_defer(e->job, abandon, file);
    if (file_begin(job_format(e->job, "%s/%s", e->folder, name), &started, &err)) job_raise(e->job, &err);
    *file = started;
    return file;
}

static void flush(NewFile *file, Text *text) {
    sprat_error err;
    if (file_append(file, text->data, text->size, &err)) job_raise(text->job, &err);
    text->size = 0;
}

static void finish(NewFile *file, Text *text) {
    flush(file, text);
    NewFile ending = *file;
    file->path = NULL;
    sprat_error err;
    if (file_commit(&ending, false, &err)) job_raise(text->job, &err);
}

static NewFile *begin_named(const Export *e, const char *suffix) {
    return begin(e, job_format(e->job, "%s%s", e->name, suffix));
}

/* ---- The header ---- */

static void print_signature(const Export *e, Text *text) {
    text_printf(text, "%s%s_run(%s_context *context", can_fail(e) ? "const char *" : "void ", e->name, e->name);
    FOR_SLOTS (slot, e)
        if (is_parameter(slot))
            text_printf(text, ",\n    %s%s *%s /* %s %s%s */", slot->is_output ? "" : "const ",
                        element_type(e->job, slot->port.type), slot->identifier, sprat_dtype_name(slot->port.type),
                        slot->port.sized_at_run_time ? "at most " : "", shape_text(slot->port.shape).text);
    text_append(text, ")");
}

static int64_t workspace_offset(const Plan *plan) { return round_up((int64_t)plan->scratch_bytes, PLAN_ALIGNMENT); }

static void write_header(const Export *e) {
    const Plan *plan = e->executable.plan;
    const char *machine = strchr(plan->target, ':') + 1;
    int64_t workspace = 0;
    for (uint32_t i = 0; i < plan->launch_count; i++) workspace = max64(workspace, plan->launches[i].local_bytes);
    Text text = {.job = e->job};
    text_printf(&text, "/* Written by sprat " SPRAT_VERSION ". Build it with gcc or clang:\n *\n");
    text_printf(&text, " *     cc -O2 -fwrapv%s%s *.c -lm\n *\n", strstr(machine, "-v") ? " -march=" : "",
                strstr(machine, "-v") ? machine : "");
    text_append(&text, " * main.c is an example, and may be deleted. Tensors are dense and row-major. */\n");
    text_printf(&text, "#ifndef SPRAT_EXPORT_%s_H\n#define SPRAT_EXPORT_%s_H\n\n#include <stdint.h>\n\n", e->name,
                e->name);
    text_append(&text, "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
    text_append(&text, "/* The state and working memory of one stream of steps. It may be too large for a stack. */\n");
    text_append(&text, "typedef struct {\n");
    FOR_SLOTS (slot, e)
        if (slot->state)
            text_printf(&text, "    %s %s[%" PRId64 "];\n", element_type(e->job, slot->port.type), slot->identifier,
                        room_for(slot));
    if (plan->steering.formula_count)
        text_printf(&text, "    int64_t steps, formulas[%u];\n", plan->steering.formula_count);
    if (plan->steering.report_words) text_printf(&text, "    int64_t report[%u];\n", plan->steering.report_words);
    if (can_fail(e))
        text_append(&text, "    int64_t failure[2]; /* what {1} and {2} stand for in a step's message */\n");
    text_printf(&text, "    unsigned char memory[%" PRId64 "];\n} %s_context;\n\n",
                workspace_offset(plan) + workspace + PLAN_ALIGNMENT, e->name);
    text_printf(&text, "/* Call this before the first step. */\nvoid %s_reset(%s_context *context);\n\n", e->name,
                e->name);
    text_append(&text,
                "/* One step, on the calling thread. It allocates nothing. No output may overlap another tensor. */\n");
    if (can_fail(e)) text_append(&text, "/* It returns NULL, or else a message that says why it has no results. */\n");
    print_signature(e, &text);
    text_append(&text, ";\n\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
    finish(begin_named(e, ".h"), &text);
}

/* ---- Constants. Compilers read a string many times faster than a list of numbers. ---- */

static void print_array(const Export *e, NewFile *file, Text *text, const char *what, const uint8_t *bytes,
                        size_t size) {
    text_printf(text, "\n_Alignas(%d) const unsigned char %s_%s[%zu] =", PLAN_ALIGNMENT, e->name, what, size + 1);
    for (size_t at = 0; at == 0 || at < size; at += BYTES_PER_LINE) {
        char line[4 * BYTES_PER_LINE + 1], *end = line;
        for (size_t i = at; i < size && i < at + BYTES_PER_LINE; i++) {
            *end++ = '\\';
            for (int shift = 6; shift >= 0; shift -= 3) *end++ = (char)('0' + (bytes[i] >> shift & 7));
        }
        text_printf(text, "\n\"%.*s\"", (int)(end - line), line);
        if (text->size > FLUSHED_BYTES) flush(file, text);
    }
    text_append(text, ";\n");
}

/* A pinned input's value, or a state's first. */
static const void *given_value(const Slot *slot) {
    return slot->is_output ? NULL : slot->state ? slot->state->initial : slot->port.pinned;
}

static void write_weights(const Export *e) {
    const Plan *plan = e->executable.plan;
    uint8_t *weights = job_borrow(e->job, plan->weight_bytes);
    for (uint32_t i = 0; i < plan->weight_piece_count; i++)
        memcpy(weights + plan->weight_pieces[i].offset, plan->weight_pieces[i].bytes.data,
               plan->weight_pieces[i].bytes.size);
    NewFile *file = begin_named(e, "_weights.c");
    Text text = {.job = e->job};
    text_append(&text, "/* Little-endian, and packed for the kernels beside this file. */\n");
    print_array(e, file, &text, "weights", weights, plan->weight_bytes);
    FOR_SLOTS (slot, e)
        if (given_value(slot))
            print_array(e, file, &text, slot->identifier, given_value(slot), port_bytes(&slot->port));
    finish(file, &text);
}

/* ---- Code ---- */

static const char *kernel_name(const Export *e, const Launch *launch) {
    return job_format(e->job, "%s_%u_%s", e->name, launch->module, launch->symbol);
}

/* Kernels are renamed, so that one program can hold several models. */
static void write_kernels(const Export *e, uint32_t module) {
    const Plan *plan = e->executable.plan;
    Text text = {.job = e->job};
    text_append(&text, "#pragma GCC diagnostic ignored \"-Wpsabi\" /* wide vectors go only to inlined functions */\n");
    text_append(&text, "#ifndef __clang__\n#pragma GCC optimize(\"wrapv\")\n#endif\n");
    for (uint32_t i = 0; i < plan->launch_count; i++) {
        const Launch *launch = &plan->launches[i];
        const char *line = job_format(e->job, "#define %s %s\n", launch->symbol, kernel_name(e, launch));
        if (launch->module == module && !strstr(text_string(&text), line)) text_append(&text, line);
    }
    text_printf(&text, "\n%s", (const char *)plan->modules[module].portable.data);
    finish(begin_named(e, job_format(e->job, "_kernels%u.c", module)), &text);
}

static const char *slot_address(const Export *e, const Slot *slot) {
    if (slot->state) return job_format(e->job, "context->%s", slot->identifier);
    return slot->port.pinned ? job_format(e->job, "%s_%s", e->name, slot->identifier) : slot->identifier;
}

static const char *argument_base(const Export *e, const Argument *argument) {
    assert(e->slots.items);
    if (argument->space == SPACE_SCRATCH) return "scratch";
    if (argument->space == SPACE_WEIGHTS) return job_format(e->job, "%s_weights", e->name);
    int inputs = e->executable.inputs.count;
    if (argument->space == SPACE_INPUT && argument->port == (uint32_t)inputs) return "context->formulas";
    if (argument->space == SPACE_OUTPUT && argument->port == (uint32_t)(e->slots.count - inputs))
        return "context->report";
    return slot_address(e, argument->space == SPACE_INPUT ? &e->slots.items[argument->port]
                                                          : output_slot(e, argument->port));
}

static void print_launch(const void *context, Text *text, const Launch *launch, int depth) {
    const Export *e = context;
    text_printf(text, "\n%*s/* %s */\n%*s%s((void *[]){", 4 * depth, "", launch->summary, 4 * depth, "",
                kernel_name(e, launch));
    for (const Argument *a = launch->arguments; a < launch->arguments + launch->argument_count; a++)
        text_printf(text, "AT(%s, %" PRIu64 "), ", argument_base(e, a), a->offset);
    text_printf(text, "0}, 0, %u, scratch + %" PRId64 ");\n", launch->grid[0], workspace_offset(e->executable.plan));
}

static void write_step(const Export *e) {
    const Plan *plan = e->executable.plan;
    Text text = {.job = e->job};
    text_printf(&text, "#include \"%s.h\"\n\n#include <string.h>\n\n", e->name);
    text_append(&text, "#define AT(buffer, offset) ((char *)(buffer) + (offset))\n\n");
    text_printf(&text, "extern const unsigned char %s_weights[];\n", e->name);
    FOR_SLOTS (slot, e)
        if (given_value(slot)) text_printf(&text, "extern const unsigned char %s_%s[];\n", e->name, slot->identifier);
    for (uint32_t i = 0; i < plan->launch_count; i++) {
        const char *line = job_format(e->job, "void %s(void *const *arguments, int first, int end, void *workspace);\n",
                                      kernel_name(e, &plan->launches[i]));
        if (!strstr(text_string(&text), line)) text_append(&text, line);
    }

    text_printf(&text, "\nvoid %s_reset(%s_context *context) {\n    memset(context, 0, sizeof *context);\n", e->name,
                e->name);
    FOR_SLOTS (slot, e)
        if (slot->state && given_value(slot))
            text_printf(&text, "    memcpy(%s, %s_%s, %zu);\n", slot_address(e, slot), e->name, slot->identifier,
                        port_bytes(&slot->port));
    text_append(&text, "}\n\n");

    print_signature(e, &text);
    text_printf(&text, " {\n    unsigned char *scratch = context->memory + (-(uintptr_t)context->memory & %d);\n",
                PLAN_ALIGNMENT - 1);
    print_steered_step(&text, &e->executable, print_launch, e);
    FOR_SLOTS (slot, e)
        if (slot->state && !slot->is_output && !slot->state->in_place)
            text_printf(&text, "    memcpy(%s, %s, %zu);\n", slot_address(e, slot),
                        slot_address(e, output_slot(e, slot->state->output)), port_bytes(&slot->port));
    text_append(&text, can_fail(e) ? "    return 0;\n}\n" : "}\n");
    finish(begin_named(e, ".c"), &text);
}

static void write_example(const Export *e) {
    Text text = {.job = e->job}, arguments = text;
    text_printf(&text, "#include \"%s.h\"\n\n#define TENSORS", e->name);
    int count = 0;
    FOR_SLOTS (slot, e) {
        if (!is_parameter(slot)) continue;
        text_printf(&text, " \\\n    {\"%s\", %zu, %d, 0},", slot->identifier, port_bytes(&slot->port),
                    slot->is_output);
        text_printf(&arguments, ", (tensors)[%d].data", count++);
    }
    text_printf(&text, "\n#define CONTEXT %s_context\n#define RESET %s_reset\n", e->name, e->name);
    text_printf(&text, "#define RUN(context, tensors) (%s_run(context%s)%s)\n\n%s", e->name, text_string(&arguments),
                can_fail(e) ? "" : ", (const char *)0", embedded_compile_main);
    finish(begin(e, "main.c"), &text);
}

/* With no target named, that of every CPU of this kind, since plain `cc` builds for it. */
static const char *export_target(Job *job, const sprat_options *options) {
    const char *device = option_text(options, OPTION_DEVICE, "cpu");
    if (!strcmp(device, "cpu") || !strcmp(device, "auto"))
        return strstr(host_target(), "x86-64") ? "cpu:x86-64" : "cpu:aarch64";
    if (strncmp(device, "cpu:", strlen("cpu:")) != 0 || next_member(device))
        job_fail(job, SPRAT_UNSUPPORTED, "exported source is for a CPU, and '%s' is none", device);
    if (strstr(device, "+amx"))
        job_fail(job, SPRAT_UNSUPPORTED, "exported source cannot ask Linux for AMX; name cpu:x86-64-v4");
    return device;
}

static void require_fixed_inputs(Job *job, const Executable *executable) {
    for (int i = 0; i < executable->inputs.count; i++)
        if (port_has_formulas(&executable->inputs.items[i]))
            job_fail(
                job, SPRAT_UNSUPPORTED,
                "input '%s' has a range of sizes, and exported source takes one shape; compile an artifact instead",
                executable->inputs.items[i].name);
    for (int i = 0; i < executable->states.count; i++) {
        const Port *input = &executable->inputs.items[executable->states.items[i].input];
        if (state_takes_outputs_shape(input, &executable->outputs.items[executable->states.items[i].output]))
            job_fail(job, SPRAT_UNSUPPORTED, "state '%s' changes its shape, which exported source cannot do",
                     input->name);
    }
}

void function_export(const Function *function, const sprat_options *options, const char *folder, const char *name) {
    Job *job = function->graph->job;
    if (!name) name = "model";
    if (!isalpha((unsigned char)*name) || strcmp(identifier_from(job, "", name), name) != 0 || !strcmp(name, "main"))
        job_fail(job, SPRAT_INVALID,
                 "the name '%s' must be a short C identifier that starts with a letter, and not 'main'", name);
    TargetOptions target = target_options(job, options, export_target(job, options));
    target.keeps_source = true;
    Export e = {job, folder, name, executable_of(function, 0, target_compile(function, &target)), {0}, {0}};
    require_fixed_inputs(job, &e.executable);
    list_slots(&e);

    report_stage(options, "writing", 0, 0);
    sprat_error err;
    if (make_directories(folder, &err)) job_raise(job, &err);
    uint32_t module = 0;
    for (; module < e.executable.plan->module_count; module++) write_kernels(&e, module);
    while (!unlink(job_format(job, "%s/%s_kernels%u.c", folder, name, module))) module++; /* of an earlier export */
    write_weights(&e);
    write_header(&e);
    write_step(&e);
    write_example(&e);
}
