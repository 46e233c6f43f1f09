/* What people have in place of the model that they meant. */
#pragma once

#include "base/common.h"

#define LFS_POINTER "a Git LFS pointer; fetch it with 'git lfs pull'"
bool file_is_lfs_pointer(const void *file, size_t size);

/* Words to follow "the file is", or NULL if it is of no kind that we know. */
const char *file_other_kind(const void *file, size_t size);

#define GZIPPED "compressed with gzip; unpack it"
bool file_is_gzip(const void *file, size_t size);
