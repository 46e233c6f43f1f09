#include "arrays/compare.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define ABSOLUTE_TOLERANCE 1e-6
enum { MOST_WEIGHTS_OF_AN_OPERATOR_TEST = 4096 };

static bool uses(const sprat_outline *outline, const char *part_of_name) {
    for (const char *const *name = outline->operators; *name; name++)
        if (strstr(*name, part_of_name)) return true;
    return false;
}

Criterion criterion_for_model(const sprat_outline *outline) {
    if (!outline) return (Criterion){.computes_in = SPRAT_FLOAT32};
    bool is_quantised = uses(outline, "uantize") || uses(outline, "QLinear") || uses(outline, "Integer");
    return (Criterion){.by_element = outline->weights <= MOST_WEIGHTS_OF_AN_OPERATOR_TEST,
                       .is_spectrum = uses(outline, "DFT") || uses(outline, "STFT"),
                       .computes_in = is_quantised                                  ? SPRAT_INT8
                                      : outline->weight_types >> SPRAT_BFLOAT16 & 1 ? SPRAT_BFLOAT16
                                      : outline->weight_types >> SPRAT_FLOAT16 & 1  ? SPRAT_FLOAT16
                                                                                    : SPRAT_FLOAT32};
}

double criterion_tolerance(const Criterion *criterion, sprat_dtype output) {
    if (!type_is_float(output) || type_bits(output) <= 8) return 0;
    if (criterion->tolerance > 0) return criterion->tolerance;
    if (criterion->by_element) return output == SPRAT_BFLOAT16 ? 1e-2 : output == SPRAT_FLOAT16 ? 2e-3 : 1e-3;
    sprat_dtype inner = criterion->computes_in;
    if (inner == SPRAT_INT8 || inner == SPRAT_BFLOAT16 || output == SPRAT_BFLOAT16) return 5e-2;
    return inner == SPRAT_FLOAT16 || output == SPRAT_FLOAT16 ? 5e-3 : 1e-4;
}

/* 0 for two NaNs or equal infinities; infinite for any other pair that is not finite, and for unequal integers. */
static double difference(const sprat_tensor *got, const sprat_tensor *want, int64_t i) {
    if (!type_is_float(want->dtype)) return tensor_integer(got, i) == tensor_integer(want, i) ? 0 : INFINITY;
    double a = tensor_element(got, i), b = tensor_element(want, i);
    if (a == b || (isnan(a) && isnan(b))) return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) : INFINITY;
}

static double finite_magnitude(const sprat_tensor *tensor, int64_t i) {
    double value = tensor_element(tensor, i);
    return isfinite(value) ? fabs(value) : 0;
}

static const char *position_text(Job *job, const sprat_tensor *tensor, int64_t index) {
    const char *text = "";
    for (int axis = tensor->rank - 1; axis >= 0; index /= tensor->dims[axis--])
        text = job_format(job, "%s%" PRId64 "%s", axis ? ", " : "", index % tensor->dims[axis], text);
    return text;
}

sprat_status tensor_compare(Job *job, const sprat_tensor *got, const sprat_tensor *want, const Criterion *criterion,
                            double *error, sprat_error *err) {
    *error = INFINITY;
    if (got->dtype != want->dtype || got->rank != want->rank ||
        memcmp(got->dims, want->dims, (size_t)want->rank * sizeof *want->dims) != 0)
        return error_set(err, SPRAT_MISMATCH, "got %s, want %s", tensor_text(job, got), tensor_text(job, want));

    int64_t count = tensor_count(want), worst_at = 0;
    double tolerance = criterion_tolerance(criterion, want->dtype), largest = 0;
    for (int64_t i = 0; i < count; i++) largest = fmax(largest, finite_magnitude(want, i));
    double absolute = tolerance > 0 ? ABSOLUTE_TOLERANCE * (criterion->is_spectrum ? fmax(largest, 1) : 1) : 0;

    /* Squares are taken relative to the largest value, so that they neither overflow nor vanish. */
    double scale = largest > 0 ? largest : 1, worst = 0, difference_squared = 0, want_squared = 0;
    for (int64_t i = 0; i < count; i++) {
        double apart = difference(got, want, i), magnitude = finite_magnitude(want, i);
        difference_squared += (apart / scale) * (apart / scale);
        want_squared += (magnitude / scale) * (magnitude / scale);
        double figure = !criterion->by_element || apart == 0 ? apart
                        : tolerance > 0                      ? apart / (magnitude + absolute / tolerance)
                                                             : INFINITY;
        if (figure > worst) worst = figure, worst_at = i;
    }
    *error = criterion->by_element || worst == 0 ? worst : sqrt(difference_squared / want_squared);
    if (*error <= tolerance) return SPRAT_OK;
    return error_set(err, SPRAT_MISMATCH, "error %.2g is past %.2g; at [%s] got %s, want %s", *error, tolerance,
                     position_text(job, want, worst_at), element_text(job, got, worst_at),
                     element_text(job, want, worst_at));
}
