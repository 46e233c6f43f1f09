/* An OpenCL or Vulkan target's name is a kind of device, then each limit that differs from that kind's usual one:
 * "opencl:adreno", "vulkan:gpu,units=132,group=128". The driver writes one for its device, and the compiler reads it.
 */
#pragma once

#include "base/common.h"

enum { MOST_LIMITS = 16 };

typedef struct {
    int kind;
    int64_t limits[MOST_LIMITS];
} LimitedTarget;

typedef struct {
    const char *name;
    int64_t usual[MOST_LIMITS];
} TargetKind;

/* A name may give more than `most`, which is all that kernels can use. */
typedef struct {
    const char *prefix;
    int64_t least, most;
} LimitRange;

typedef struct {
    const TargetKind *kinds;
    const LimitRange *ranges;
    int kind_count, limit_count;
} TargetFamily;

bool limits_parse(const TargetFamily *family, const char *name, LimitedTarget *target);
void limits_name(const TargetFamily *family, const LimitedTarget *target, char *name, size_t size);

/* Brings a device's limits within their ranges, so that like devices have one name. */
LimitedTarget limits_trim(const TargetFamily *family, LimitedTarget reported);
