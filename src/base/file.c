#include "base/file.h"

#include "base/system.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static sprat_status system_error(sprat_error *err, const char *action, const char *path) {
    return error_set(err, errno == ENOMEM ? SPRAT_NO_MEMORY : SPRAT_IO, "cannot %s '%s': %s", action, path,
                     strerror(errno));
}

static void *map_whole(int descriptor, size_t size) { return mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0); }

/* Holes stay holes. */
static bool copy_contents(int from, int to, off_t size) {
    for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0 && at < size;) {
        if (lseek(to, at, SEEK_SET) < 0) return false;
        size_t rest = (size_t)(size - at);
        if (!copy_in_kernel(from, &at, to, rest)) return false;
        if (at == size) return true;
    }
    return errno == ENXIO && !ftruncate(to, size);
}

/* A file with no name is gone with its mapping, and the system need not keep in memory the parts that are not in use.
 */
static void *copy_to_disk(int descriptor, size_t size) {
    struct rlimit most;
    if (getrlimit(RLIMIT_FSIZE, &most) || size > most.rlim_cur) return MAP_FAILED; /* or a signal would end us */
    const char *chosen = secure_getenv("TMPDIR");                                  /* /tmp is often memory itself */
    int copy = open(chosen && *chosen ? chosen : "/var/tmp", O_RDWR | O_TMPFILE | O_EXCL | O_CLOEXEC, 0600);
    if (copy < 0) return MAP_FAILED;
    void *data = copy_contents(descriptor, copy, (off_t)size) ? map_whole(copy, size) : MAP_FAILED;
    close(copy);
    return data;
}

/* The pages are shared ones, so that pages_discard leaves their contents, as it does a file's. */
static void *copy_to_memory(int descriptor, size_t size) {
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    for (size_t done = 0; data != MAP_FAILED && done < size;) {
        ssize_t count = pread(descriptor, data + done, size - done, (off_t)done);
        if (count > 0) done += (size_t)count;
        if (count > 0 || (count < 0 && errno == EINTR)) continue;
        munmap(data, size);
        return MAP_FAILED;
    }
    return data;
}

static void *copy_whole(int descriptor, size_t size) {
    enum { LEAST_ON_DISK = 16 << 20 };
    void *data = size >= LEAST_ON_DISK ? copy_to_disk(descriptor, size) : MAP_FAILED;
    return data == MAP_FAILED ? copy_to_memory(descriptor, size) : data;
}

static bool has_changed(int descriptor, const struct stat *before) {
    struct stat now;
    return fstat(descriptor, &now) || now.st_size != before->st_size || now.st_mtim.tv_sec != before->st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != before->st_mtim.tv_nsec;
}

static sprat_status hold_descriptor(int descriptor, const char *path, FileHold hold, MappedFile *file,
                                    sprat_error *err) {
    struct stat info;
    if (fstat(descriptor, &info)) return system_error(err, "read", path);
    if (!S_ISREG(info.st_mode))
        return error_set(err, SPRAT_IO, "cannot read '%s': it is %s", path,
                         S_ISDIR(info.st_mode) ? "a folder" : "not a regular file");
    if (!info.st_size) return SPRAT_OK;
    void *data = (hold == FILE_COPIED ? copy_whole : map_whole)(descriptor, (size_t)info.st_size);
    if (data != MAP_FAILED) *file = (MappedFile){data, (size_t)info.st_size};
    if (hold == FILE_COPIED && has_changed(descriptor, &info)) {
        file_unmap(file);
        return error_set(err, SPRAT_IO, "cannot read '%s': it is being written", path);
    }
    return data == MAP_FAILED ? system_error(err, "read", path) : SPRAT_OK;
}

static sprat_status hold_file(const char *path, FileHold hold, MappedFile *file, sprat_error *err) {
    *file = (MappedFile){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* opening a FIFO must not wait */
    if (descriptor < 0) return system_error(err, "open", path);
    sprat_status status = hold_descriptor(descriptor, path, hold, file, err);
    close(descriptor);
    return status;
}

sprat_status file_map(const char *path, MappedFile *file, sprat_error *err) {
    return hold_file(path, FILE_MAPPED, file, err);
}

static void unmap(void *file) { file_unmap(file); }

MappedFile file_for_job(Job *job, const char *path, FileHold hold) {
    if (!path) job_fail(job, SPRAT_INVALID, "the path is NULL");
    MappedFile *file = NEW(job, MappedFile, 1);
    job_defer(job, unmap, file);
    sprat_error err;
    if (hold_file(path, hold, file, &err)) job_raise(job, &err);
    return *file;
}

void file_unmap(MappedFile *file) {
    if (file->data) munmap((void *)file->data, file->size);
    *file = (MappedFile){0};
}

enum { TEMPORARY_NAME_SIZE = 48 };

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

/* Creates the file under a temporary name, or gives one to the file that is open. */
static bool take_a_name(NewFile *file) {
    static atomic_uint serial;
    char open_file[32];
    snprintf(open_file, sizeof open_file, "/proc/self/fd/%d", file->descriptor);
    int length = folder_length(file->path);
    do {
        snprintf(file->temporary, (size_t)length + TEMPORARY_NAME_SIZE, "%.*s.sprat-%d-%u.partial", length, file->path,
                 (int)getpid(), serial++);
        if (file->descriptor >= 0)
            file->has_name = !linkat(AT_FDCWD, open_file, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW);
        else
            file->has_name =
                (file->descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) >= 0;
    } while (!file->has_name && errno == EEXIST);
    return file->has_name;
}

/* Where the file system allows, the file has no name until it is whole, so that not even a kill leaves any of it. */
sprat_status file_begin(const char *path, NewFile *file, sprat_error *err) {
    struct stat info;
    if (!stat(path, &info) && !S_ISREG(info.st_mode))
        return error_set(err, SPRAT_IO, "cannot write '%s': it exists and is not a regular file", path);
    size_t size = (size_t)folder_length(path) + TEMPORARY_NAME_SIZE;
    *file = (NewFile){.path = path, .temporary = malloc(size), .descriptor = -1};
    if (!file->temporary) return out_of_memory(err);
    snprintf(file->temporary, size, "%.*s.", folder_length(path), path);
    if (!access("/proc/self/fd", X_OK))
        file->descriptor = open(file->temporary, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    if (file->descriptor >= 0 || take_a_name(file)) return SPRAT_OK;
    sprat_status status = system_error(err, "write", path);
    file_abandon(file);
    return status;
}

bool write_fully(int descriptor, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(descriptor, (const char *)data + done, size - done);
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) done += (size_t)written;
    }
    return true;
}

sprat_status file_append(NewFile *file, const void *data, size_t size, sprat_error *err) {
    return write_fully(file->descriptor, data, size) ? SPRAT_OK : system_error(err, "write", file->path);
}

sprat_status file_commit(NewFile *file, bool durable, sprat_error *err) {
    bool written = !durable || !fdatasync(file->descriptor) || errno == EINVAL;
    written = written && (file->has_name || take_a_name(file));
    written = !close(file->descriptor) && written;
    file->descriptor = -1;
    if (!written || rename(file->temporary, file->path)) {
        sprat_status status = system_error(err, "write", file->path);
        file_abandon(file);
        return status;
    }
    free(file->temporary);
    file->temporary = NULL;
    return SPRAT_OK;
}

void file_abandon(NewFile *file) {
    if (!file->temporary) return;
    if (file->descriptor >= 0) close(file->descriptor);
    if (file->has_name) unlink(file->temporary);
    free(file->temporary);
    file->temporary = NULL;
}

sprat_status file_write(const char *path, const void *data, size_t size, sprat_error *err) {
    NewFile file = {0};
    sprat_status status = file_begin(path, &file, err);
    if (!file.temporary) return status;
    status = file_append(&file, data, size, err);
    if (status == SPRAT_OK) return file_commit(&file, false, err);
    file_abandon(&file);
    return status;
}

const char *default_cache_folder(Job *job) {
    const char *base = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
    if (base && *base == '/') return job_format(job, "%s/sprat", base);
    return home && *home ? job_format(job, "%s/.cache/sprat", home) : NULL;
}

sprat_status make_directories(const char *path, sprat_error *err) {
    char prefix[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof prefix) return error_set(err, SPRAT_IO, "cannot make the folder '%.80s...': too long", path);
    for (size_t end = 1; end <= length; end++) {
        if (path[end] && path[end] != '/') continue;
        memcpy(prefix, path, end);
        prefix[end] = 0;
        struct stat info;
        if (!stat(prefix, &info) && S_ISDIR(info.st_mode)) continue;
        if (!mkdir(prefix, 0777)) continue;
        if (errno != EEXIST || stat(prefix, &info) || !S_ISDIR(info.st_mode)) /* or else another process won */
            return system_error(err, "make the folder", prefix);
    }
    return SPRAT_OK;
}
