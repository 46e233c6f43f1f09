#include "compile/trials.h"

enum { DRAWS = 20000, SMALL_SPAN = 7, IMAGE_STEP = 32 };

/* Sizes must often add up, or divide by a network's strides. Near its end of the range, a size is drawn from a few
 * neighbours or, in the later draws, from a few multiples of what such strides come to. */
static int64_t draw_size(int64_t least, int64_t most, bool large, int draw, uint64_t bits) {
    int64_t near = (int64_t)(bits >> 8 & 0xffff) % SMALL_SPAN, far = (int64_t)(bits >> 24 & 0xffff) % 4;
    bool is_multiple = draw >= DRAWS / 4 && bits >> 40 & 1;
    if (large) return draw ? max64(least, (bits >> 41 & 1 ? most : most >> far) - (is_multiple ? 0 : near)) : most;
    int64_t size = is_multiple ? round_up(max64(least, 1), IMAGE_STEP) + far * IMAGE_STEP : max64(least, 1) + near;
    return draw >= DRAWS / 2 && bits >> 41 & 1 ? least : min64(size, most);
}

/* A decoder's many caches must agree, which chance would never bring about. So in some of the later draws, axes with
 * the same range get the same size. */
static uint64_t draw_key(const Port *port, int axis, int draw) {
    bool goes_by_range = draw >= DRAWS / 16 && draw % 2;
    return goes_by_range ? hash_mix((uint64_t)port->least[axis], (uint64_t)port->shape.dims[axis])
                         : port->formulas[axis];
}

const sprat_plan *trial_shapes(Job *job, const ModelPlan *plan, const sprat_tensor *samples, bool large,
                               uint64_t seed) {
    const Executable *executable = &plan->executable;
    sprat_plan *trial = job_copy(job, &plan->info, sizeof plan->info);
    sprat_tensor *inputs = job_copy(job, trial->inputs, (size_t)executable->inputs.count * sizeof *inputs);
    trial->inputs = inputs;
    Sizes sizes = sizes_in(job_alloc(job, sizes_bytes(executable), 1), executable);
    for (int draw = 0; draw < DRAWS; draw++) {
        for (int i = 0; i < executable->inputs.count; i++) {
            const Port *port = &executable->inputs.items[i];
            for (int axis = 0; axis < port->shape.rank; axis++) {
                uint64_t bits = hash_mix(hash_mix(hash_mix(seed, (uint64_t)draw), draw_key(port, axis, draw)), seed);
                if (!port->formulas[axis]) continue;
                int64_t size = draw_size(port->least[axis], port->shape.dims[axis], large, draw, bits);
                inputs[i].dims[axis] = samples ? shared_size(executable, samples, port->formulas[axis], size) : size;
            }
        }
        if (plan_fit(executable, inputs, 0, sizes, NULL) == FIT_TAKEN) return trial;
    }
    return NULL;
}
