/* Cutting a function into one for each stage, with the ports that artifact.h describes. */
#pragma once

#include "artifact/artifact.h"
#include "compile/placement.h"

typedef struct {
    int member;
    Function *function;
    Link *sources;
} CutStage;

/* It has no empty stage. */
typedef struct {
    LIST(CutStage) stages;
    Link *results;
} Cut;

/* `whole` has the states as they would be on one device. */
Cut cut_function(const Placement *placement, const Executable *whole);
