#include "support/run_function.h"

#include "base/file.h"
#include "target/target.h"
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void run_function(const Function *function, const char *device, const void *const *inputs, void *const *outputs) {
    static int serial;
    Job *job = function->graph->job;
    const char *name = strcmp(device, "cpu") ? device : "cpu:x86-64-v3";
    const Plan *plan = target_compile(
        function, &(TargetOptions){.name = name, .compile_threads = 2, .dump_dir = getenv("SPRAT_TEST_DUMP")});
    char *weights = job_borrow(job, plan->weight_bytes), *scratch = job_borrow(job, plan->scratch_bytes);
    for (const WeightPiece *w = plan->weight_pieces; w < plan->weight_pieces + plan->weight_piece_count; w++)
        memcpy(weights + w->offset, w->bytes.data, w->bytes.size);
    void **modules = NEW(job, void *, plan->module_count);
    for (uint32_t i = 0; i < plan->module_count; i++) {
        const char *path = job_format(job, "/tmp/sprat-test-%d-%d.so", getpid(), serial++);
        file_write(path, plan->modules[i].binary.data, plan->modules[i].binary.size, NULL);
        if (!(modules[i] = dlopen(path, RTLD_NOW))) job_fail(job, SPRAT_IO, "%s", dlerror());
        unlink(path);
    }
    for (const Launch *l = plan->launches; l < plan->launches + plan->launch_count; l++) {
        void **pointers = NEW(job, void *, l->argument_count);
        for (uint32_t i = 0; i < l->argument_count; i++) {
            Argument a = l->arguments[i];
            char *base = a.space == SPACE_WEIGHTS   ? weights
                         : a.space == SPACE_SCRATCH ? scratch
                         : a.space == SPACE_INPUT   ? (char *)inputs[a.port]
                                                    : outputs[a.port];
            pointers[i] = base + a.offset;
        }
        ((CpuKernel *)dlsym(modules[l->module], l->symbol))(pointers, 0, (int32_t)l->grid[0],
                                                            job_borrow(job, l->local_bytes));
    }
}
