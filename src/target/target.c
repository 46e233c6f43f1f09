#include "target/target.h"

const Plan *target_compile(const Function *function, const TargetOptions *options) {
    job_fail(function->graph->job, SPRAT_UNSUPPORTED, "there is no target '%s'", options->name);
}
