#include "runtime/weights.h"

#include <stdlib.h>

typedef struct Resident {
    Slab *slab;
    int users; /* without any, its address on the host may have come to mean other bytes */
} Resident;

/* One allocation on the device. */
struct Slab {
    Slab *next;
    void *buffer;
    int users;
    uint32_t count;
    WeightPiece *pieces; /* in the order of their addresses on the host */
    Resident *residents;
};

static int by_address(const void *a, const void *b) {
    const Bytes *left = &((const WeightPiece *)a)->bytes, *right = &((const WeightPiece *)b)->bytes;
    if (left->data != right->data) return (uintptr_t)left->data < (uintptr_t)right->data ? -1 : 1;
    return (left->size > right->size) - (left->size < right->size);
}

/* What lies before the images, which a device makes when it loads the plan. */
static Bytes buffer_part(const WeightPiece *piece, uint64_t buffer_bytes) {
    return (Bytes){piece->bytes.data,
                   (uint64_t)clamp64((int64_t)buffer_bytes - (int64_t)piece->offset, 0, (int64_t)piece->bytes.size)};
}

static Resident *find_in(const Slab *slab, Bytes bytes) {
    const WeightPiece *found =
        bsearch(&(WeightPiece){0, bytes}, slab->pieces, slab->count, sizeof *slab->pieces, by_address);
    return found ? &slab->residents[found - slab->pieces] : NULL;
}

static Resident *find_in_use(const Slab *slab, Bytes bytes) {
    Resident *resident = find_in(slab, bytes);
    return resident && resident->users ? resident : NULL;
}

static void take(PlacedWeights *placed, uint32_t piece, Resident *resident) {
    placed->residents[piece] = resident;
    resident->users++;
    resident->slab->users++;
}

static bool has_all(const Slab *slab, const Plan *plan, uint64_t buffer_bytes) {
    for (uint32_t i = 0; i < plan->weight_piece_count; i++) {
        Bytes bytes = buffer_part(&plan->weight_pieces[i], buffer_bytes);
        if (bytes.size && !find_in_use(slab, bytes)) return false;
    }
    return true;
}

/* Takes the pieces that are on the device already, and lists the others in `fresh`. */
static void share(const Device *device, Slab *slabs, PlacedWeights *placed, Slab *fresh) {
    const Plan *plan = placed->plan;
    uint64_t buffer_bytes = plan_buffer_bytes(plan, SPACE_WEIGHTS);
    if (device->ops->locate) {
        while (slabs && !has_all(slabs, plan, buffer_bytes)) slabs = slabs->next;
        placed->slab = slabs ? slabs : fresh;
        placed->slab->users++;
    }
    for (uint32_t i = 0; i < plan->weight_piece_count; i++) {
        Bytes bytes = buffer_part(&plan->weight_pieces[i], buffer_bytes);
        Resident *resident = NULL;
        for (const Slab *slab = slabs; slab && !resident; slab = slab->next) resident = find_in_use(slab, bytes);
        if (resident)
            take(placed, i, resident);
        else if (bytes.size)
            fresh->pieces[fresh->count++].bytes = bytes;
    }
}

/* Drops repeated pieces, and returns the bytes that the rest take. */
static uint64_t lay_out(Slab *slab) {
    qsort(slab->pieces, slab->count, sizeof *slab->pieces, by_address);
    uint32_t kept = 0;
    uint64_t size = 0;
    for (uint32_t i = 0; i < slab->count; i++) {
        if (kept && !by_address(&slab->pieces[kept - 1], &slab->pieces[i])) continue;
        slab->residents[kept].slab = slab;
        slab->pieces[kept++] = (WeightPiece){size, slab->pieces[i].bytes};
        size += (uint64_t)round_up((int64_t)slab->pieces[i].bytes.size, PLAN_ALIGNMENT);
    }
    slab->count = kept;
    return size;
}

static void take_fresh(PlacedWeights *placed, const Slab *fresh) {
    const Plan *plan = placed->plan;
    uint64_t buffer_bytes = plan_buffer_bytes(plan, SPACE_WEIGHTS);
    for (uint32_t i = 0; i < plan->weight_piece_count; i++) {
        Resident *resident = find_in(fresh, buffer_part(&plan->weight_pieces[i], buffer_bytes));
        if (resident && !placed->residents[i]) take(placed, i, resident);
    }
}

static void free_unused(Device *device, Slab **slabs) {
    while (*slabs) {
        Slab *slab = *slabs;
        if (slab->users) {
            slabs = &slab->next;
            continue;
        }
        *slabs = slab->next;
        device->ops->discard(device, slab->buffer);
        free(slab->pieces);
        free(slab->residents);
        free(slab);
    }
}

static sprat_status upload(Device *device, Slab **slabs, PlacedWeights *const *plans, int count, sprat_error *err) {
    size_t most = 1;
    for (int i = 0; i < count; i++) most += plans[i]->plan->weight_piece_count;
    Slab *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return out_of_memory(err);
    *fresh = (Slab){.next = *slabs, .pieces = calloc(most, sizeof(WeightPiece))};
    *slabs = fresh;
    if (!fresh->pieces || !(fresh->residents = calloc(most, sizeof(Resident)))) return out_of_memory(err);
    for (int i = 0; i < count; i++) share(device, fresh->next, plans[i], fresh);
    uint64_t size = lay_out(fresh);
    for (int i = 0; i < count; i++) take_fresh(plans[i], fresh);
    return fresh->users ? device->ops->upload(device, fresh->pieces, fresh->count, size, &fresh->buffer, err)
                        : SPRAT_OK;
}

static uint64_t place_of(const Device *device, const PlacedWeights *placed, const Argument *argument) {
    const WeightPiece *piece = argument->space == SPACE_WEIGHTS ? plan_piece_of(placed->plan, argument) : NULL;
    if (!piece) return 0;
    uint64_t within = argument->offset - piece->offset;
    if (device->ops->runs_on_host) return (uintptr_t)piece->bytes.data + within;
    const Resident *resident = placed->residents[piece - placed->plan->weight_pieces];
    if (!resident) return 0;
    const Slab *slab = resident->slab;
    return (placed->slab ? 0 : (uintptr_t)slab->buffer) + slab->pieces[resident - slab->residents].offset + within;
}

static sprat_status locate_arguments(const Device *device, PlacedWeights *placed, sprat_error *err) {
    const Plan *plan = placed->plan;
    uint64_t *place = calloc(plan_argument_count(plan) + 1, sizeof *place);
    if (!place) return out_of_memory(err);
    placed->weights = (Weights){placed->slab ? placed->slab->buffer : NULL, place};
    for (uint32_t i = 0; i < plan->launch_count; i++)
        for (uint32_t a = 0; a < plan->launches[i].argument_count; a++)
            *place++ = place_of(device, placed, &plan->launches[i].arguments[a]);
    return SPRAT_OK;
}

sprat_status weights_place(Device *device, Slab **slabs, PlacedWeights *const *plans, int count, sprat_error *err) {
    for (int i = 0; i < count; i++)
        if (!(plans[i]->residents = calloc(plans[i]->plan->weight_piece_count + 1, sizeof(Resident *))))
            return out_of_memory(err);
    sprat_status status = device->ops->runs_on_host ? SPRAT_OK : upload(device, slabs, plans, count, err);
    free_unused(device, slabs);
    for (int i = 0; !status && i < count; i++) status = locate_arguments(device, plans[i], err);
    return status;
}

void weights_release(Device *device, Slab **slabs, PlacedWeights *placed) {
    for (uint32_t i = 0; placed->residents && i < placed->plan->weight_piece_count; i++) {
        if (!placed->residents[i]) continue;
        placed->residents[i]->users--;
        placed->residents[i]->slab->users--;
    }
    if (placed->slab) placed->slab->users--;
    free_unused(device, slabs);
    free(placed->residents);
    free((void *)placed->weights.places);
    *placed = (PlacedWeights){0};
}
