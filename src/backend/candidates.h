/* A template lists the ways in which it could do a kernel's work, each with an estimate of its cost. The cheapest is
 * taken, unless a tuner asks for another. */
#pragma once

#include "backend/program.h"

typedef struct {
    const void *tile; /* of the template's own type */
    const char *name; /* its parameters, which is what a tuning file keeps */
    double cost;
} Candidate;

/* Zero is none. */
typedef struct Candidates {
    LIST(Candidate) list;
    const char *subject; /* tells this choice from the kernel's others; NULL for a template's tile */

    /* Files of version 0.1 keep a rank among that version's candidates. A template whose candidates or estimates have
     * changed since lists the old ones here; tests/test_tune.c notices when one has not. */
    const struct Candidates *released;
} Candidates;

PRINTF_LIKE(6)
void candidates_add(Program *p, Candidates *candidates, const void *tile, size_t size, double cost, const char *name,
                    ...);
const void *candidates_choose(Program *p, const Kernel *k, const Candidates *candidates);
