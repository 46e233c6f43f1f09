/* One HTTP or HTTPS download. */
#pragma once

#include "support/files.h"

typedef struct {
    const char *url;
    const char *token;        /* a bearer token, or NULL */
    const char *token_prefix; /* the token goes only to URLs that start with this, which ends in a slash */
    const char *known_tag;    /* the ETag of a copy that the caller has, or NULL */
    bool wants_tag;           /* which the hub promises only in answer to HEAD */
} Request;

typedef struct {
    long code;       /* 0 if no server answered */
    const char *tag; /* the file's ETag, or NULL */
    bool is_unchanged;
} Response;

/* Follows redirects, but never from HTTPS to HTTP, and waits when the server asks. Fails unless the file is unchanged,
 * or else all of it, and no web page, came back. */
sprat_status http_get(Job *job, const Request *request, FILE *stream, Response *response, sprat_error *err);
