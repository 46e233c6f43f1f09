/* Stands in for NVRTC and for hiprtc. */
#include "base/common.h"
#include "fakes/compiler.h"
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *source;
    Compiled compiled;
} Compilation;

static const int architectures[] = {61, 75, 80, 86, 87, 89, 90};

/* No real one is 1.x, so the kernel cache tells them apart. */
int nvrtcVersion(int *major, int *minor) { return *major = 1, *minor = EMULATOR_CHECKSUM % 1000, 0; }
int nvrtcGetNumSupportedArchs(int *count) { return *count = COUNT(architectures), 0; }
int nvrtcGetSupportedArchs(int *list) { return memcpy(list, architectures, sizeof architectures), 0; }

int nvrtcCreateProgram(Compilation **c, const char *source, UNUSED const char *name, UNUSED int header_count,
                       UNUSED const char **headers, UNUSED const char **header_names) {
    if (!(*c = calloc(1, sizeof **c))) return 1;
    return (*c)->source = source, 0;
}

int nvrtcDestroyProgram(Compilation **c) { return compiled_free(&(*c)->compiled), free(*c), *c = NULL, 0; }

/* The first option names the architecture. */
int nvrtcCompileProgram(Compilation *c, UNUSED int count, const char *const *options) {
    c->compiled = compile_for_emulator(strchr(options[0], '=') + 1, c->source);
    return !c->compiled.object.size;
}

static int hand_over(Contents contents, char *to) { return memcpy(to, contents.data, contents.size), 0; }

int nvrtcGetProgramLogSize(Compilation *c, size_t *size) { return *size = c->compiled.log.size, 0; }
int nvrtcGetProgramLog(Compilation *c, char *log) { return hand_over(c->compiled.log, log); }
int nvrtcGetCUBINSize(Compilation *c, size_t *size) { return *size = c->compiled.object.size, 0; }
int nvrtcGetCUBIN(Compilation *c, char *cubin) { return hand_over(c->compiled.object, cubin); }

/* The same again, so that a later architecture runs it too. */
int nvrtcGetPTXSize(Compilation *c, size_t *size) { return *size = c->compiled.object.size + 1, 0; }
int nvrtcGetPTX(Compilation *c, char *ptx) { return hand_over(c->compiled.object, ptx); }

#define TWIN(nvrtc, hiprtc) extern __typeof__(nvrtc) hiprtc __attribute__((alias(#nvrtc)))
TWIN(nvrtcVersion, hiprtcVersion);
TWIN(nvrtcCreateProgram, hiprtcCreateProgram);
TWIN(nvrtcDestroyProgram, hiprtcDestroyProgram);
TWIN(nvrtcCompileProgram, hiprtcCompileProgram);
TWIN(nvrtcGetProgramLogSize, hiprtcGetProgramLogSize);
TWIN(nvrtcGetProgramLog, hiprtcGetProgramLog);
TWIN(nvrtcGetCUBINSize, hiprtcGetCodeSize);
TWIN(nvrtcGetCUBIN, hiprtcGetCode);
