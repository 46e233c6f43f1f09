#include "support/files.h"

#include "base/file.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

Span read_file(Job *job, const char *path) {
    FILE *file = fopen(path, "rbe");
    if (!file) return (Span){0};
    struct stat status;
    size_t capacity = (fstat(fileno(file), &status) == 0 ? (size_t)status.st_size : 0) + BUFSIZ, size = 0;
    uint8_t *data = NULL;
    for (; !feof(file) && !ferror(file); capacity *= 2) {
        uint8_t *larger = job_borrow(job, capacity + 1);
        if (size) memcpy(larger, data, size);
        job_return(job, data);
        data = larger;
        size += fread(data + size, 1, capacity - size, file);
    }
    int cause = ferror(file) ? errno : 0;
    fclose(file);
    errno = cause;
    return cause ? (Span){0} : (Span){data, size};
}

const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

const char *cache_path(Job *job, const char *name) {
    const char *folder = default_cache_folder(job);
    if (!folder) job_fail(job, SPRAT_IO, "no cache folder: set HOME or XDG_CACHE_HOME");
    return job_format(job, "%s/%s", folder, name);
}

bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_exists(const char *path) { return access(path, F_OK) == 0; }

bool has_prefix(const char *text, const char *prefix) { return strncasecmp(text, prefix, strlen(prefix)) == 0; }

bool has_suffix(const char *text, const char *suffix) {
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

void make_parents(Job *job, const char *path) {
    MUST(job, make_directories, job_format(job, "%.*s", (int)(strrchr(path, '/') - path), path));
}

void write_text(Job *job, const char *path, const char *text) {
    make_parents(job, path);
    MUST(job, file_write, path, text, strlen(text));
}

static Draft *_Atomic newest_draft;

void drafts_abandon(void) {
    for (const Draft *draft = newest_draft; draft; draft = draft->older)
        if (draft->temporary) unlink(draft->temporary);
}

/* Jobs nest, and release the newest first. */
static void discard(void *resource) {
    Draft *draft = resource;
    if (draft->stream) fclose(draft->stream);
    if (draft->temporary) unlink(draft->temporary);
    newest_draft = draft->older;
}

_Noreturn static void cannot_write(Job *job, const Draft *draft) {
    job_fail(job, SPRAT_IO, "cannot write %s: %s", draft->path, strerror(errno ? errno : EIO));
}

Draft *draft_open(Job *job, const char *path) {
    static unsigned serial;
    char *target = realpath(path, NULL); /* a link stays a link */
    job_defer(job, free, target);
    Draft *draft = NEW(job, Draft, 1);
    *draft = (Draft){.path = target ? target : path, .older = newest_draft};
    job_defer(job, discard, draft);
    newest_draft = draft;

    /* Renaming over a device or a pipe would replace it, so those are written in place. */
    struct stat status;
    bool is_in_place = stat(path, &status) == 0 && !S_ISREG(status.st_mode);
    do {
        const char *temporary = job_format(job, "%s.%d-%u.part", draft->path, (int)getpid(), serial++);
        draft->stream = is_in_place ? fopen(path, "wbe") : fopen(temporary, "wbxe");
        if (draft->stream && !is_in_place) draft->temporary = temporary;
    } while (!draft->stream && errno == EEXIST);
    if (!draft->stream) cannot_write(job, draft);
    return draft;
}

void draft_close(Job *job, Draft *draft) {
    bool failed = draft->stream && ferror(draft->stream) | fclose(draft->stream);
    draft->stream = NULL;
    if (failed) cannot_write(job, draft);
}

void draft_publish(Job *job, Draft *draft) {
    draft_close(job, draft);
    if (draft->temporary && rename(draft->temporary, draft->path) != 0) cannot_write(job, draft);
    draft->temporary = NULL;
}
