/* The kinds and limits in an OpenCL target's name. */
#pragma once

#include "artifact/limits.h"

typedef enum { OPENCL_GPU, OPENCL_ADRENO, OPENCL_CPU } OpenclKind;

typedef enum {
    LIMIT_UNITS,     /* compute units to fill */
    LIMIT_GROUP,     /* work-items in a group */
    LIMIT_LOCAL,     /* bytes of local memory */
    LIMIT_ARGUMENTS, /* bytes of a kernel's arguments */
    LIMIT_IMAGE,     /* texels on either side of an image; 0 without images */
    LIMIT_FP64,      /* 1 or 0 */
    LIMIT_IMAGES,    /* that one kernel takes */
    LIMIT_COUNT
} OpenclLimit;

typedef LimitedTarget OpenclTarget;

bool opencl_target_parse(const char *name, OpenclTarget *target);

/* The target for a device with these limits. */
void opencl_target_name(OpenclTarget reported, char *name, size_t size);
