#include "backend/program.h"
#include "backend/tied.h"
#include "base/file.h"
#include "fit/fit.h"
#include "kernel/listing.h"
#include "kernel/verify.h"

#include <string.h>

static const Backend *find_backend(Job *job, const char *name) {
#define BACKEND(kind, name, number) &name##_backend,
    const Backend *const backends[] = {BACK_ENDS(BACKEND)};
    for (int i = 0; i < COUNT(backends); i++)
        if (!strncmp(name, backends[i]->prefix, strlen(backends[i]->prefix))) return backends[i];
    job_fail(job, SPRAT_UNSUPPORTED, "there is no target '%s'", name);
}

static void dump(const Program *p, const char *name, const char *extension, Bytes contents) {
    sprat_error err;
    const char *path = job_format(p->job, "%s/%s-%s.%s", p->options->dump_dir, p->backend->prefix, name, extension);
    if (make_directories(p->options->dump_dir, &err) || file_write(path, contents.data, contents.size, &err))
        job_raise(p->job, &err);
}

static Bytes bytes_of(const char *text) { return (Bytes){text, strlen(text)}; }

static void dump_kernels(const Program *p, KernelList kernels) {
    Listing listing = listing_print(p->schedule, kernels, p->options->name);
    dump(p, "kernels", "ir", bytes_of(listing.text));
    dump(p, "kernels", "bin", (Bytes){listing.data, listing.size});
}

static Program *start_program(Job *job, const TargetOptions *options) {
    Program *p = NEW(job, Program, 1);
    *p = (Program){.job = job, .options = options, .backend = find_backend(job, options->name)};
    p->needs = job_format(job, "%s", options->name);
    p->unit_bytes = p->backend->unit_bytes;
    p->backend->configure(p);
    return p;
}

static const Program *rehearse(const Program *p, const Group *group) {
    Program *alone = start_program(p->job, p->options);
    alone->schedule = p->schedule;
    PUSH(p->job, alone->kernels, kernel_lower(p->schedule, group));
    p->backend->generate(alone, alone->kernels);
    return alone;
}

static KernelList kernels_of(Program *p, const Function *function) {
    if (function->listing) {
        p->schedule = job_copy(p->job, &(Schedule){.graph = function->graph, .traits = &p->traits}, sizeof(Schedule));
        return listing_read(p->schedule, function->listing, p->options->name);
    }
    const Fitting *fitting = function_fit(function);
    p->steering = fitting->steering;
    p->schedule = schedule_create(fitting->script, &p->traits);
    tie_tables(p, rehearse);
    KernelList kernels = kernels_lower(p->schedule);
    kernels_verify(p->schedule, kernels, "lowering");
    return kernels;
}

static void generate_run(Program *p, Kernel **kernels, int count) {
    int first_call = p->calls.count;
    for (int i = 0, start = 0; i < count; i++) {
        const bool is_custom = kernels[i]->kind == KERNEL_CUSTOM;
        if (!is_custom && i + 1 < count) continue;
        p->backend->generate(p, (KernelList){kernels + start, i + !is_custom - start, i + !is_custom - start});
        if (is_custom) program_add_custom(p, kernels[i]);
        start = i + 1;
    }
    PUSH(p->job, p->blocks, (Block){BLOCK_LAUNCHES, (uint32_t)first_call, (uint32_t)(p->calls.count - first_call)});
}

/* Each stretch of kernels between the script's control statements is a block. */
static void generate(Program *p, KernelList kernels) {
    static const BlockKind kinds[] = {[OPEN_IF] = BLOCK_IF,
                                      [OPEN_UNLESS] = BLOCK_UNLESS,
                                      [OPEN_WHILE] = BLOCK_WHILE,
                                      [OPEN_REPEAT] = BLOCK_REPEAT,
                                      [OPEN_WHEN] = BLOCK_REPEAT};
    const Schedule *s = p->schedule;
    LIST(int) open = {0};
    int done = 0;
    p->kernels = kernels;
    for (int i = 0; i < s->script.statements.count; i++) {
        const Statement *statement = &s->script.statements.items[i];
        if (!statement_opens(statement) && statement->kind != CLOSE) continue;
        int start = done;
        while (done < kernels.count && s->groups.items[done]->statement <= i) done++;
        if (done > start) generate_run(p, kernels.items + start, done - start);
        if (statement->kind == CLOSE && open.count) {
            int opened = open.items[--open.count];
            p->blocks.items[opened].count = (uint32_t)(p->blocks.count - opened - 1);
        } else {
            PUSH(p->job, open, p->blocks.count);
            PUSH(p->job, p->blocks, (Block){kinds[statement->kind], (uint32_t)statement->index});
        }
    }
    if (done < kernels.count) generate_run(p, kernels.items + done, kernels.count - done);
}

Module target_compile_source(Job *job, const TargetOptions *options, const char *source, const char *entry) {
    Program *p = start_program(job, options);
    PUSH(job, p->units, (Unit){.source = job_format(job, "%s%s", source, custom_ending(p, entry)), .is_custom = true});
    program_build(p);
    return p->units.items[0].module;
}

const Plan *target_compile(const Function *function, const TargetOptions *options) {
    Job *job = function->graph->job;
    Program *p = start_program(job, options);
    KernelList kernels = kernels_of(p, function);
    if (options->dump_dir) dump_kernels(p, kernels);
    generate(p, kernels);
    program_divide(p);
    for (int i = 0; options->dump_dir && i < p->units.count; i++)
        dump(p, job_format(job, "%d", i), p->backend->extension, bytes_of(p->units.items[i].source));
    program_build(p);
    for (int i = 0; options->dump_dir && p->binary_extension && i < p->units.count; i++)
        dump(p, job_format(job, "%d", i), p->binary_extension, p->units.items[i].module.binary);
    return program_plan(p);
}
