#include "fakes/compiler.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef enum { SOURCE, OBJECT, LOG, FILES } File;
typedef char Path[sizeof P_tmpdir + 32];

static Contents contents_of(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    off_t size = file < 0 ? 0 : lseek(file, 0, SEEK_END);
    Contents contents = {calloc((size_t)size + 1, 1), (size_t)size};
    if (!contents.data || (size && pread(file, contents.data, contents.size, 0) != size)) abort();
    if (file >= 0) close(file);
    return contents;
}

static void run_script(const char *architecture, Path *paths, int log) {
    static const char name[] = "compile.py";
    Dl_info self;
    char script[PATH_MAX];
    dladdr(name, &self);
    snprintf(script, sizeof script, "%.*s/%s", (int)(strrchr(self.dli_fname, '/') - self.dli_fname), self.dli_fname,
             name);
    char *command[] = {"python3", "-SI", script, (char *)architecture, paths[SOURCE], paths[OBJECT], NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
    pid_t child;
    if (posix_spawnp(&child, command[0], &actions, NULL, command, environ))
        dprintf(log, "the emulator needs python3");
    else
        waitpid(child, NULL, 0);
    posix_spawn_file_actions_destroy(&actions);
}

Compiled compile_for_emulator(const char *architecture, const char *source) {
    Path paths[FILES];
    int files[FILES];
    for (int i = 0; i < FILES; i++) {
        snprintf(paths[i], sizeof paths[i], P_tmpdir "/sprat-emulated-XXXXXX");
        if ((files[i] = mkostemp(paths[i], O_CLOEXEC)) < 0) abort();
    }
    dprintf(files[SOURCE], "%s", source);
    run_script(architecture, paths, files[LOG]);
    Compiled compiled = {contents_of(paths[OBJECT]), contents_of(paths[LOG])};
    for (int i = 0; i < FILES; i++) close(files[i]), unlink(paths[i]);
    return compiled;
}

void compiled_free(Compiled *compiled) {
    free(compiled->object.data);
    free(compiled->log.data);
}
