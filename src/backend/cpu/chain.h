/* A chain runs neighbouring routines a band at a time, so that what one hands to the next stays in the cache: a
 * depthwise layer between two pointwise ones, or attention's scores, softmax and sums. Such a tensor is never stored
 * whole. A window in the thread's workspace slides along it. */
#pragma once

#include "backend/cpu/routine.h"

typedef struct Chain Chain;

Chain *chain_create(Program *p);

/* False if the kernel is sure not to continue the chain. */
bool chain_may_take(const Chain *chain, const Kernel *k);

/* Continues the chain if that pays, and otherwise launches it and starts another. */
void chain_add(Chain *chain, CpuRoutine *r);

/* Adds the routines so far to the program as one launch, and leaves the chain empty. */
void chain_launch(Chain *chain);
