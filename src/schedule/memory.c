#include "schedule/memory.h"

#include <string.h>

int64_t plan_memory(Job *job, Lifetime *buffers, int count, int64_t alignment) {
    const Lifetime **live = NEW(job, const Lifetime *, count); /* by offset */
    int live_count = 0;
    int64_t total = 0;
    for (Lifetime *buffer = buffers; buffer < buffers + count; buffer++) {
        int kept = 0;
        for (int i = 0; i < live_count; i++)
            if (live[i]->last >= buffer->first) live[kept++] = live[i];
        live_count = kept;

        /* The lowest gap that fits is also the one most likely to be in cache. */
        int at = 0;
        buffer->offset = 0;
        for (; at < live_count && buffer->offset + buffer->size > live[at]->offset; at++)
            buffer->offset = round_up(live[at]->offset + live[at]->size, alignment);
        memmove(&live[at + 1], &live[at], (size_t)(live_count++ - at) * sizeof(const Lifetime *));
        live[at] = buffer;
        total = max64(total, round_up(buffer->offset + buffer->size, alignment));
    }
    return total;
}
