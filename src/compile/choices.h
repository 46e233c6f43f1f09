/* The tiles that tuning chose, kept in the cache folder as one text file for each target. */
#pragma once

#include "backend/target.h"

typedef struct {
    const char *device; /* its maker's name */
    const char *kernel;
    const char *name; /* of the candidate; NULL in a choice of version 0.1, which has instead: */
    int rank, candidates;
} Choice;

typedef struct {
    Job *job;
    const char *target, *folder; /* the folder may be NULL */
    LIST(Choice) list;
} Choices;

/* What cannot be read counts as no choice. */
Choices choices_read(Job *job, const char *folder, const char *target);

/* The chosen candidate's rank today, or 0 if there is none. With no device, any device's choice will do. */
int choices_rank(const Choices *choices, const char *device, const Question *question);

void choices_set(Choices *choices, Choice choice);
sprat_status choices_write(const Choices *choices, sprat_error *err);
