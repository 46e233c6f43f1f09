/* Whole pages of memory, for buffers that a step must never wait for. */
#pragma once

#include "base/common.h"

/* Zeroed, already in memory, and on huge pages where that fits. NULL when out of memory. */
void *pages_allocate(size_t size);

/* Zeroed, and taking memory only where it is touched. NULL when out of memory. */
void *pages_reserve(size_t size);

/* For reserved pages that will be filled from their start. */
void pages_prefer_huge(const void *data, size_t size);

/* `size` is as it was allocated. Accepts NULL. */
void pages_free(void *pages, size_t size);

/* Brings mapped pages in at once, which is faster than a fault for each. */
void pages_touch(const void *data, size_t size);

/* Gives back the memory behind the whole pages in a range. A mapped file is read again when needed; anything else is
 * lost. */
void pages_discard(const void *data, size_t size);
