#include "base/pages.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20, POPULATE_READ = 22, POPULATE_WRITE = 23 /* Linux 5.14's madvise */ };

/* Smaller buffers come from the heap, where they waste less and the sanitizers can see their ends. */
enum { SMALLEST_MAPPING = 128 << 10, HEAP_ALIGNMENT = 256 };

static int64_t page_size(void) { return sysconf(_SC_PAGESIZE); }

void *pages_allocate(size_t size) {
    if (size < SMALLEST_MAPPING) {
        void *memory;
        return posix_memalign(&memory, HEAP_ALIGNMENT, size ? size : 1) ? NULL : memset(memory, 0, size);
    }
    if (size > PTRDIFF_MAX / 2) return NULL;
    size_t length = (size_t)round_up((int64_t)size, page_size()), slack = size < HUGE_PAGE ? 0 : HUGE_PAGE;
    char *mapping = mmap(NULL, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    if (slack) {
        size_t before = -(uintptr_t)mapping % HUGE_PAGE;
        if (before) munmap(mapping, before);
        munmap(mapping + before + length, slack - before);
        mapping += before;
        madvise(mapping, length, MADV_HUGEPAGE);
    }
    if (!madvise(mapping, length, POPULATE_WRITE)) return mapping;
    if (errno != ENOMEM) return memset(mapping, 0, length);
    munmap(mapping, length);
    return NULL;
}

void *pages_reserve(size_t size) {
    if (size < SMALLEST_MAPPING) return pages_allocate(size);
    void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    madvise(mapping, size, MADV_NOHUGEPAGE);
    return mapping;
}

void pages_free(void *pages, size_t size) {
    if (size < SMALLEST_MAPPING)
        free(pages);
    else if (pages)
        munmap(pages, size);
}

static void advise_whole_pages(const void *data, size_t size, int advice) {
    int64_t page = page_size(), first = round_up((int64_t)data, page),
            end = ((int64_t)data + (int64_t)size) / page * page;
    if (size >= SMALLEST_MAPPING && first < end) madvise((void *)first, (size_t)(end - first), advice);
}

void pages_prefer_huge(const void *data, size_t size) { advise_whole_pages(data, size, MADV_HUGEPAGE); }
void pages_touch(const void *data, size_t size) { advise_whole_pages(data, size, POPULATE_READ); }
void pages_discard(const void *data, size_t size) { advise_whole_pages(data, size, MADV_DONTNEED); }
