/* What the artifact's reader and writer share. */
#pragma once

#include "artifact/artifact.h"

#define XXH_INLINE_ALL
#ifdef __clang_analyzer__
#define XXH_NO_PREFETCH
#endif
#include <xxhash.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "artifacts are little-endian, and are used in place");

#define ARTIFACT_MAGIC "\x89SPRAT\r\n"
enum { ARTIFACT_VERSION = 2 };

typedef struct {
    char magic[8];
    uint32_t reader_version; /* the oldest that can run this file */
    uint32_t writer_version;
    uint64_t checksum; /* of the rest of the header, the directory and its padding */
    uint64_t file_size;
    uint64_t directory_size;
} Header;
_Static_assert(sizeof(Header) == 40, "the header has no padding");

enum { CHECKED_FROM = offsetof(Header, file_size) };
enum { PORT_SIZED_AT_RUN_TIME = 1, STATE_IN_PLACE = 1, LAUNCH_STARTS_EARLY = 1 };

/* A plan lists, as bits, what a reader must understand to run it. */
enum { FEATURE_PIPELINE = 1, KNOWN_FEATURES = FEATURE_PIPELINE };

static inline uint64_t padded(uint64_t size) { return (size + PLAN_ALIGNMENT - 1) / PLAN_ALIGNMENT * PLAN_ALIGNMENT; }

/* `file` begins with the header. The versions seed the hash, so that they are covered too. */
static inline uint64_t directory_checksum(const void *file, const Header *header) {
    return XXH3_64bits_withSeed((const char *)file + CHECKED_FROM,
                                padded(sizeof *header + header->directory_size) - CHECKED_FROM,
                                (uint64_t)header->writer_version << 32 | header->reader_version);
}
