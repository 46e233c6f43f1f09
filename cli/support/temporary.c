#include "support/temporary.h"
#include "base/system.h"
#include "support/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_PASSES = 16 }; /* a compiler may be writing still */

static char folder[PATH_MAX];

/* nftw and readdir allocate, which a signal handler must not. */
static void remove_tree(int parent, const char *name) {
    if (unlinkat(parent, name, 0) == 0) return;
    for (int pass = 0, inside; pass < MOST_PASSES && unlinkat(parent, name, AT_REMOVEDIR) != 0; pass++) {
        if ((inside = openat(parent, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)) < 0) return;
        struct dirent entries[8], *entry;
        for (long size; (size = read_entries(inside, entries, sizeof entries)) > 0;)
            for (long at = 0; at < size; at += entry->d_reclen) {
                entry = (struct dirent *)((char *)entries + at);
                if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
                    remove_tree(inside, entry->d_name);
            }
        close(inside);
    }
}

void temporary_end(void) {
    if (*folder) remove_tree(AT_FDCWD, folder);
}

static void on_signal(int number) {
    drafts_abandon();
    temporary_end();
    signal(number, SIG_DFL); /* NVRTC puts this handler back without SA_RESETHAND */
    raise(number);
}

void temporary_begin(void) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND}, before;
    for (int i = 0; i < COUNT(signals); i++)
        if (sigaction(signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(signals[i], &action, NULL);
    snprintf(folder, sizeof folder, "%s/sprat-XXXXXX", setting("TMPDIR") ? setting("TMPDIR") : "/tmp");
    if (mkdtemp(folder))
        setenv("TMPDIR", folder, 1);
    else
        *folder = '\0';
}

const char *temporary_folder(void) { return *folder ? folder : NULL; }
