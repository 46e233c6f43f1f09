/* Reading files by mapping them, and writing them so that they appear whole or not at all. */
#pragma once

#include "base/job.h"

/* Zero is the empty mapping. */
typedef struct {
    const void *data; /* aligned to a page; NULL for an empty file */
    size_t size;
} MappedFile;

/* Maps a regular file, read-only. Messages name the path. */
sprat_status file_map(const char *path, MappedFile *file, sprat_error *err);
void file_unmap(MappedFile *file);

/* A mapping shows whatever is later written to its file, and ends the process if that shrinks. A copy does not. */
typedef enum { FILE_COPIED, FILE_MAPPED } FileHold;

/* A file's contents, for as long as the job lives. */
MappedFile file_for_job(Job *job, const char *path, FileHold hold);

/* A file that is on its way to `path`, which must outlive it. */
typedef struct {
    const char *path;
    char *temporary;
    int descriptor;
    bool has_name;
} NewFile;

/* After file_begin succeeds, end with file_commit or file_abandon. A commit that fails abandons the file. `durable`
 * waits for the disk first, so that not even a power cut leaves a part of it. */
sprat_status file_begin(const char *path, NewFile *file, sprat_error *err);
sprat_status file_append(NewFile *file, const void *data, size_t size, sprat_error *err);
sprat_status file_commit(NewFile *file, bool durable, sprat_error *err);
void file_abandon(NewFile *file);

/* All three steps, without waiting for the disk. */
sprat_status file_write(const char *path, const void *data, size_t size, sprat_error *err);

/* $XDG_CACHE_HOME/sprat or ~/.cache/sprat, which is not made; NULL if neither variable is set. */
const char *default_cache_folder(Job *job);

/* Like mkdir -p. */
sprat_status make_directories(const char *path, sprat_error *err);

/* Writes all of `data`, or returns false with errno set. */
bool write_fully(int descriptor, const void *data, size_t size);
