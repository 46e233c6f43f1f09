#include "profile/sources.h"

#include <ctype.h>
#include <dirent.h>
#include <string.h>

static bool is_in_name(char c) { return isalnum((unsigned char)c) || c == '_'; }

/* The first place where the name starts a word and is followed by one of these characters, or NULL. */
static const char *find_name(const char *source, const char *name, const char *followers) {
    for (const char *at = source; *name && (at = strstr(at, name)); at++) {
        char next = at[strlen(name)];
        if ((at == source || !is_in_name(at[-1])) && next && strchr(followers, next)) return at;
    }
    return NULL;
}

/* From the blank line before the kernel's first helper, NAME_something, to the brace that closes the kernel. */
static const char *definition(Pool *pool, const char *source, const char *name) {
    const char *start = find_name(source, name, "_("), *entry = find_name(source, name, "(");
    if (!start || !entry) return NULL;
    const char *end = strchrnul(entry, '\n');
    if (end[-1] != '}' && (end = strstr(end, "\n}"))) end += 2;
    while (start > source && !(start - source >= 2 && strncmp(start - 2, "\n\n", 2) == 0)) start--;
    return end ? pool_string(pool, (Span){(const uint8_t *)start, (size_t)(end - start)}) : NULL;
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
