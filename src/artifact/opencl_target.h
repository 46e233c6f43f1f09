/* An OpenCL target's name is a kind of device, then each limit that differs from that kind's usual one:
 * "opencl:adreno", "opencl:gpu,units=132,group=128". The driver writes one for its device, and the compiler reads it.
 */
#pragma once

#include "base/common.h"

typedef enum { OPENCL_GPU, OPENCL_ADRENO, OPENCL_CPU } OpenclKind;

typedef enum {
    LIMIT_UNITS,     /* compute units to fill */
    LIMIT_GROUP,     /* work-items in a group */
    LIMIT_LOCAL,     /* bytes of local memory */
    LIMIT_ARGUMENTS, /* bytes of a kernel's arguments */
    LIMIT_IMAGE,     /* texels on either side of an image; 0 without images */
    LIMIT_FP64,      /* 1 or 0 */
    LIMIT_COUNT
} OpenclLimit;

typedef struct {
    OpenclKind kind;
    int64_t limits[LIMIT_COUNT];
} OpenclTarget;

bool opencl_target_parse(const char *name, OpenclTarget *target);

/* Lowers a device's limits to the most that kernels can use, so that like devices have one name. */
OpenclTarget opencl_target_trim(OpenclTarget reported);
void opencl_target_name(const OpenclTarget *target, char *name, size_t size);
