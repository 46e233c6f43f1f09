/* Finds the C compiler and runs it. */
#include "backend/cpu/cpu.h"
#include "base/file.h"
#include "base/system.h"
#include "device/cpu/library.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *find_program(Job *job, const char *name) {
    if (strchr(name, '/')) return access(name, X_OK) ? NULL : name;
    for (const char *folders = getenv("PATH"); folders && *folders;) {
        int length = (int)strcspn(folders, ":");
        const char *path = job_format(job, "%.*s/%s", length, folders, name);
        if (length && !access(path, X_OK)) return path;
        folders += length + (folders[length] != 0);
    }
    return NULL;
}

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* On a Mac, Arm targets mean macOS. Any other target, anywhere, means Linux. */
static bool is_for_macos(const CpuTarget *target) { return ON_MACOS && is_arm(target); }

static bool is_native(const CpuTarget *target) {
    struct utsname host;
    return is_for_macos(target) || (!uname(&host) && !strcmp(host.machine, target->machine));
}

static const char *gcc_for(Job *job, const CpuTarget *target) {
    return is_native(target) ? "gcc" : job_format(job, "%s-linux-gnu-gcc", target->machine);
}

/* NULL if there is none. The Python package sets SPRAT_ZIG when the package ziglang is installed. */
static const char *choose_compiler(Job *job, const CpuTarget *target) {
    const char *const names[] = {gcc_for(job, target), "clang", is_native(target) ? "cc" : NULL, "zig",
                                 setting("SPRAT_ZIG")};
    const char *path = NULL;
    for (int i = 0; i < COUNT(names) && !path; i++) path = names[i] ? find_program(job, names[i]) : NULL;
    return path;
}

/* By its own name, or by that of the file that it leads to. */
static bool is_called(const char *path, const char *word) {
    char real[PATH_MAX];
    return strstr(strrchr(path, '/'), word) || (realpath(path, real) && strstr(strrchr(real, '/'), word));
}

/* gcc knows the levels of x86-64 by name only from version 11. */
static const char *spelled_out(Job *job, const char *flag, bool is_gcc) {
    bool is_v4 = !strcmp(flag, "-march=x86-64-v4");
    if (!is_v4 && strcmp(flag, "-march=x86-64-v3") != 0) return flag;
    return job_format(job, "-march=x86-64 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mlzcnt -mmovbe -mpopcnt%s%s",
                      is_v4 ? " -mavx512f -mavx512bw -mavx512cd -mavx512dq -mavx512vl" : "",
                      is_gcc ? " -mno-avx256-split-unaligned-load -mno-avx256-split-unaligned-store" : "");
}

static const char *target_flags(Job *job, const char *path, const CpuTarget *target) {
    if (is_for_macos(target)) return is_called(path, "zig") ? "cc --target=aarch64-macos" : "-arch arm64";
    if (is_called(path, "zig")) {
        char *model = job_format(job, "%s", is_arm(target) ? "baseline" : target->flag + strlen("-march="));
        for (char *dash; (dash = strchr(model, '-'));) *dash = '_';
        return job_format(job, "cc --target=%s-linux-gnu -mcpu=%s -rtlib=none", target->machine, model);
    }
    bool is_clang = is_called(path, "clang");
    const char *flags = spelled_out(job, target->flag, !is_clang && is_called(path, "gcc"));
    return is_clang && !is_native(target) ? job_format(job, "--target=%s-linux-gnu %s", target->machine, flags) : flags;
}

static const char common_flags[] = "-O2 -std=gnu11 -w -fPIC -shared -fwrapv -fno-math-errno "
                                   "-ffp-contract=fast -fno-stack-protector -fno-asynchronous-unwind-tables -pipe";

/* On Linux no C library is linked, so the kernels ask for no version of its functions, and load beside any. */
static const char *flags_for(Job *job, const CpuTarget *target) {
    return job_format(job, "%s%s", common_flags, is_for_macos(target) ? "" : " -nostdlib -s");
}

/* Cached kernels serve whichever compiler is found, or none. Only one that is asked for by name has its own. */
void cpu_find_compiler(Program *p, Cpu *cpu) {
    Job *job = p->job;
    const char *named = setting("SPRAT_CC"),
               *path = named ? find_program(job, named) : choose_compiler(job, cpu->target);
    struct stat file;
    if (named && (!path || stat(path, &file)))
        job_fail(job, SPRAT_UNAVAILABLE, "SPRAT_CC names '%s', which is not a program", named);
    p->compiler = job_format(job, "%s %s", cpu->target->flag, flags_for(job, cpu->target));
    if (named)
        p->compiler =
            job_format(job, "%s %s %lld %lld", p->compiler, path, (long long)file.st_size, (long long)file.st_mtime);
    if (!path) return;
    PUSH(job, cpu->command, path);
    for (char *flags = job_format(job, "%s %s", target_flags(job, path, cpu->target), flags_for(job, cpu->target));
         flags;)
        PUSH(job, cpu->command, strsep(&flags, " "));
}

typedef struct {
    char *folder;
    const char *source, *object, *log;
    MappedFile mapped;
} Workshop;

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind, UNUSED struct FTW *place) {
    return remove(path);
}

static void clear_workshop(void *resource) {
    Workshop *w = resource;
    file_unmap(&w->mapped);
    nftw(w->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static Workshop *open_workshop(Job *job) {
    Workshop *w = NEW(job, Workshop, 1);
    w->folder = job_format(job, "%s/sprat-XXXXXX", setting("TMPDIR") ? setting("TMPDIR") : "/tmp");
    if (!mkdtemp(w->folder)) job_fail(job, SPRAT_IO, "cannot make a folder like '%s': %s", w->folder, strerror(errno));
    job_defer(job, clear_workshop, w);
    w->source = job_format(job, "%s/kernels.c", w->folder);
    w->object = job_format(job, "%s/kernels.so", w->folder);
    w->log = job_format(job, "%s/log", w->folder);
    return w;
}

/* zig would otherwise keep a copy of every unit for good, and fail for a user who has no home. */
static char *const *environment_in(Job *job, const Workshop *w) {
    LIST(char *) variables = {0};
    PUSH(job, variables, job_format(job, "ZIG_GLOBAL_CACHE_DIR=%s", w->folder));
    PUSH(job, variables, job_format(job, "ZIG_LOCAL_CACHE_DIR=%s", w->folder));
    for (char **variable = environ; variable && *variable; variable++)
        if (strncmp(*variable, "ZIG_", 4) != 0 || !strstr(*variable, "_CACHE_DIR=")) PUSH(job, variables, *variable);
    PUSH(job, variables, NULL);
    return variables.items;
}

/* Returns the command's status, as waitpid gives it. */
static int run(Job *job, const char *const *command, const Workshop *w) {
    char *const *environment = environment_in(job, w);
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions)) job_fail(job, SPRAT_NO_MEMORY, "out of memory");
    pid_t child = 0;
    int failure = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, w->log, O_WRONLY | O_CREAT, 0600);
    if (!failure) failure = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!failure) failure = posix_spawn(&child, command[0], &actions, NULL, (char *const *)command, environment);
    posix_spawn_file_actions_destroy(&actions);
    if (failure) job_fail(job, SPRAT_UNAVAILABLE, "cannot run '%s': %s", command[0], strerror(failure));
    int status = 0; /* stays 0 in a host that ignores SIGCHLD; a failure then shows as a missing file */
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    return status;
}

static const char *describe_failure(Job *job, int status) {
    if (WIFSIGNALED(status)) return job_format(job, "was killed by signal %d", WTERMSIG(status));
    return status ? job_format(job, "failed with status %d", WEXITSTATUS(status)) : "wrote no library";
}

void cpu_compile(Job *job, const Program *p, Unit *unit) {
    const Cpu *cpu = p->traits.target;
    if (!cpu->command.count)
        job_fail(job, SPRAT_UNAVAILABLE,
                 "compiling for %s needs %s or clang on PATH, or a compiler named by SPRAT_CC; "
                 "in Python, `pip install ziglang` brings one",
                 cpu->target->name, gcc_for(job, cpu->target));
    Workshop *w = open_workshop(job);
    sprat_error err;
    if (file_write(w->source, unit->source, strlen(unit->source), &err)) job_raise(job, &err);
    bool is_zig = is_called(cpu->command.items[0], "zig"); /* which would spend seconds building a libgcc */
    const char *const tail[] = {w->source, "-o", w->object, is_zig || is_for_macos(cpu->target) ? NULL : "-lgcc", NULL};
    const char **command = NEW(job, const char *, cpu->command.count + COUNT(tail));
    memcpy(command, cpu->command.items, (size_t)cpu->command.count * sizeof *command);
    memcpy(command + cpu->command.count, tail, sizeof tail);
    int status = run(job, command, w);
    if (status || file_map(w->object, &w->mapped, NULL) ||
        !is_library_for(is_for_macos(cpu->target), (Bytes){w->mapped.data, w->mapped.size})) {
        file_unmap(&w->mapped);
        bool has_log = !file_map(w->log, &w->mapped, NULL) && w->mapped.size;
        job_fail(job, SPRAT_DEVICE_FAILED, "the C compiler '%s' %s%s%.*s", command[0], describe_failure(job, status),
                 has_log ? ": " : "", has_log ? (int)min64((int64_t)w->mapped.size, 900) : 0,
                 has_log ? (const char *)w->mapped.data : "");
    }
    unit->module.binary = (Bytes){w->mapped.data, w->mapped.size};
}
