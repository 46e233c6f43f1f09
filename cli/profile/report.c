#include "profile/profile.h"
#include "support/console.h"

#include <math.h>
#include <string.h>

extern const char embedded_page[];

static void print_modules(FILE *stream, const json_t *modules, double total) {
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const json_t *module = json_array_get(modules, i);
        double time = number_in(module, "time_us");
        if (i == 0) fprintf(stream, "\n%15s %6s  module\n", "time (us)", "share");
        fprintf(stream, "%15.1f %5.1f%%  %*s", time, 100 * time / total, 2 * (int)number_in(module, "depth"), "");
        print_clean(stream, text_in(module, "name"), 0);
        fputc('\n', stream);
    }
}

void report_write_table(FILE *stream, json_t *profile) {
    json_t *kernels = json_object_get(profile, "kernels"), *kernel, *node;
    bool has_peaks = json_object_get(profile, "peaks");
    double total = number_in(profile, "total_us"), gflops = 0, gbs = 0;
    int width = (int)strlen("kernel");
    size_t i, j;
    json_array_foreach (kernels, i, kernel) width = (int)fmax(width, (double)strlen(text_in(kernel, "summary")));
    fprintf(stream, "%4s %10s %6s %9s %8s %s %-*s  nodes\n", "#", "time (us)", "share", "GFLOP/s", "GB/s",
            has_peaks ? "roofline " : "", width, "kernel");
    json_array_foreach (kernels, i, kernel) {
        double time = number_in(kernel, "time_us"), share = total > 0 ? time / total : 0;
        gflops += total > 0 ? number_in(kernel, "flops") / total / 1e3 : 0;
        gbs += total > 0 ? number_in(kernel, "bytes") / total / 1e3 : 0;
        fprintf(stream, "%4zu %10.1f %5.1f%% %9.1f %8.1f ", i, time, 100 * share, number_in(kernel, "gflops"),
                number_in(kernel, "gbs"));
        if (has_peaks) fprintf(stream, "%7.0f%% ", 100 * number_in(kernel, "roofline"));
        fputc(' ', stream);
        print_clean(stream, text_in(kernel, "summary"), 0);
        fprintf(stream, "%*s", width - (int)strlen(text_in(kernel, "summary")), "");
        json_array_foreach (json_object_get(kernel, "nodes"), j, node) {
            fputs(j ? ", " : "  ", stream);
            print_clean(stream, json_string_value(node), 0);
        }
        fputc('\n', stream);
    }
    fprintf(stream, "%4s %10.1f %6s %9.1f %8.1f %s %zu kernels on %s (%s)\nstep %10.1f\n", "all", total, "", gflops,
            gbs, has_peaks ? "         " : "", json_array_size(kernels), text_in(profile, "device"),
            text_in(profile, "target"), number_in(profile, "step_us"));
    print_modules(stream, json_object_get(profile, "modules"), total);
}

static void add_event(json_t *events, const char *name, const char *phase, double start, double duration,
                      json_t *details) {
    json_array_append_new(events, json_pack("{ss ss si si sf sf so}", "name", name, "ph", phase, "pid", 1, "tid", 1,
                                            "ts", start, "dur", duration, "args", details));
}

/* The Trace Event format. Kernels are timed one by one, and laid end to end. */
void report_write_trace(FILE *stream, json_t *profile) {
    json_t *events = json_array(), *kernel;
    add_event(events, "process_name", "M", 0, 0, json_pack("{ss}", "name", text_in(profile, "model")));
    add_event(events, "thread_name", "M", 0, 0, json_pack("{ss}", "name", text_in(profile, "device")));
    double start = 0; /* whole nanoseconds, since Perfetto drops a slice that overlaps the one before */
    size_t i;
    json_array_foreach (json_object_get(profile, "kernels"), i, kernel) {
        double duration = round(number_in(kernel, "time_us") * 1e3);
        add_event(events, text_in(kernel, "summary"), "X", start / 1e3, duration / 1e3, json_incref(kernel));
        start += duration + 1;
    }
    json_print(stream, json_pack("{ss so}", "displayTimeUnit", "ns", "traceEvents", events));
}

void report_write_html(FILE *stream, json_t *profile) {
    static const char placeholder[] = "PROFILE_JSON";
    const char *split = strstr(embedded_page, placeholder);
    fwrite(embedded_page, 1, (size_t)(split - embedded_page), stream);
    json_print(stream, json_incref(profile));
    fputs(split + strlen(placeholder), stream);
}
