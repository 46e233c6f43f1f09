/* Reading whole files, and writing them so that they appear complete or not at all. */
#pragma once

#include "support/failure.h"
#include <stdio.h>

typedef struct {
    const uint8_t *data;
    size_t size;
} Span;

/* Reads pipes too, and puts a NUL after the contents, which job_return may give back. No data, and errno, on failure.
 */
Span read_file(Job *job, const char *path);
static inline char *read_text(Job *job, const char *path) { return (char *)read_file(job, path).data; }

/* A variable of the environment, or NULL if it is unset or empty. */
const char *setting(const char *name);

/* $XDG_CACHE_HOME/sprat/NAME. It is not made. */
const char *cache_path(Job *job, const char *name);

bool is_folder(const char *path);
bool path_exists(const char *path);
bool has_prefix(const char *text, const char *prefix); /* in either case */
bool has_suffix(const char *text, const char *suffix);

/* Makes each missing folder of the path, up to its last slash. */
void make_parents(Job *job, const char *path);
void write_text(Job *job, const char *path, const char *text); /* which makes them too */

/* A file that is written under another name until it is published. Otherwise it goes with its job. */
typedef struct Draft {
    FILE *stream;
    const char *path, *temporary; /* a device or a pipe has no temporary */
    struct Draft *older;
} Draft;

Draft *draft_open(Job *job, const char *path);

/* Closes the stream, and fails if any write did. */
void draft_close(Job *job, Draft *draft);
void draft_publish(Job *job, Draft *draft);

/* Removes every draft that is not published. For a signal handler. */
void drafts_abandon(void);
