#include "artifact/opencl_target.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    OpenclTarget usual;
} kinds[] = {
    [OPENCL_GPU] = {"opencl:gpu", {OPENCL_GPU, {32, 256, 32 << 10, 1024, 16384, 1}}},
    [OPENCL_ADRENO] = {"opencl:adreno", {OPENCL_ADRENO, {2, 128, 32 << 10, 1024, 16384, 0}}},
    [OPENCL_CPU] = {"opencl:cpu", {OPENCL_CPU, {4, 64, 32 << 10, 1024, 16384, 1}}},
};

static const struct {
    const char *prefix;
    int64_t least, most;
} limits[LIMIT_COUNT] = {
    [LIMIT_UNITS] = {",units=", 1, 4096},        [LIMIT_GROUP] = {",group=", 1, 256},
    [LIMIT_LOCAL] = {",local=", 1024, 32 << 10}, [LIMIT_ARGUMENTS] = {",arguments=", 256, 1024},
    [LIMIT_IMAGE] = {",image=", 0, 16384},       [LIMIT_FP64] = {",fp64=", 0, 1},
};

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

/* Returns the rest of the name, or NULL. */
static const char *parse_limit(const char *text, OpenclTarget *target) {
    for (int i = 0; i < LIMIT_COUNT; i++) {
        const char *digits = after(text, limits[i].prefix);
        if (!digits || *digits < '0' || *digits > '9') continue;
        char *end;
        int64_t value = strtoll(digits, &end, 10);
        target->limits[i] = min64(value, limits[i].most);
        return value < limits[i].least ? NULL : end;
    }
    return NULL;
}

bool opencl_target_parse(const char *name, OpenclTarget *target) {
    const char *rest = NULL;
    for (int i = 0; !rest && i < COUNT(kinds); i++)
        if ((rest = after(name, kinds[i].name))) *target = kinds[i].usual;
    while (rest && *rest) rest = parse_limit(rest, target);
    return rest;
}

OpenclTarget opencl_target_trim(OpenclTarget reported) {
    const int64_t *usual = kinds[reported.kind].usual.limits;
    for (int i = 0; i < LIMIT_COUNT; i++)
        reported.limits[i] = clamp64(reported.limits[i], limits[i].least, limits[i].most);
    reported.limits[LIMIT_GROUP] = min64(reported.limits[LIMIT_GROUP], usual[LIMIT_GROUP]);
    if (reported.kind == OPENCL_CPU) reported.limits[LIMIT_UNITS] = usual[LIMIT_UNITS];
    return reported;
}

void opencl_target_name(const OpenclTarget *target, char *name, size_t size) {
    snprintf(name, size, "%s", kinds[target->kind].name);
    for (int i = 0; i < LIMIT_COUNT; i++)
        if (target->limits[i] != kinds[target->kind].usual.limits[i])
            snprintf(name + strlen(name), size - strlen(name), "%s%" PRId64, limits[i].prefix, target->limits[i]);
}
