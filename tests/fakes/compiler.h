/* Compiles for the emulator, with the compile.py that lies beside the library. */
#pragma once

#include <stddef.h>

typedef struct {
    char *data; /* with a NUL after it */
    size_t size;
} Contents;

typedef struct {
    Contents object, log; /* after a failure, the first is empty */
} Compiled;

Compiled compile_for_emulator(const char *architecture, const char *source);
void compiled_free(Compiled *compiled);
