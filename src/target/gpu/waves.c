/* Puts each kernel in the first wave after all that it reads has been written. */
#include "target/gpu/part.h"

WaveList group_into_waves(Program *p, KernelList kernels) {
    int *ready = NEW(p->job, int, p->schedule->tensors.count); /* by tensor: the first wave that may read it */
    WaveList waves = {0};
    for (int i = 0; i < kernels.count; i++) {
        Kernel *k = kernels.items[i];
        int *written = &ready[k->target.tensor->id], wave = k->line ? *written : 0;
        ExprList all = kernel_expressions(k);
        for (int j = 0; j < all.count; j++)
            if (all.items[j]->op == OP_LOAD) wave = (int)max64(wave, ready[all.items[j]->buffer.tensor->id]);
        while (waves.count <= wave) PUSH(p->job, waves, (KernelList){0});
        PUSH(p->job, waves.items[wave], k);
        *written = (int)max64(*written, wave + 1);
    }
    return waves;
}
