/* Finds the C compiler and runs it. */
#include "base/file.h"
#include "backend/cpu/cpu.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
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

static const char *choose_compiler(Job *job, const CpuTarget *target, bool native) {
    const char *chosen = getenv("SPRAT_CC"), *cross = job_format(job, "%s-linux-gnu-gcc", target->machine);
    if (chosen && *chosen) {
        const char *path = find_program(job, chosen);
        if (!path) job_fail(job, SPRAT_UNAVAILABLE, "SPRAT_CC names '%s', which is not a program", chosen);
        return path;
    }
    const char *const names[] = {native ? "gcc" : cross, "clang", native ? "cc" : cross};
    for (int i = 0; i < COUNT(names); i++) {
        const char *path = find_program(job, names[i]);
        if (path) return path;
    }
    job_fail(job, SPRAT_UNAVAILABLE, "compiling for %s needs %s or clang on PATH, or a compiler named by SPRAT_CC",
             target->name, names[0]);
}

void cpu_find_compiler(Program *p, Cpu *cpu) {
    static const char *const flags[] = {"-O2",
                                        "-std=gnu11",
                                        "-w",
                                        "-fPIC",
                                        "-shared",
                                        "-nostartfiles",
                                        "-s",
                                        "-fwrapv",
                                        "-fno-math-errno",
                                        "-ffp-contract=fast",
                                        "-fno-stack-protector",
                                        "-fno-asynchronous-unwind-tables",
                                        "-pipe"};
    struct utsname host;
    bool native = !uname(&host) && !strcmp(host.machine, cpu->target->machine);
    const char *path = choose_compiler(p->job, cpu->target, native);
    PUSH(p->job, cpu->command, path);
    if (!native && strstr(strrchr(path, '/'), "clang")) {
        PUSH(p->job, cpu->command, job_format(p->job, "--target=%s-linux-gnu", cpu->target->machine));
    }
    PUSH(p->job, cpu->command, cpu->target->flag);
    for (int i = 0; i < COUNT(flags); i++) PUSH(p->job, cpu->command, flags[i]);

    struct stat file = {0};
    stat(path, &file);
    Text identity = {.job = p->job};
    text_printf(&identity, "%lld %lld", (long long)file.st_size, (long long)file.st_mtime);
    for (int i = 0; i < cpu->command.count; i++) text_printf(&identity, " %s", cpu->command.items[i]);
    p->compiler = text_string(&identity);
}

typedef struct {
    char *folder;
    const char *source, *object, *log;
    MappedFile mapped;
} Workshop;

static void clear_workshop(void *resource) {
    Workshop *w = resource;
    file_unmap(&w->mapped);
    const char *const files[] = {w->source, w->object, w->log};
    for (int i = 0; i < COUNT(files); i++)
        if (files[i]) unlink(files[i]);
    rmdir(w->folder);
}

static Workshop *open_workshop(Job *job) {
    Workshop *w = NEW(job, Workshop, 1);
    const char *temporary = getenv("TMPDIR");
    w->folder = job_format(job, "%s/sprat-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    if (!mkdtemp(w->folder)) job_fail(job, SPRAT_IO, "cannot make a folder like '%s': %s", w->folder, strerror(errno));
    job_defer(job, clear_workshop, w);
    w->source = job_format(job, "%s/kernels.c", w->folder);
    w->object = job_format(job, "%s/kernels.so", w->folder);
    w->log = job_format(job, "%s/log", w->folder);
    return w;
}

/* Returns the command's status, as waitpid gives it. */
static int run(Job *job, const char *const *command, const char *log) {
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions)) job_fail(job, SPRAT_NO_MEMORY, "out of memory");
    pid_t child = 0;
    int failure = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
    if (!failure) failure = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!failure) failure = posix_spawn(&child, command[0], &actions, NULL, (char *const *)command, environ);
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

static bool is_elf(MappedFile file) { return file.size > SELFMAG && !memcmp(file.data, ELFMAG, SELFMAG); }

void cpu_compile(Job *job, const Program *p, Unit *unit) {
    const Cpu *cpu = p->traits.target;
    Workshop *w = open_workshop(job);
    sprat_error err;
    if (file_write(w->source, unit->source, strlen(unit->source), &err)) job_raise(job, &err);
    const char *const tail[] = {w->source, "-o", w->object, "-lm", NULL};
    const char **command = NEW(job, const char *, cpu->command.count + COUNT(tail));
    memcpy(command, cpu->command.items, (size_t)cpu->command.count * sizeof *command);
    memcpy(command + cpu->command.count, tail, sizeof tail);
    int status = run(job, command, w->log);
    if (status || file_map(w->object, &w->mapped, NULL) || !is_elf(w->mapped)) {
        file_unmap(&w->mapped);
        bool has_log = !file_map(w->log, &w->mapped, NULL) && w->mapped.size;
        job_fail(job, SPRAT_DEVICE_FAILED, "the C compiler '%s' %s%s%.*s", command[0], describe_failure(job, status),
                 has_log ? ": " : "", has_log ? (int)min64((int64_t)w->mapped.size, 900) : 0,
                 has_log ? (const char *)w->mapped.data : "");
    }
    unit->module.binary = (Bytes){w->mapped.data, w->mapped.size};
}
