#include "artifact/opencl_target.h"

static const TargetKind kinds[] = {
    [OPENCL_GPU] = {"opencl:gpu", {32, 256, 32 << 10, 1024, 16384, 1, 128}},
    [OPENCL_ADRENO] = {"opencl:adreno", {2, 128, 32 << 10, 1024, 16384, 0, 16}},
    [OPENCL_CPU] = {"opencl:cpu", {4, 64, 32 << 10, 1024, 16384, 1, 128}},
};

static const LimitRange ranges[LIMIT_COUNT] = {
    [LIMIT_UNITS] = {",units=", 1, 4096},        [LIMIT_GROUP] = {",group=", 1, 256},
    [LIMIT_LOCAL] = {",local=", 1024, 32 << 10}, [LIMIT_ARGUMENTS] = {",arguments=", 256, 1024},
    [LIMIT_IMAGE] = {",image=", 0, 16384},       [LIMIT_FP64] = {",fp64=", 0, 1},
    [LIMIT_IMAGES] = {",images=", 1, 128},
};

static const TargetFamily family = {kinds, ranges, COUNT(kinds), LIMIT_COUNT};

bool opencl_target_parse(const char *name, OpenclTarget *target) { return limits_parse(&family, name, target); }

void opencl_target_name(OpenclTarget reported, char *name, size_t size) {
    const int64_t *usual = kinds[reported.kind].usual;
    OpenclTarget target = limits_trim(&family, reported);
    target.limits[LIMIT_GROUP] = min64(target.limits[LIMIT_GROUP], usual[LIMIT_GROUP]);
    target.limits[LIMIT_IMAGES] =
        target.limits[LIMIT_IMAGE] ? min64(target.limits[LIMIT_IMAGES], usual[LIMIT_IMAGES]) : usual[LIMIT_IMAGES];
    if (target.kind == OPENCL_CPU) target.limits[LIMIT_UNITS] = usual[LIMIT_UNITS];
    limits_name(&family, &target, name, size);
}
