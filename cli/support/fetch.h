/* Downloads into the cache folder, through libcurl, which is opened when it is first needed. */
#pragma once

#include "support/files.h"

/* http://, https:// or hf://owner/repo[@revision]/file */
bool is_url(const char *source);

/* Is called at least once a second, with a `total` of 0 if that is not known. Returning false cancels. */
typedef bool FetchProgress(void *context, int64_t done, int64_t total);

/* Gives the path of the URL's file in the cache, downloading it unless it is there. The external data of an ONNX
 * model is downloaded too. */
bool fetch(const char *url, char path[PATH_MAX], FetchProgress *progress, void *context, sprat_error *err);
