/* Opens NVRTC and compiles with it. That needs no GPU and no driver. */
#include "backend/cuda/cuda.h"

#include "base/system.h"
#include "device/driver.h"
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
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

typedef LIST(const char *) Paths;

static void free_glob(void *found) { globfree(found); }

static void add_matches(Job *job, Paths *paths, const char *pattern) {
    glob_t *found = NEW(job, glob_t, 1);
    job_defer(job, free_glob, found);
    if (glob(pattern, 0, NULL, found)) return;
    for (size_t i = found->gl_pathc; i > 0; i--) PUSH(job, *paths, found->gl_pathv[i - 1]);
}

/* The folder above the one that holds `file`. A relative name may mean another place by now. */
static const char *above(Job *job, const char *file) {
    return file && *file == '/' ? job_format(job, "%.*s/..", (int)(strrchr(file, '/') - file), file) : NULL;
}

/* The system's, and then those of pip's nvidia-cuda-nvrtc: beside our own package, or in the running program's or the
 * active environment. */
static Paths usual_places(Job *job) {
    static const char *const names[] = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"};
    Paths paths = {0};
    for (int i = 0; i < COUNT(names); i++) PUSH(job, paths, names[i]);
    add_matches(job, &paths, "/usr/local/cuda/lib64/libnvrtc.so*");
    add_matches(job, &paths, "/usr/local/cuda-*/lib64/libnvrtc.so.??");
    Dl_info self = {0};
    dladdr(slots, &self);
    const char *packages = above(job, self.dli_fname);
    const char *environments[] = {above(job, (const char *)getauxval(AT_EXECFN)), secure_getenv("VIRTUAL_ENV"),
                                  secure_getenv("CONDA_PREFIX")};
    if (getauxval(AT_SECURE)) return paths;
    if (packages) add_matches(job, &paths, job_format(job, "%s/nvidia/*/lib/libnvrtc.so.??", packages));
    for (int i = 0; i < COUNT(environments); i++)
        if (environments[i] && *environments[i])
            add_matches(job, &paths,
                        job_format(job, "%s/lib/python3*/site-packages/nvidia/*/lib/libnvrtc.so.??", environments[i]));
    return paths;
}

/* As 12030 for CUDA 12.3. Without a driver, any NVRTC will do. */
static int driver_version(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    int (*get)(int *) = library ? dlsym(library, "cuDriverGetVersion") : NULL, version = 0;
    return get && !get(&version) && version ? version : INT_MAX;
}

/* A driver runs the machine code of any NVRTC up to its own major version, and the PTX of any that is no newer. */
typedef enum { UNUSABLE, RUNS_ELSEWHERE, RUNS_AS_MACHINE_CODE, RUNS_AS_BOTH } Fitness;

static Fitness fitness(int major, int minor, int driver) {
    return 1000 * major + 10 * minor <= driver ? RUNS_AS_BOTH
           : major == driver / 1000            ? RUNS_AS_MACHINE_CODE
                                               : RUNS_ELSEWHERE;
}

/* NVRTC asks for these by name alone, and a wheel's folder is not on the library path. */
static void open_builtins(Job *job, const char *path, int major, int minor) {
    const char *slash = strrchr(path, '/');
    if (slash)
        dlopen(job_format(job, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - path), path, major, minor),
               RTLD_NOW | RTLD_LOCAL);
}

/* The libraries stay open: NVRTC is slow to load, and does not expect to be unloaded. */
void cuda_find_compiler(Program *p, Cuda *cuda) {
    const char *chosen = getenv("SPRAT_NVRTC"), *path = NULL;
    bool is_chosen = chosen && *chosen;
    Paths paths = is_chosen ? (Paths){&chosen, 1} : usual_places(p->job);
    Fitness best = UNUSABLE;
    int major = 0, minor = 0, driver = is_chosen ? INT_MAX : driver_version();
    for (int i = 0; i < paths.count && best != RUNS_AS_BOTH; i++) {
        Nvrtc nvrtc;
        void *library = dlopen(paths.items[i], RTLD_NOW | RTLD_LOCAL);
        if (!library || driver_bind(library, slots, COUNT(slots), &nvrtc) || nvrtc.Version(&major, &minor) ||
            !knows(p->job, &nvrtc, cuda->architecture) || fitness(major, minor, driver) <= best)
            continue;
        best = fitness(major, minor, driver);
        path = paths.items[i];
        cuda->nvrtc = job_copy(p->job, &nvrtc, sizeof nvrtc);
    }
    if (!path && major)
        job_fail(p->job, SPRAT_UNAVAILABLE, "NVRTC %d.%d cannot compile for sm_%d: %s", major, minor,
                 cuda->architecture,
                 cuda->architecture < 75 ? "NVRTC 12 is the last for GPUs before sm_75"
                                         : "use a newer NVRTC, or name an older target, such as cuda:sm_80");
    if (!path)
        job_fail(p->job, SPRAT_UNAVAILABLE,
                 "compiling for CUDA needs NVRTC 12 or later: no %s was found; install pip's nvidia-cuda-nvrtc, or "
                 "give its path in SPRAT_NVRTC",
                 is_chosen ? chosen : "libnvrtc.so");
    cuda->nvrtc->Version(&major, &minor);
    open_builtins(p->job, path, major, minor);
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
