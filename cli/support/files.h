/* Reading whole files, and writing them so that they appear complete or not at all. */
#pragma once

#include "support/failure.h"
#include <limits.h>
#include <stdio.h>

typedef struct {
    const uint8_t *data;
    size_t size;
} Span;

/* Reads pipes too. The caller frees contents->data. */
bool read_whole_file(const char *path, Span *contents, sprat_error *err);

/* A variable of the environment, or NULL if it is unset or empty. */
const char *setting(const char *name);

/* $XDG_CACHE_HOME/sprat/NAME. It is not made. */
bool cache_path(const char *name, char path[PATH_MAX], sprat_error *err);

bool is_folder(const char *path);
bool path_exists(const char *path);
bool has_prefix(const char *text, const char *prefix); /* in either case */
bool has_suffix(const char *text, const char *suffix);

/* Makes each missing folder of the path, up to its last slash. */
bool make_parents(const char *path, sprat_error *err);

/* A file that is written under another name until it is complete. It must stay in place until it is published or
 * discarded. */
typedef struct Draft {
    FILE *stream;
    char path[PATH_MAX], temporary[PATH_MAX];
    struct Draft *older;
} Draft;

bool draft_open(Draft *draft, const char *path, sprat_error *err);

/* Closes the stream, and reports any write that failed. */
bool draft_close(Draft *draft, sprat_error *err);

/* Closes the file and gives it its name, or else removes it. */
bool draft_publish(Draft *draft, sprat_error *err);

/* Harmless on a draft that is zero or published. */
void draft_discard(Draft *draft);

/* Removes every draft that is open. For a signal handler. */
void drafts_abandon(void);
