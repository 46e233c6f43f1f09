/* An ONNX file with the options that it is to be compiled under. */
#pragma once

#include "compile/build.h"
#include "onnx/import.h"

typedef struct {
    const char *path; /* or else `bytes` */
    Bytes bytes;
    FileHold hold;
    const sprat_options *options;
    Job *job; /* that holds `onnx` */
    const OnnxModel *onnx;

    /* What an import has besides the options. */
    LIST(OnnxInput) inputs;
    int64_t room;
    bool quiet; /* an earlier one has given the warnings */
} Source;

/* A body for the source's job. It also fills in `room`, and spells out the states in `options`. */
void source_read(void *context);

/* How many "variant" options there are. */
int source_set_count(const Source *source);

/* What the options say to the importer, for one of those sets. */
OnnxOptions source_options(Job *job, const Source *source, int variant);

const Function *source_import(Job *job, const Source *source, int variant);

/* A FrontEnd. */
Variants source_import_all(Job *job, void *source);
