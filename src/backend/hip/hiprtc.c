/* Opens hiprtc and compiles with it. That needs no GPU and no driver. */
#include "backend/hip/hip.h"

#include "device/driver.h"
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

#define HIPRTC_SYMBOLS(X)                                                                                       \
    X(Version, (int *major, int *minor))                                                                        \
    X(CreateProgram, (void **program, const char *source, const char *name, int, const char **, const char **)) \
    X(CompileProgram, (void *program, int option_count, const char *const *options))                            \
    X(DestroyProgram, (void **program))                                                                         \
    X(GetProgramLogSize, (void *program, size_t *size))                                                         \
    X(GetProgramLog, (void *program, char *log))                                                                \
    X(GetCodeSize, (void *program, size_t *size))                                                               \
    X(GetCode, (void *program, char *code))

#define HIPRTC_FIELD(name, parameters) int(*name) parameters;
#define HIPRTC_SLOT(name, parameters) {"hiprtc" #name, offsetof(Hiprtc, name)},
typedef struct Hiprtc {
    HIPRTC_SYMBOLS(HIPRTC_FIELD)
} Hiprtc;
static const SymbolSlot slots[] = {HIPRTC_SYMBOLS(HIPRTC_SLOT)};

/* Left to itself, the compiler unrolls the loops that are meant to stay rolled, and then spills. */
#define FLAGS(X) \
    X("-O3")     \
    X("-std=c++17") X("-w") X("-fno-strict-aliasing") X("-ffp-contract=fast-honor-pragmas") X("-fno-unroll-loops")
#define FLAG_IN_LIST(flag) flag,
#define FLAG_IN_TEXT(flag) " " flag

void hip_find_compiler(Program *p, Hip *hip) {
    static const char *const usual[] = {"libhiprtc.so.7", "libhiprtc.so.6", "/opt/rocm/lib/libhiprtc.so.7",
                                        "/opt/rocm/lib/libhiprtc.so.6", NULL};
    const char *chosen[] = {secure_getenv("SPRAT_HIPRTC"), NULL};
    bool is_chosen = *chosen && **chosen;
    Hiprtc *hiprtc = NEW(p->job, Hiprtc, 1);
    void *library;
    int major = 0, minor = 0;
    if (driver_open(is_chosen ? chosen : usual, "HIP", &library, NULL) ||
        driver_bind(library, slots, COUNT(slots), hiprtc) || hiprtc->Version(&major, &minor))
        job_fail(p->job, SPRAT_UNAVAILABLE,
                 "compiling for HIP needs ROCm 6 or later: no %s was found; SPRAT_HIPRTC may give its path",
                 is_chosen ? *chosen : "libhiprtc.so");

    /* Many releases report one version, but the file's own name has the release. */
    Dl_info file = {0};
    char path[PATH_MAX];
    bool is_known = dladdr(dlsym(library, slots->name), &file) && realpath(file.dli_fname, path);
    p->compiler = job_format(p->job, "hiprtc %d.%d %s %s" FLAGS(FLAG_IN_TEXT), major, minor, is_known ? path : "",
                             hip->architecture);
    hip->hiprtc = hiprtc;
}

typedef struct {
    const Hiprtc *hiprtc;
    void *program;
} Compilation;

static void end_compilation(void *resource) {
    Compilation *c = resource;
    if (c->program) c->hiprtc->DestroyProgram(&c->program);
    c->program = NULL;
}

static Bytes fetch(Job *job, const Compilation *c, int (*get_size)(void *, size_t *), int (*get)(void *, char *)) {
    size_t size = 0;
    int failure = get_size(c->program, &size);
    char *data = job_alloc(job, size + 1, 1);
    if (failure || (size && get(c->program, data)))
        job_fail(job, SPRAT_DEVICE_FAILED, "hiprtc did not hand over its results");
    return (Bytes){data, size};
}

void hip_compile(Job *job, const Program *p, Unit *unit) {
    const Hiprtc *hiprtc = hip_of(p)->hiprtc;
    Compilation *c = job_copy(job, &(Compilation){.hiprtc = hiprtc}, sizeof *c);
    job_defer(job, end_compilation, c);
    const char *options[] = {job_format(job, "--offload-arch=%s", hip_of(p)->architecture), FLAGS(FLAG_IN_LIST)};
    if (hiprtc->CreateProgram(&c->program, unit->source, "kernels.hip", 0, NULL, NULL))
        job_fail(job, SPRAT_DEVICE_FAILED, "hiprtc could not start");
    if (hiprtc->CompileProgram(c->program, COUNT(options), options))
        job_fail(job, SPRAT_DEVICE_FAILED, "hiprtc failed: %s",
                 (const char *)fetch(job, c, hiprtc->GetProgramLogSize, hiprtc->GetProgramLog).data);
    unit->module.binary = fetch(job, c, hiprtc->GetCodeSize, hiprtc->GetCode);
    end_compilation(c);
}
