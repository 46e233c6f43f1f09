/* Downloads, kept in the cache folder. */
#pragma once

#include "support/files.h"

/* http://, https:// or hf:// */
bool is_url(const char *source);

/* Gives the path of the URL's file in the cache, after downloading it and any external data that it has as an ONNX
 * model. A file that is there already is checked only if it is on a branch of the hub. */
const char *fetch(Job *job, const char *url);

/* Removes all that from the cache. */
void fetch_forget(Job *job, const char *url);
