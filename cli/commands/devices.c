#include "commands/commands.h"
#include "peaks.h"
#include "sprat/device.h"
#include "support/console.h"
#include "support/temporary.h"

#include <string.h>

typedef struct {
    Job *job;
    Arguments *arguments;
    json_t *json; /* or NULL, for text */
    int listed, unmeasured;
    const char *measured; /* the device that was listed last */
} Listing;

/* "cuda" asks for "cuda:0" and "cuda:1". */
static bool is_asked_for(const Arguments *arguments, const char *name) {
    for (int i = 0; i < arguments->settings.count; i++) {
        const char *asked = arguments->settings.items[i].value;
        if (arguments->settings.items[i].flag == FLAG_DEVICE && strncmp(name, asked, strlen(asked)) == 0 &&
            strchr(":", name[strlen(asked)]))
            return true;
    }
    return !flag_value(arguments, FLAG_DEVICE);
}

/* A GPU's compiler comes apart from its driver. Compiling for the target, not the device, makes no context on it. */
static const char *try_compiling(Job *job, const sprat_device_info *info) {
    if (info->missing || !strstr(info->abilities, "gpu") || !temporary_folder()) return NULL;
    sprat_graph *graph = sprat_graph_create();
    sprat_options *options = or_exit(sprat_options_create());
    sprat_error err;
    sprat_output(graph, "y", sprat_relu(sprat_input(graph, "x", SPRAT_FLOAT32, SPRAT_INTS(1))));
    bool failed = sprat_options_set(options, "device", info->target, &err) ||
                  sprat_graph_save(graph, job_format(job, "%s/trial.sprat", temporary_folder()), options, &err);
    sprat_options_free(options);
    sprat_graph_free(graph);
    return failed ? job_format(job, "%s", err.message) : NULL;
}

static json_t *json_device(Job *job, const sprat_device_info *info, const char *cannot_compile, const Peaks *peaks) {
    if (info->missing)
        return json_pack("{ss sb so}", "name", info->name, "available", false, "reason", json_text(info->missing));
    json_t *abilities = json_array();
    for (char *rest = job_format(job, "%s", info->abilities), *word; (word = strsep(&rest, " "));)
        if (*word) json_array_append_new(abilities, json_text(word));
    return json_pack("{ss sb so ss so si sI so* so* so*}", "name", info->name, "available", true, "description",
                     json_text(info->description), "target", info->target, "abilities", abilities, "units", info->units,
                     "memory_bytes", (json_int_t)info->memory_bytes, "cannot_compile",
                     cannot_compile ? json_text(cannot_compile) : NULL, "peaks", peaks ? json_peaks(peaks) : NULL,
                     "stage_gbs", peaks ? json_object() : NULL);
}

static void print_device(const sprat_device_info *info, const char *cannot_compile, const Peaks *peaks) {
    if (info->missing) {
        printf("%-10smissing: %s\n", info->name, info->missing);
        return;
    }
    printf("%-10s%s\n%10s%s, %d units, %s%s%s\n", info->name, info->description, "", info->target, info->units,
           bytes_text((double)info->memory_bytes).text, *info->abilities ? "; " : "", info->abilities);
    if (cannot_compile) printf("%10sruns artifacts only: %s\n", "", cannot_compile);
    if (!peaks) return;
    printf("%10slaunch %s; memory %.1f GB/s; float32 %.0f GFLOP/s; float16 %.0f GFLOP/s\n", "",
           time_text(peaks->launch_us).text, peaks->memory_gbs, peaks->float32_gflops, peaks->float16_gflops);
    if (peaks->to_device_gbs > 0)
        printf("%10scopies: %.1f GB/s to the device, %.1f GB/s back\n", "", peaks->to_device_gbs,
               peaks->from_device_gbs);
}

static void list_copy_rate(void *context, const sprat_device_info *to) {
    Listing *listing = context;
    if (to->missing || !is_asked_for(listing->arguments, to->name) || !strcmp(to->name, listing->measured)) return;
    double rate;
    if (sprat_devices_copy_rate(listing->measured, to->name, &rate, NULL)) listing->unmeasured++;
    if (!listing->json) printf("%10sstages: %.1f GB/s to %s\n", "", rate, to->name);
    json_t *rates = json_object_get(json_array_get(listing->json, listing->listed - 1), "stage_gbs");
    json_object_set_new(rates, to->name, json_figure(rate));
}

static void list_device(void *context, const sprat_device_info *info) {
    Listing *listing = context;
    if (!is_asked_for(listing->arguments, info->name)) return;
    const char *cannot_compile = try_compiling(listing->job, info);
    bool measures = flag_value(listing->arguments, FLAG_MEASURE) && !info->missing && strcmp(info->name, "ref") != 0;
    Peaks room, *peaks = measures && peaks_measure(listing->arguments, info->name, &room) ? &room : NULL;
    listing->listed++;
    listing->unmeasured += measures && !peaks;
    if (listing->json)
        json_array_append_new(listing->json, json_device(listing->job, info, cannot_compile, peaks));
    else
        print_device(info, cannot_compile, peaks);
    if (peaks) listing->measured = info->name, sprat_devices_visit(list_copy_rate, listing);
}

void command_devices(Job *job, Arguments *arguments) {
    Listing listing = {job, arguments, flag_value(arguments, FLAG_JSON) ? json_array() : NULL};
    sprat_devices_visit(list_device, &listing);
    if (!listing.listed) {
        json_decref(listing.json);
        job_fail(job, SPRAT_UNAVAILABLE, "no device is named '%s'", flag_value(arguments, FLAG_DEVICE));
    }
    if (listing.json) json_print(stdout, listing.json);
    if (listing.unmeasured) job_fail(job, SPRAT_DEVICE_FAILED, "not every device could be measured");
}
