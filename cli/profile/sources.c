#include "profile/profile.h"
#include "support/files.h"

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

void find_sources(Job *job, const char *path, const json_t *kernels) {
    bool is_source = has_suffix(path, ".c") || has_suffix(path, ".cu") || has_suffix(path, ".cl");
    const char *source = is_source ? read_text(job, path) : NULL;
    json_t *kernel;
    size_t i;
    json_array_foreach (kernels, i, kernel)
        if (source && !text_in(kernel, "source"))
            json_object_set_new(kernel, "source", json_text(definition(job, source, text_in(kernel, "name"))));
    DIR *folder = opendir(path);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && entry->d_type != DT_LNK)
            find_sources(job, job_format(job, "%s/%s", path, entry->d_name), kernels);
    closedir(folder);
}
