#include "profile/sources.h"

#include <ctype.h>
#include <dirent.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void *path) { nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

const char *make_temporary_folder(Pool *pool) {
    const char *parent = getenv("TMPDIR");
    char *path = mkdtemp(pool_format(pool, "%s/sprat-XXXXXX", parent && *parent ? parent : "/tmp"));
    if (path) pool_own(pool, remove_folder, path);
    return path;
}

static bool is_in_name(char c) { return isalnum((unsigned char)c) || c == '_'; }

/* From the blank line before the function's name to the brace that closes it in the first column. */
static const char *definition(Pool *pool, const char *source, const char *name) {
    const char *call = pool_format(pool, "%s(", name), *start = strstr(source, call);
    while (start && start > source && is_in_name(start[-1])) start = strstr(start + 1, call);
    const char *end = start ? strstr(start, "\n}") : NULL;
    if (!end) return NULL;
    while (start > source && !(start - source >= 2 && strncmp(start - 2, "\n\n", 2) == 0)) start--;
    return pool_format(pool, "%.*s", (int)(end + 2 - start), start);
}

static void search_file(Pool *pool, const char *path, Report *report) {
    const char *source = pool_read_text(pool, path);
    for (int i = 0; source && i < report->kernel_count; i++)
        if (!report->sources[i])
            report->sources[i] = definition(pool, source, sprat_session_kernel(report->runner.session, i)->name);
}

static void search_folder(Pool *pool, const char *path, Report *report) {
    DIR *folder = opendir(path);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *inner = pool_format(pool, "%s/%s", path, entry->d_name);
        if (has_suffix(inner, ".c") || has_suffix(inner, ".cu") || has_suffix(inner, ".cl"))
            search_file(pool, inner, report);
        else if (entry->d_name[0] != '.' && entry->d_type != DT_LNK)
            search_folder(pool, inner, report);
    }
    closedir(folder);
}

void find_sources(Pool *pool, const char *dump_folder, Report *report) {
    report->sources = POOL_NEW(pool, const char *, report->kernel_count);
    search_folder(pool, dump_folder, report);
}
