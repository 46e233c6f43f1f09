#include "support/files.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool system_failure(sprat_error *err, const char *action, const char *path, int cause) {
    return FAIL(err, cause == ENOMEM ? SPRAT_NO_MEMORY : SPRAT_IO, "cannot %s %s: %s", action, path, strerror(cause));
}

bool read_whole_file(const char *path, Span *contents, sprat_error *err) {
    FILE *file = fopen(path, "rbe");
    if (!file) return system_failure(err, "open", path, errno);
    struct stat status;
    bool is_sized = fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode);
    size_t capacity = is_sized ? (size_t)status.st_size + 1 : 1 << 16, size = 0;
    uint8_t *data = NULL;
    int cause = 0;
    for (; !cause && !feof(file); capacity *= 2) {
        uint8_t *grown = realloc(data, capacity);
        if (!grown) {
            cause = ENOMEM;
            break;
        }
        data = grown;
        size += fread(data + size, 1, capacity - size, file);
        if (ferror(file)) cause = errno;
    }
    fclose(file);
    if (cause) {
        free(data);
        return system_failure(err, "read", path, cause);
    }
    *contents = (Span){data, size};
    return true;
}

const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool cache_path(const char *name, char path[PATH_MAX], sprat_error *err) {
    const char *cache = setting("XDG_CACHE_HOME"), *home = setting("HOME");
    bool has_cache = cache && cache[0] == '/';
    if (!has_cache && !home) return FAIL(err, SPRAT_IO, "no cache folder: set HOME or XDG_CACHE_HOME");
    int length = snprintf(path, PATH_MAX, "%s%s/sprat/%s", has_cache ? cache : home, has_cache ? "" : "/.cache", name);
    return length < PATH_MAX || system_failure(err, "use", path, ENAMETOOLONG);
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

bool make_parents(const char *path, sprat_error *err) {
    char partial[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof partial) return system_failure(err, "make", path, ENAMETOOLONG);
    for (size_t end = 1; end < length; end++) {
        if (path[end] != '/') continue;
        memcpy(partial, path, end);
        partial[end] = '\0';
        if (mkdir(partial, 0777) != 0 && errno != EEXIST) return system_failure(err, "make", partial, errno);
    }
    return true;
}

static Draft *_Atomic newest_draft;

void drafts_abandon(void) {
    for (const Draft *draft = newest_draft; draft; draft = draft->older) unlink(draft->temporary);
}

static void forget(Draft *draft) {
    if (newest_draft == draft) newest_draft = draft->older;
    for (Draft *newer = newest_draft; newer; newer = newer->older)
        if (newer->older == draft) newer->older = draft->older;
    draft->temporary[0] = '\0';
}

bool draft_open(Draft *draft, const char *path, sprat_error *err) {
    static atomic_uint serial;
    *draft = (Draft){.older = newest_draft};
    if (!realpath(path, draft->path)) snprintf(draft->path, PATH_MAX, "%s", path); /* a link stays a link */

    /* Renaming over a device or a pipe would replace it, so those are written in place. */
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        draft->stream = fopen(path, "wbe");
        return draft->stream || system_failure(err, "write", path, errno);
    }
    do {
        int length = snprintf(draft->temporary, PATH_MAX, "%s.%d-%u.part", draft->path, (int)getpid(), serial++);
        errno = ENAMETOOLONG;
        if (length < PATH_MAX) draft->stream = fopen(draft->temporary, "wbxe");
    } while (!draft->stream && errno == EEXIST);
    if (!draft->stream) {
        forget(draft);
        return system_failure(err, "write", path, errno);
    }
    newest_draft = draft;
    return true;
}

bool draft_close(Draft *draft, sprat_error *err) {
    if (!draft->stream) return true;
    bool failed = ferror(draft->stream);
    failed |= fclose(draft->stream) != 0;
    draft->stream = NULL;
    return !failed || system_failure(err, "write", draft->path, errno ? errno : EIO);
}

bool draft_publish(Draft *draft, sprat_error *err) {
    bool ok = draft_close(draft, err);
    if (ok && draft->temporary[0] && rename(draft->temporary, draft->path) != 0)
        ok = system_failure(err, "write", draft->path, errno);
    if (ok) forget(draft);
    draft_discard(draft);
    return ok;
}

void draft_discard(Draft *draft) {
    if (draft->stream) fclose(draft->stream);
    if (draft->temporary[0]) unlink(draft->temporary);
    draft->stream = NULL;
    forget(draft);
}
