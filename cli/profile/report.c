#include "profile/report.h"
#include "profile/modules.h"
#include "support/console.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const char embedded_page[];

static const sprat_kernel *kernel_at(const Report *report, int index) {
    return sprat_session_kernel(report->runner.session, index);
}

/* Billions a second. */
static double rate(uint64_t amount, double microseconds) {
    return microseconds > 0 ? (double)amount / microseconds / 1e3 : 0;
}

/* The share that a kernel reaches of the nearer of the device's two limits. */
static double roofline_share(const Report *report, const sprat_kernel *kernel) {
    if (!report->peaks) return NAN;
    return fmax(rate(kernel->flops, kernel->microseconds) / report->peak_gflops,
                rate(kernel->bytes, kernel->microseconds) / report->peaks->memory_gbs);
}

/* The next of a kernel's nodes, which the caller frees, or NULL. */
static char *next_origin(const char **origins) {
    *origins += strspn(*origins, "\n");
    size_t length = strcspn(*origins, "\n");
    *origins += length;
    return length ? or_exit(strndup(*origins - length, length)) : NULL;
}

static json_t *json_triple(const uint32_t values[3]) {
    return json_pack("[III]", (json_int_t)values[0], (json_int_t)values[1], (json_int_t)values[2]);
}

static json_t *json_kernel(const Report *report, const sprat_kernel *kernel) {
    json_t *nodes = json_array();
    const char *origins = kernel->origins;
    for (char *origin; (origin = next_origin(&origins)); free(origin)) json_array_append_new(nodes, json_text(origin));
    double time = kernel->microseconds;
    return json_pack("{so so sf sI sI sf sf so* so so so}", "name", json_text(kernel->name), "summary",
                     json_text(kernel->summary), "time_us", time, "flops", (json_int_t)kernel->flops, "bytes",
                     (json_int_t)kernel->bytes, "gflops", rate(kernel->flops, time), "gbs", rate(kernel->bytes, time),
                     "roofline", report->peaks ? json_figure(roofline_share(report, kernel)) : NULL, "grid",
                     json_triple(kernel->grid), "block", json_triple(kernel->block), "nodes", nodes);
}

static json_t *json_kernels(const Report *report) {
    json_t *kernels = json_array();
    for (int i = 0; i < report->kernel_count; i++) {
        const sprat_kernel *kernel = kernel_at(report, i);
        json_t *json = json_kernel(report, kernel), *scratch = json_array();
        for (const sprat_span *span = kernel->scratch; span && span < kernel->scratch + kernel->scratch_count; span++)
            json_array_append_new(
                scratch, json_pack("{sI sI}", "offset", (json_int_t)span->offset, "size", (json_int_t)span->size));
        json_object_set_new(json, "scratch", scratch);
        if (report->sources) json_object_set_new(json, "source", json_text(report->sources[i]));
        json_array_append_new(kernels, json);
    }
    return kernels;
}

void report_write_json(FILE *stream, const Report *report) {
    const sprat_model *model = report->runner.model;
    json_t *kernels = json_kernels(report);
    json_print(stream, json_pack("{so ss ss sf sf ss* sI sI so* so* so so}", "model", json_text(report->name), "device",
                                 sprat_model_device(model), "target", sprat_model_target(model), "total_us",
                                 report->total_us, "step_us", report->step_us, "warning", report->warning,
                                 "weight_bytes", (json_int_t)report->plan->weight_bytes, "scratch_bytes",
                                 (json_int_t)report->plan->scratch_bytes, "peaks",
                                 report->peaks ? json_peaks(report->peaks) : NULL, "peak_gflops",
                                 report->peaks ? json_figure(report->peak_gflops) : NULL, "modules",
                                 modules_of(kernels), "kernels", kernels));
}

static void print_modules(FILE *stream, const Report *report) {
    json_t *kernels = json_kernels(report), *modules = modules_of(kernels);
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *name;
        int depth;
        double time;
        json_unpack(json_array_get(modules, i), "{ss si sf}", "name", &name, "depth", &depth, "time_us", &time);
        if (i == 0) fprintf(stream, "\n%15s %6s  module\n", "time (us)", "share");
        fprintf(stream, "%15.1f %5.1f%%  %*s", time, 100 * time / report->total_us, 2 * depth, "");
        print_clean(stream, name, 0);
        fputc('\n', stream);
    }
    json_decref(modules);
    json_decref(kernels);
}

void report_write_table(FILE *stream, const Report *report) {
    int width = (int)strlen("kernel");
    for (int i = 0; i < report->kernel_count; i++)
        width = (int)fmax(width, (double)strlen(kernel_at(report, i)->summary));
    fprintf(stream, "%4s %10s %6s %9s %8s %s %-*s  nodes\n", "#", "time (us)", "share", "GFLOP/s", "GB/s",
            report->peaks ? "roofline " : "", width, "kernel");
    uint64_t flops = 0, bytes = 0;
    for (int i = 0; i < report->kernel_count; i++) {
        const sprat_kernel *kernel = kernel_at(report, i);
        double time = kernel->microseconds;
        flops += kernel->flops;
        bytes += kernel->bytes;
        fprintf(stream, "%4d %10.1f %5.1f%% %9.1f %8.1f ", i, time,
                report->total_us > 0 ? 100 * time / report->total_us : 0, rate(kernel->flops, time),
                rate(kernel->bytes, time));
        if (report->peaks) fprintf(stream, "%7.0f%% ", 100 * roofline_share(report, kernel));
        fputc(' ', stream);
        print_clean(stream, kernel->summary, 0);
        fprintf(stream, "%*s", width - (int)strlen(kernel->summary), "");
        const char *origins = kernel->origins, *separator = "  ";
        for (char *origin; (origin = next_origin(&origins)); free(origin), separator = ", ") {
            fputs(separator, stream);
            print_clean(stream, origin, 0);
        }
        fputc('\n', stream);
    }
    fprintf(stream, "%4s %10.1f %6s %9.1f %8.1f %s %d kernels on %s (%s)\n", "all", report->total_us, "",
            rate(flops, report->total_us), rate(bytes, report->total_us), report->peaks ? "         " : "",
            report->kernel_count, sprat_model_device(report->runner.model), sprat_model_target(report->runner.model));
    fprintf(stream, "step %10.1f\n", report->step_us);
    print_modules(stream, report);
}

static void add_event(json_t *events, const char *name, const char *phase, double start, double duration,
                      json_t *details) {
    json_array_append_new(events, json_pack("{so ss si si sf sf so}", "name", json_text(name), "ph", phase, "pid", 1,
                                            "tid", 1, "ts", start, "dur", duration, "args", details));
}

/* The Trace Event format. Kernels are timed one by one, and laid end to end. */
void report_write_trace(FILE *stream, const Report *report) {
    json_t *events = json_array();
    add_event(events, "process_name", "M", 0, 0, json_pack("{so}", "name", json_text(report->name)));
    add_event(events, "thread_name", "M", 0, 0, json_pack("{ss}", "name", sprat_model_device(report->runner.model)));
    double start = 0; /* whole nanoseconds, since Perfetto drops a slice that overlaps the one before */
    for (int i = 0; i < report->kernel_count; i++) {
        const sprat_kernel *kernel = kernel_at(report, i);
        double duration = round(kernel->microseconds * 1e3);
        add_event(events, kernel->summary, "X", start / 1e3, duration / 1e3, json_kernel(report, kernel));
        start += duration + 1;
    }
    json_print(stream, json_pack("{ss so}", "displayTimeUnit", "ns", "traceEvents", events));
}

void report_write_html(FILE *stream, const Report *report) {
    static const char placeholder[] = "PROFILE_JSON";
    const char *split = strstr(embedded_page, placeholder);
    fwrite(embedded_page, 1, (size_t)(split - embedded_page), stream);
    report_write_json(stream, report);
    fputs(split + strlen(placeholder), stream);
}
