/* What a device can do at best, measured with small models that sprat compiles for it. */
#pragma once

#include "model.h"
#include "support/json.h"

typedef struct {
    double launch_us;                      /* a whole step of one trivial kernel */
    double to_device_gbs, from_device_gbs; /* 0 for the CPU */
    double memory_gbs, float32_gflops, float16_gflops;
} Peaks;

/* Also keeps them in the cache folder, under the device's name and the --threads given. False, with a
 * notice, if they could not be measured. */
bool peaks_measure(Arguments *arguments, const char *device, Peaks *peaks);

/* False if none were kept for the model's device. */
bool peaks_recall(Job *job, const Arguments *arguments, const sprat_model *model, Peaks *peaks);

json_t *json_peaks(const Peaks *peaks);
