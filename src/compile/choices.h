/* The tiles that tuning chose, kept in the cache folder as one text file for each target. */
#pragma once

#include "base/table.h"

typedef struct {
    const char *device; /* its maker's name */
    const char *kernel;
    int candidates, rank;
} Choice;

typedef struct {
    Job *job;
    const char *target, *folder; /* the folder may be NULL */
    LIST(Choice) list;
} Choices;

/* What cannot be read, or was written by another version, counts as no choice. */
Choices choices_read(Job *job, const char *folder, const char *target);

/* With no device, any device's choice will do. 0 if there is none. */
int choices_rank(const Choices *choices, const char *device, const char *kernel, int candidates);

void choices_set(Choices *choices, Choice choice);
sprat_status choices_write(const Choices *choices, sprat_error *err);
