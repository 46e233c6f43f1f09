/* From the command line to the library's handles. The pool owns each one. */
#pragma once

#include "arguments.h"
#include "sprat/compiler.h"
#include "sprat/files.h"

/* The flags as options. `device`, unless NULL, stands in for every --device. */
bool make_options(Pool *pool, Arguments *arguments, const char *device, sprat_options **options, sprat_error *err);

/* The path of a model, which is downloaded if `source` is a URL. */
bool locate_model(Pool *pool, const char *source, const char **path, sprat_error *err);

/* Names a damaged model in the message, and drops its download, so that the next try fetches it again. Is false. */
bool reject_model(Pool *pool, const char *source, sprat_error *err);

bool open_model(Pool *pool, const char *source, const sprat_options *options, sprat_model **model, sprat_error *err);

/* NULL for an artifact, and for a file that cannot be read: opening it reports that. */
const sprat_outline *read_outline(Pool *pool, const char *path);

typedef struct {
    const sprat_declared *const *inputs, *const *outputs; /* NULL unless one of them is a sequence or an optional */
    sprat_model *model;
    sprat_session *session;
} Runner;

/* A model with sequences or optionals is compiled for the inputs in `input_folder`, unless that is NULL. */
bool open_runner(Pool *pool, const char *source, const char *input_folder, sprat_options *options, Runner *runner,
                 sprat_error *err);

/* Starts a session of runner->model. */
bool start_session(Pool *pool, const sprat_options *options, Runner *runner, sprat_error *err);
void own_model(Pool *pool, sprat_model *model);

/* "cpu:x86-64-v3: 92 nodes -> 22 kernels, ..." */
void print_plan(const sprat_plan *plan);
