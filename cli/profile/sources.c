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
static const char *definition(Job *job, const char *source, const char *name) {
    const char *start = find_name(source, name, "_("), *entry = find_name(source, name, "(");
    if (!start || !entry) return NULL;
    const char *end = strchrnul(entry, '\n');
    if (end[-1] != '}' && (end = strstr(end, "\n}"))) end += 2;
    while (start > source && !(start - source >= 2 && strncmp(start - 2, "\n\n", 2) == 0)) start--;
    return end ? job_format(job, "%.*s", (int)(end - start), start) : NULL;
}

static void search_file(Job *job, const char *path, Report *report) {
    const char *source = read_text(job, path);
    for (int i = 0; source && i < report->kernel_count; i++)
        if (!report->sources[i])
            report->sources[i] = definition(job, source, sprat_session_kernel(report->runner.session, i)->name);
}

static void search_folder(Job *job, const char *path, Report *report) {
    DIR *folder = opendir(path);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *inner = job_format(job, "%s/%s", path, entry->d_name);
        if (has_suffix(inner, ".c") || has_suffix(inner, ".cu") || has_suffix(inner, ".cl"))
            search_file(job, inner, report);
        else if (entry->d_name[0] != '.' && entry->d_type != DT_LNK)
            search_folder(job, inner, report);
    }
    closedir(folder);
}

void find_sources(Job *job, const char *dump_folder, Report *report) {
    report->sources = NEW(job, const char *, report->kernel_count);
    search_folder(job, dump_folder, report);
}
