#include "commands/commands.h"
#include "peaks.h"
#include "support/console.h"
#include "support/json.h"

#include <string.h>

typedef struct Device {
    sprat_device_info info;
    bool is_measured;
    Peaks peaks;
    struct Device *next;
} Device;

typedef struct {
    Pool *pool;
    const Arguments *arguments;
    Device *first, **end;
} Listing;

/* "cuda" asks for "cuda:0" and "cuda:1". */
static bool is_asked_for(const Arguments *arguments, const char *name) {
    for (int i = 0; i < arguments->setting_count; i++) {
        const char *asked = arguments->settings[i].value;
        if (arguments->settings[i].flag == FLAG_DEVICE && strncmp(name, asked, strlen(asked)) == 0 &&
            strchr(":", name[strlen(asked)]))
            return true;
    }
    return !flag_value(arguments, FLAG_DEVICE);
}

static void collect(void *context, const sprat_device_info *info) {
    Listing *listing = context;
    if (!is_asked_for(listing->arguments, info->name)) return;
    Device *device = POOL_NEW(listing->pool, Device, 1);
    sprat_device_info *copy = &device->info;
    *copy = *info;
    const char **strings[] = {&copy->name, &copy->missing, &copy->description, &copy->target, &copy->abilities};
    for (int i = 0; i < COUNT(strings); i++)
        if (*strings[i]) *strings[i] = pool_format(listing->pool, "%s", *strings[i]);
    *listing->end = device;
    listing->end = &device->next;
}

static void json_device(Pool *pool, Json *json, const Device *device) {
    const sprat_device_info *info = &device->info;
    json_string(json, "name", info->name);
    json_bool(json, "available", !info->missing);
    if (info->missing) {
        json_string(json, "reason", info->missing);
        return;
    }
    json_string(json, "description", info->description);
    json_string(json, "target", info->target);
    json_open(json, "abilities", '[');
    for (char *rest = pool_format(pool, "%s", info->abilities), *word; (word = strsep(&rest, " "));)
        if (*word) json_string(json, NULL, word);
    json_close(json, ']');
    json_integer(json, "units", info->units);
    json_integer(json, "memory_bytes", (int64_t)info->memory_bytes);
    if (device->is_measured) peaks_write_json(json, &device->peaks);
}

static void print_device(const Device *device) {
    const sprat_device_info *info = &device->info;
    const Peaks *peaks = &device->peaks;
    if (info->missing) {
        printf("%-10smissing: %s\n", info->name, info->missing);
        return;
    }
    printf("%-10s%s\n%10s%s, %d units, %s%s%s\n", info->name, info->description, "", info->target, info->units,
           bytes_text((double)info->memory_bytes).text, *info->abilities ? "; " : "", info->abilities);
    if (!device->is_measured) return;
    printf("%10slaunch %s; memory %.1f GB/s; float32 %.0f GFLOP/s; float16 %.0f GFLOP/s\n", "",
           time_text(peaks->launch_us).text, peaks->memory_gbs, peaks->float32_gflops, peaks->float16_gflops);
    if (peaks->to_device_gbs > 0)
        printf("%10scopies: %.1f GB/s to the device, %.1f GB/s back\n", "", peaks->to_device_gbs,
               peaks->from_device_gbs);
}

bool command_devices(Pool *pool, Arguments *arguments, sprat_error *err) {
    Listing listing = {.pool = pool, .arguments = arguments, .end = &listing.first};
    sprat_devices_visit(collect, &listing);
    if (!listing.first)
        return FAIL(err, SPRAT_UNAVAILABLE, "no device is named '%s'", flag_value(arguments, FLAG_DEVICE));

    bool ok = true, as_json = flag_value(arguments, FLAG_JSON);
    Json json = {.stream = stdout};
    if (as_json) json_open(&json, NULL, '[');
    for (Device *device = listing.first; device; device = device->next) {
        if (flag_value(arguments, FLAG_MEASURE) && !device->info.missing && strcmp(device->info.name, "ref") != 0) {
            device->is_measured = peaks_measure(arguments, device->info.name, &device->peaks, err);
            if (!device->is_measured) notice("%s", err->message);
            ok &= device->is_measured;
        }
        if (as_json) {
            json_open(&json, NULL, '{');
            json_device(pool, &json, device);
            json_close(&json, '}');
        } else {
            print_device(device);
        }
    }
    if (as_json) json_close(&json, ']');
    return ok || FAIL(err, SPRAT_DEVICE_FAILED, "not every device could be measured");
}
