/* Stands in for NVRTC and hiprtc, and compiles for the emulator with the compile.py that lies beside it. */
#include "base/common.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

typedef enum { SOURCE, OBJECT, LOG, FILES } File;

typedef struct {
    char paths[FILES][sizeof P_tmpdir + 32];
    int files[FILES];
} Compilation;

static const int architectures[] = {61, 75, 80, 86, 87, 89, 90};

/* No real one is 1.x, so the kernel cache tells them apart. */
int nvrtcVersion(int *major, int *minor) { return *major = 1, *minor = EMULATOR_CHECKSUM % 1000, 0; }
int nvrtcGetNumSupportedArchs(int *count) { return *count = COUNT(architectures), 0; }
int nvrtcGetSupportedArchs(int *list) { return memcpy(list, architectures, sizeof architectures), 0; }

int nvrtcCreateProgram(Compilation **result, const char *source, UNUSED const char *name, UNUSED int header_count,
                       UNUSED const char **headers, UNUSED const char **header_names) {
    Compilation *c = *result = calloc(1, sizeof *c);
    for (int i = 0; c && i < FILES; i++) {
        snprintf(c->paths[i], sizeof c->paths[i], P_tmpdir "/sprat-emulated-XXXXXX");
        c->files[i] = mkostemp(c->paths[i], O_CLOEXEC);
    }
    return !c || write(c->files[SOURCE], source, strlen(source)) != (ssize_t)strlen(source);
}

int nvrtcDestroyProgram(Compilation **c) {
    for (int i = 0; i < FILES; i++) close((*c)->files[i]), unlink((*c)->paths[i]);
    free(*c);
    return *c = NULL, 0;
}

/* The first option names the architecture. */
int nvrtcCompileProgram(Compilation *c, UNUSED int count, char *const *options) {
    Dl_info self;
    char script[PATH_MAX];
    dladdr(architectures, &self);
    snprintf(script, sizeof script, "%.*s/compile.py", (int)(strrchr(self.dli_fname, '/') - self.dli_fname),
             self.dli_fname);
    char *command[] = {"python3", "-SI", script, strchr(options[0], '=') + 1, c->paths[SOURCE], c->paths[OBJECT], NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, c->files[LOG], STDERR_FILENO);
    pid_t child;
    int status = posix_spawnp(&child, command[0], &actions, NULL, command, environ);
    posix_spawn_file_actions_destroy(&actions);
    return status || waitpid(child, &status, 0) < 0 || status;
}

static int size_of(const Compilation *c, File which, size_t *size) {
    struct stat status;
    return stat(c->paths[which], &status) || (*size = (size_t)status.st_size, 0);
}

static int contents_of(const Compilation *c, File which, char *to) {
    size_t size = 0;
    int file = open(c->paths[which], O_RDONLY | O_CLOEXEC);
    if (file < 0) return 1;
    bool failed = size_of(c, which, &size) || read(file, to, size) != (ssize_t)size;
    return close(file) || failed;
}

int nvrtcGetProgramLogSize(Compilation *c, size_t *size) { return size_of(c, LOG, size); }
int nvrtcGetProgramLog(Compilation *c, char *log) { return contents_of(c, LOG, log); }
int nvrtcGetCUBINSize(Compilation *c, size_t *size) { return size_of(c, OBJECT, size); }
int nvrtcGetCUBIN(Compilation *c, char *cubin) { return contents_of(c, OBJECT, cubin); }

/* The same again, so that a later architecture runs it too. */
int nvrtcGetPTXSize(Compilation *c, size_t *size) { return size_of(c, OBJECT, size) || (++*size, 0); }
int nvrtcGetPTX(Compilation *c, char *ptx) { return contents_of(c, OBJECT, ptx); }

#define TWIN(nvrtc, hiprtc) extern __typeof__(nvrtc) hiprtc __attribute__((alias(#nvrtc)))
TWIN(nvrtcVersion, hiprtcVersion);
TWIN(nvrtcCreateProgram, hiprtcCreateProgram);
TWIN(nvrtcDestroyProgram, hiprtcDestroyProgram);
TWIN(nvrtcCompileProgram, hiprtcCompileProgram);
TWIN(nvrtcGetProgramLogSize, hiprtcGetProgramLogSize);
TWIN(nvrtcGetProgramLog, hiprtcGetProgramLog);
TWIN(nvrtcGetCUBINSize, hiprtcGetCodeSize);
TWIN(nvrtcGetCUBIN, hiprtcGetCode);
