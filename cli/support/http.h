/* One HTTP or HTTPS download. */
#pragma once

#include "support/fetch.h"

typedef struct {
    const char *url;
    const char *token;        /* a bearer token, or NULL */
    const char *token_prefix; /* the token goes only to URLs that start with this, which ends in a slash */
    FetchProgress *progress;
    void *context;
} Request;

/* Follows redirects, but never from HTTPS to HTTP. Fails unless a whole file, and no web page, came back. */
bool http_get(const Request *request, FILE *stream, sprat_error *err);
