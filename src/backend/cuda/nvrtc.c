/* Opens NVRTC and compiles with it. That needs no GPU and no driver. */
#include "backend/cuda/cuda.h"

#include "device/driver.h"
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define NVRTC_SYMBOLS(X)                                                                                        \
    X(Version, (int *major, int *minor))                                                                        \
    X(GetNumSupportedArchs, (int *count))                                                                       \
    X(GetSupportedArchs, (int *architectures))                                                                  \
    X(CreateProgram, (void **program, const char *source, const char *name, int, const char **, const char **)) \
    X(CompileProgram, (void *program, int option_count, const char *const *options))                            \
    X(DestroyProgram, (void **program))                                                                         \
    X(GetProgramLogSize, (void *program, size_t *size))                                                         \
    X(GetProgramLog, (void *program, char *log))                                                                \
    X(GetCUBINSize, (void *program, size_t *size))                                                              \
    X(GetCUBIN, (void *program, char *cubin))                                                                   \
    X(GetPTXSize, (void *program, size_t *size))                                                                \
    X(GetPTX, (void *program, char *ptx))

#define NVRTC_FIELD(name, parameters) int(*name) parameters; // NOLINT(bugprone-macro-parentheses)
#define NVRTC_SLOT(name, parameters) {"nvrtc" #name, offsetof(Nvrtc, name)},
typedef struct Nvrtc {
    NVRTC_SYMBOLS(NVRTC_FIELD)
} Nvrtc;
static const SymbolSlot slots[] = {NVRTC_SYMBOLS(NVRTC_SLOT)};

static bool knows(Job *job, const Nvrtc *nvrtc, int architecture) {
    int count = 0;
    if (nvrtc->GetNumSupportedArchs(&count)) return false;
    int *known = NEW(job, int, count);
    if (nvrtc->GetSupportedArchs(known)) return false;
    for (int i = 0; i < count; i++)
        if (known[i] == architecture) return true;
    return false;
}

/* The library stays open: NVRTC is slow to load, and does not expect to be unloaded. */
void cuda_find_compiler(Program *p, Cuda *cuda) {
    static const char *const usual[] = {"libnvrtc.so.13",
                                        "libnvrtc.so.12",
                                        "libnvrtc.so",
                                        "/usr/local/cuda/lib64/libnvrtc.so",
                                        "/usr/local/cuda/lib64/libnvrtc.so.13",
                                        "/usr/local/cuda/lib64/libnvrtc.so.12"};
    const char *chosen = getenv("SPRAT_NVRTC");
    bool is_chosen = chosen && *chosen;
    Nvrtc *nvrtc = NEW(p->job, Nvrtc, 1);
    int major = 0, minor = 0;
    for (int i = 0; i < (is_chosen ? 1 : COUNT(usual)) && !cuda->nvrtc; i++) {
        void *library = dlopen(is_chosen ? chosen : usual[i], RTLD_NOW | RTLD_LOCAL);
        if (library && !driver_bind(library, slots, COUNT(slots), nvrtc) && !nvrtc->Version(&major, &minor) &&
            knows(p->job, nvrtc, cuda->architecture))
            cuda->nvrtc = nvrtc;
    }
    if (!cuda->nvrtc && major)
        job_fail(p->job, SPRAT_UNAVAILABLE, "NVRTC %d.%d cannot compile for sm_%d: %s", major, minor,
                 cuda->architecture,
                 cuda->architecture < 75 ? "NVRTC 12 is the last for GPUs before sm_75"
                                         : "use a newer NVRTC, or name an older target, such as cuda:sm_80");
    if (!cuda->nvrtc)
        job_fail(p->job, SPRAT_UNAVAILABLE,
                 "compiling for CUDA needs NVRTC 12 or later: no %s was found; SPRAT_NVRTC may give its path",
                 is_chosen ? chosen : "libnvrtc.so");
    p->compiler = job_format(p->job, "nvrtc %d.%d %s", major, minor, p->needs + strlen("cuda:"));
}

typedef struct {
    const Nvrtc *nvrtc;
    void *program;
} Compilation;

static void end_compilation(void *resource) {
    Compilation *c = resource;
    if (c->program) c->nvrtc->DestroyProgram(&c->program);
}

static Bytes fetch(Job *job, const Compilation *c, int (*get_size)(void *, size_t *), int (*get)(void *, char *)) {
    size_t size = 0;
    int failure = get_size(c->program, &size);
    char *data = job_alloc(job, size + 1, 1);
    if (failure || get(c->program, data)) job_fail(job, SPRAT_DEVICE_FAILED, "NVRTC did not hand over its results");
    return (Bytes){data, size};
}

/* A user's kernel may include the toolkit's headers. Ours include none. */
static const char *include_option(Job *job) {
    const char *toolkit = getenv("CUDA_HOME");
    return job_format(job, "--include-path=%s/include", toolkit && *toolkit ? toolkit : "/usr/local/cuda");
}

void cuda_compile(Job *job, const Program *p, Unit *unit) {
    const Nvrtc *nvrtc = cuda_of(p)->nvrtc;
    Compilation *c = job_copy(job, &(Compilation){.nvrtc = nvrtc}, sizeof *c);
    job_defer(job, end_compilation, c);
    const char *options[] = {job_format(job, "--gpu-architecture=%s", p->needs + strlen("cuda:")), "--std=c++17",
                             "--disable-warnings", include_option(job)};
    if (nvrtc->CreateProgram(&c->program, unit->source, "kernels.cu", 0, NULL, NULL))
        job_fail(job, SPRAT_DEVICE_FAILED, "NVRTC could not start");
    if (nvrtc->CompileProgram(c->program, COUNT(options), options))
        job_fail(job, SPRAT_DEVICE_FAILED, "NVRTC failed: %s",
                 (const char *)fetch(job, c, nvrtc->GetProgramLogSize, nvrtc->GetProgramLog).data);
    unit->module =
        (Module){fetch(job, c, nvrtc->GetCUBINSize, nvrtc->GetCUBIN), fetch(job, c, nvrtc->GetPTXSize, nvrtc->GetPTX)};
    end_compilation(c);
}
