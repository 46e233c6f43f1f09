#include "artifact/limits.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

/* Returns the rest of the name, or NULL. */
static const char *parse_limit(const TargetFamily *family, const char *text, LimitedTarget *target) {
    for (int i = 0; i < family->limit_count; i++) {
        const char *digits = after(text, family->ranges[i].prefix);
        if (!digits || *digits < '0' || *digits > '9') continue;
        char *end;
        int64_t value = strtoll(digits, &end, 10);
        target->limits[i] = min64(value, family->ranges[i].most);
        return value < family->ranges[i].least ? NULL : end;
    }
    return NULL;
}

bool limits_parse(const TargetFamily *family, const char *name, LimitedTarget *target) {
    const char *rest = NULL;
    for (int i = 0; !rest && i < family->kind_count; i++) {
        if (!(rest = after(name, family->kinds[i].name))) continue;
        target->kind = i;
        memcpy(target->limits, family->kinds[i].usual, sizeof target->limits);
    }
    while (rest && *rest) rest = parse_limit(family, rest, target);
    return rest;
}

void limits_name(const TargetFamily *family, const LimitedTarget *target, char *name, size_t size) {
    const TargetKind *kind = &family->kinds[target->kind];
    snprintf(name, size, "%s", kind->name);
    for (int i = 0; i < family->limit_count; i++)
        if (target->limits[i] != kind->usual[i])
            snprintf(name + strlen(name), size - strlen(name), "%s%" PRId64, family->ranges[i].prefix,
                     target->limits[i]);
}

LimitedTarget limits_trim(const TargetFamily *family, LimitedTarget reported) {
    for (int i = 0; i < family->limit_count; i++)
        reported.limits[i] = clamp64(reported.limits[i], family->ranges[i].least, family->ranges[i].most);
    return reported;
}
