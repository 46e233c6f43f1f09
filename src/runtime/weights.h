/* Weights on a device. Pieces that lie at one address on the host are there once, whichever plans have them. */
#pragma once

#include "base/job.h"
#include "device/device.h"

typedef struct Slab Slab;

/* One plan's. Zero holds nothing. */
typedef struct {
    const Plan *plan;
    Weights weights;
    struct Resident **residents; /* by piece */
    Slab *slab;                  /* that has them all, on a device whose kernels take one buffer */
} PlacedWeights;

/* Uploads what `slabs` lacks of these plans' pieces, in one allocation. Release each one even if this fails. */
sprat_status weights_place(Device *device, Slab **slabs, PlacedWeights *const *plans, int count, sprat_error *err);
void weights_release(Device *device, Slab **slabs, PlacedWeights *placed);
