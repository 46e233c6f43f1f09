/* What a back end fills in on the way from kernels to a plan. */
#pragma once

#include "backend/target.h"
#include "kernel/emit.h"

/* Source for the target's own compiler, and what that made of it. */
typedef struct {
    const char *source;
    Module module;
    bool is_custom; /* a user wrote it */
} Unit;

/* One entry point. Launches with the same source share it. */
typedef struct {
    const char *source, *symbol;
    int unit;
} Routine;

typedef struct {
    Launch launch;
    const Routine *routine;
    ParameterList parameters;
} Call;

typedef struct Program Program;
typedef struct {
    const char *prefix; /* of the target's name */
    DeviceKind device;
    const char *extension;
    int unit_bytes; /* source worth starting the target's compiler for; 0 if a unit can hold only one routine */

    /* Sets the program's traits, prelude and compiler from the target's name. */
    void (*configure)(Program *p);
    void (*generate)(Program *p, KernelList kernels); /* for each run of kernels between those of a user */

    /* Runs on any thread, with that thread's job. */
    void (*compile)(Job *job, const Program *p, Unit *unit);
} Backend;

struct Program {
    Job *job;
    const TargetOptions *options;
    const Backend *backend;
    Traits traits;         /* traits.target is the back end's own description of the device */
    const char *needs;     /* the target that the plan runs on; a back end may narrow it */
    const char *prelude;   /* starts every unit */
    const char *compiler;  /* tells this compiler and its flags from any other, for the cache; NULL if none runs */
    const char *self_test; /* follows the prelude in a last unit of its own, or NULL */
    const char *binary_extension; /* if a dump should have the compiled units too */
    int unit_bytes;               /* the back end's, which it may lower for source that is slow to compile */
    Schedule *schedule;
    KernelList kernels; /* all of them */

    LIST(Routine *) routines;
    Table routine_by_source;
    LIST(Call) calls;
    LIST(Block) blocks;
    Steering steering; /* but for the blocks */
    LIST(Unit) units;
};

/* Adds a launch that does these kernels' work. `source` has a $ wherever the entry point's name goes. The launch
 * needs only its grid, block, local_bytes and starts_early, and a summary if `count` is 0. */
void program_add(Program *p, const Kernel *const *kernels, int count, const char *source, ParameterList parameters,
                 Launch launch);

/* Adds the launch and the unit of a user's kernel. */
void program_add_custom(Program *p, const Kernel *k);

/* What follows a user's source, whether it is launched by hand or in a graph. */
const char *custom_ending(const Program *p, const char *entry);

/* Shares the routines out among units. */
void program_divide(Program *p);

/* Backend.compile where the driver does that. */
void keep_source(Job *job, const Program *p, Unit *unit);

/* Compiles the units that are not in the cache, in parallel. */
void program_build(Program *p);

/* Gives every tensor its place. */
const Plan *program_plan(Program *p);

#define DECLARE_BACKEND(kind, name, number) extern const Backend name##_backend;
BACK_ENDS(DECLARE_BACKEND)

extern const char embedded_common_scalar[];
