/* Downloads, kept in the cache folder. */
#pragma once

#include "support/pool.h"

/* http://, https:// or hf:// */
bool is_url(const char *source);

/* Gives the path of the URL's file in the cache, after downloading it and any external data that it has as an ONNX
 * model. A file that is there already is checked only if it is on a branch of the hub. */
bool fetch(Pool *pool, const char *url, const char **path, sprat_error *err);

/* Removes all that from the cache. */
void fetch_forget(Pool *pool, const char *url);
