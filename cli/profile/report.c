#include "profile/report.h"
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
}

static void json_triple(Json *json, const char *key, const uint32_t values[3]) {
    json_open(json, key, '[');
    for (int i = 0; i < 3; i++) json_integer(json, NULL, values[i]);
    json_close(json, ']');
}

static void json_kernel_members(Json *json, const Report *report, const sprat_kernel *kernel) {
    json_string(json, "name", kernel->name);
    json_string(json, "summary", kernel->summary);
    json_number(json, "time_us", kernel->microseconds);
    json_integer(json, "flops", (int64_t)kernel->flops);
    json_integer(json, "bytes", (int64_t)kernel->bytes);
    json_number(json, "gflops", rate(kernel->flops, kernel->microseconds));
    json_number(json, "gbs", rate(kernel->bytes, kernel->microseconds));
    if (report->peaks) json_number(json, "roofline", roofline_share(report, kernel));
    json_triple(json, "grid", kernel->grid);
    json_triple(json, "block", kernel->block);
    json_open(json, "nodes", '[');
    const char *origins = kernel->origins;
    for (char *origin; (origin = next_origin(&origins)); free(origin)) json_string(json, NULL, origin);
    json_close(json, ']');
}

void report_write_json(FILE *stream, const Report *report) {
    Json json = {.stream = stream};
    json_open(&json, NULL, '{');
    json_string(&json, "model", report->name);
    json_string(&json, "device", sprat_model_device(report->runner.model));
    json_string(&json, "target", sprat_model_target(report->runner.model));
    json_number(&json, "total_us", report->total_us);
    json_integer(&json, "weight_bytes", (int64_t)report->plan->weight_bytes);
    json_integer(&json, "scratch_bytes", (int64_t)report->plan->scratch_bytes);
    if (report->peaks) {
        peaks_write_json(&json, report->peaks);
        json_number(&json, "peak_gflops", report->peak_gflops);
    }
    json_open(&json, "kernels", '[');
    for (int i = 0; i < report->kernel_count; i++) {
        const sprat_kernel *kernel = kernel_at(report, i);
        json_open(&json, NULL, '{');
        json_kernel_members(&json, report, kernel);
        json_open(&json, "scratch", '[');
        for (int j = 0; j < kernel->scratch_count; j++) {
            json_open(&json, NULL, '{');
            json_integer(&json, "offset", (int64_t)kernel->scratch[j].offset);
            json_integer(&json, "size", (int64_t)kernel->scratch[j].size);
            json_close(&json, '}');
        }
        json_close(&json, ']');
        if (report->sources) json_string(&json, "source", report->sources[i]);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_close(&json, '}');
}

/* Leaves the event's "args" open. */
static void begin_event(Json *json, const char *name, const char *phase, double start, double duration) {
    json_open(json, NULL, '{');
    json_string(json, "name", name);
    json_string(json, "ph", phase);
    json_integer(json, "pid", 1);
    json_integer(json, "tid", 1);
    json_number(json, "ts", start);
    json_number(json, "dur", duration);
    json_open(json, "args", '{');
}

static void end_event(Json *json) {
    json_close(json, '}');
    json_close(json, '}');
}

/* The Trace Event format. Kernels are timed one by one, and laid end to end. */
void report_write_trace(FILE *stream, const Report *report) {
    Json json = {.stream = stream};
    json_open(&json, NULL, '{');
    json_string(&json, "displayTimeUnit", "ns");
    json_open(&json, "traceEvents", '[');
    begin_event(&json, "process_name", "M", 0, 0);
    json_string(&json, "name", report->name);
    end_event(&json);
    begin_event(&json, "thread_name", "M", 0, 0);
    json_string(&json, "name", sprat_model_device(report->runner.model));
    end_event(&json);
    double start = 0; /* whole nanoseconds, since Perfetto drops a slice that overlaps the one before */
    for (int i = 0; i < report->kernel_count; i++) {
        const sprat_kernel *kernel = kernel_at(report, i);
        double duration = round(kernel->microseconds * 1e3);
        begin_event(&json, kernel->summary, "X", start / 1e3, duration / 1e3);
        json_kernel_members(&json, report, kernel);
        end_event(&json);
        start += duration + 1;
    }
    json_close(&json, ']');
    json_close(&json, '}');
}

void report_write_html(FILE *stream, const Report *report) {
    static const char placeholder[] = "PROFILE_JSON";
    const char *split = strstr(embedded_page, placeholder);
    fwrite(embedded_page, 1, (size_t)(split - embedded_page), stream);
    report_write_json(stream, report);
    fputs(split + strlen(placeholder), stream);
}
