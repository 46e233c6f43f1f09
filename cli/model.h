/* From the command line to the library's handles. The job owns each one. */
#pragma once

#include "arguments.h"
#include "sprat/compiler.h"
#include "sprat/files.h"

/* The flags as options. `device`, unless NULL, stands in for every --device. */
sprat_options *make_options(Job *job, Arguments *arguments, const char *device);

/* The path of a model, which is downloaded if `source` is a URL. */
const char *locate_model(Job *job, const char *source);

/* Fails the job. It names a damaged model, and drops its download, so that the next try fetches it again. */
_Noreturn void reject_model(Job *job, const char *source, const sprat_error *err);

sprat_model *open_model(Job *job, const char *source, const sprat_options *options);
sprat_model *own_model(Job *job, sprat_model *model);

/* NULL for an artifact, and for a file that cannot be read: opening it reports that. */
const sprat_outline *read_outline(Job *job, const char *path);

typedef struct {
    const sprat_declared *const *inputs, *const *outputs; /* NULL unless one of them is a sequence or an optional */
    sprat_model *model;
    sprat_session *session;
} Runner;

/* A model with sequences or optionals is compiled for the inputs in `input_folder`, unless that is NULL. */
Runner open_runner(Job *job, const char *source, const char *input_folder, sprat_options *options);
sprat_session *start_session(Job *job, sprat_model *model, const sprat_options *options);

/* "cpu:x86-64-v3: 92 nodes -> 22 kernels, ..." */
void print_plan(const sprat_plan *plan);
