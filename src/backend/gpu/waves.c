/* From kernels to launches. A wave is kernels that may run at the same time. Each becomes a part, and those are joined
 * into as few launches as the target allows. */
#include "backend/gpu/images.h"

#include "backend/gpu/attention/attention.h"
#include <inttypes.h>
#include <string.h>

typedef LIST(KernelList) WaveList;

/* The elements of a tensor that a kernel may read or write. */
typedef struct {
    int64_t low, high;
    int wave;
} Touch;
typedef LIST(Touch) TouchList;

static Touch touch_of(Buffer buffer, const Expr *index, int wave) {
    return (Touch){buffer.base + index->low, buffer.base + index->high, wave};
}

static int wave_after(TouchList earlier, Touch touch) {
    for (const Touch *other = earlier.items; other && other < earlier.items + earlier.count; other++)
        if (other->low <= touch.high && touch.low <= other->high) touch.wave = (int)max64(touch.wave, other->wave + 1);
    return touch.wave;
}

/* Puts each kernel in the first wave after all that it reads has been written, and all that it overwrites has been
 * used. Where nothing varies, only a line kernel changes what another has written. */
static WaveList group_into_waves(Program *p, KernelList kernels) {
    int *ready = NEW(p->job, int, p->schedule->tensors.count); /* by tensor: the first wave that may read it */
    TouchList *touches = NEW(p->job, TouchList, p->schedule->tensors.count);
    WaveList waves = {.items = NEW(p->job, KernelList, kernels.count)};
    for (int i = 0; i < kernels.count; i++) {
        Kernel *k = kernels.items[i];
        int *written = &ready[k->target.tensor->id], wave = k->line ? *written : 0;
        ExprList all = kernel_expressions(k);
        for (int j = 0; j < all.count; j++)
            if (all.items[j]->op == OP_LOAD) wave = (int)max64(wave, ready[all.items[j]->buffer.tensor->id]);
        TouchList *of_target = &touches[k->target.tensor->id];
        if (k->overwrites && p->schedule->graph->varies)
            wave = wave_after(*of_target, touch_of(k->target, k->index, wave));
        PUSH(p->job, *of_target, touch_of(k->target, k->index, wave));
        for (int j = 0; j < all.count; j++) {
            const Expr *e = all.items[j];
            if (e->op == OP_LOAD) PUSH(p->job, touches[e->buffer.tensor->id], touch_of(e->buffer, e->sources[0], wave));
        }
        waves.count = (int)max64(waves.count, wave + 1);
        PUSH(p->job, waves.items[wave], k);
        *written = (int)max64(*written, wave + 1);
    }
    return waves;
}

void refuse_kernel(Program *p, const Kernel *k, const char *reason) {
    job_fail(p->job, SPRAT_UNSUPPORTED, "node '%.*s': %s", (int)strcspn(k->origins, "\n"), k->origins, reason);
}

Part *gpu_part(Program *p, const Kernel *k, Gpu *gpu, int64_t room) {
    for (;;) {
        Part *part = (k->product ? gpu_contract : k->line ? gpu_line : gpu_map)(p, k, gpu);
        int64_t bytes = 0;
        for (const Part *each = part; each; each = each->preparation) bytes = max64(bytes, each->shared_bytes);
        if (bytes <= room) return part;
        if (gpu->threads == gpu->warp) refuse_kernel(p, k, "it needs more local memory than this device has");
        for (; bytes > room && gpu->threads > gpu->warp; bytes /= 2) gpu->threads /= 2;
    }
}

Part *gpu_best_part(Program *p, const Kernel *k, Gpu *gpu, int64_t room) {
    return (k->attention              ? gpu_attention
            : suits_fragments(k, gpu) ? gpu_multiply_fragments
                                      : gpu_part)(p, k, gpu, room);
}

bool kernel_uses_f64(const Kernel *k) {
    ExprList all = kernel_expressions(k);
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->dtype == DT_F64) return true;
    return k->target.tensor->dtype == DT_F64;
}

static bool has_too_many_images(PartList parts, const Part *next) {
    int count = 0;
    for (int i = 0; i <= parts.count; i++) {
        ParameterList own = (i < parts.count ? parts.items[i] : next)->emitter.parameters;
        for (int j = 0; j < own.count; j++) count += is_image(own.items[j]);
    }
    return count && count > next->gpu->images->most;
}

/* Launches the parts' preparations, which share launches as they do, and then the parts. */
static void launch_parts(Program *p, PartList all, const Launcher *launcher) {
    PartList preparations = {0}, parts = {0};
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->preparation) PUSH(p->job, preparations, all.items[i]->preparation);
    if (preparations.count) launch_parts(p, preparations, launcher);
    for (int i = 0, parameters = 0; i < all.count; i++) {
        const Part *part = all.items[i];
        int more = part->emitter.parameters.count;
        if (parts.count && (parts.count == launcher->most_parts || parameters + more > launcher->most_parameters ||
                            part->own_threads || parts.items[0]->own_threads || p->options->launches_alone ||
                            part->gpu->threads != parts.items[0]->gpu->threads || has_too_many_images(parts, part))) {
            launcher->add_launch(p, parts);
            parts.count = parameters = 0;
        }
        PUSH(p->job, parts, part);
        parameters += more;
    }
    if (parts.count) launcher->add_launch(p, parts);
}

void launch_in_waves(Program *p, KernelList kernels, const Launcher *launcher) {
    WaveList waves = group_into_waves(p, kernels);
    for (int w = 0; w < waves.count; w++) {
        PartList parts = {0};
        for (int i = 0; i < waves.items[w].count; i++) {
            if (launcher->launch_apart && launcher->launch_apart(p, &waves.items[w], i)) continue;
            const Part *part = launcher->part_for(p, waves.items[w].items[i]);
            PUSH(p->job, parts, part);
        }
        launch_parts(p, parts, launcher);
    }
}

Joined join_parts(Program *p, PartList parts, ParameterType *type_of, const char *block, const char *thread) {
    Text functions = {.job = p->job}, calls = functions;
    Joined joined = {.kernels = NEW(p->job, const Kernel *, parts.count),
                     .launch = {.grid = {0, 1, 1}, .block = {(uint32_t)parts.items[0]->gpu->threads, 1, 1}}};
    Launch *launch = &joined.launch;
    for (int i = 0; i < parts.count; i++) {
        const Part *part = parts.items[i];
        ParameterList own = part->emitter.parameters;
        joined.kernels[i] = part->kernel;
        text_printf(&functions, "INLINE void $_%d(", i);
        text_append(&calls, i ? "    else " : "    ");
        if (i + 1 < parts.count) text_printf(&calls, "if (%s < %" PRId64 ") ", block, launch->grid[0] + part->blocks);
        text_printf(&calls, "$_%d(", i);
        for (int j = 0; j < own.count; j++) {
            text_printf(&functions, "%sp%d, ", type_of(p, own.items[j]), j);
            text_printf(&calls, "p%d, ", joined.parameters.count);
            PUSH(p->job, joined.parameters, own.items[j]);
        }
        text_printf(&functions, "i32 block, i32 thread, LOCAL char *shared) {\n%s}\n",
                    text_string(&part->emitter.text));
        text_printf(&calls, "%s - %u, %s, shared);\n", block, launch->grid[0], thread);
        launch->grid[0] += (uint32_t)part->blocks;
        launch->image_reads += (uint32_t)part->image_reads;
        launch->local_bytes = (uint32_t)max64(launch->local_bytes, part->shared_bytes);
    }
    joined.functions = text_string(&functions);
    joined.calls = text_string(&calls);
    return joined;
}
