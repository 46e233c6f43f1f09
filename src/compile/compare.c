#include "compile/compare.h"

#include "runtime/tensor.h"
#include <math.h>

double usual_tolerance(const Function *function, const sprat_options *options) {
    if (option_number(options, OPTION_BF16, 0)) return 5e-2;
    double tolerance = option_number(options, OPTION_FP16, 0) || option_number(options, OPTION_TF32, 0) ? 5e-3 : 1e-4;
    for (int i = 0; i < function->graph->nodes.count; i++) {
        const Node *node = function->graph->nodes.items[i];
        if (node->op == OP_PACKED && node->as.packed.allows_rounding) return 5e-2;
        if (node->constant) continue;
        if (node->dtype == DT_F16) tolerance = 5e-3;
        if (node->dtype == DT_BF16 || node->op == OP_ROUND) return 5e-2;
    }
    return tolerance;
}

static double element(const sprat_tensor *tensor, int64_t index) {
    DType type = dtype_holding(tensor->dtype);
    return scalar_cast(type, DT_F64, scalar_load(type, tensor->data, index)).f;
}

bool tensor_has_nan(const sprat_tensor *tensor) {
    for (int64_t i = 0, count = shape_count(tensor_shape(tensor)); i < count; i++)
        if (isnan(element(tensor, i))) return true;
    return false;
}

double tensor_distance(const sprat_tensor *got, const sprat_tensor *want) {
    if (!shape_equal(tensor_shape(got), tensor_shape(want))) return INFINITY;
    int64_t count = shape_count(tensor_shape(want));
    double difference = 0, norm = 0;
    for (int64_t i = 0; i < count; i++) {
        double a = element(got, i), b = element(want, i);
        if (isfinite(b)) norm += b * b;
        if (a != b && !(isnan(a) && isnan(b))) difference += isfinite(a) && isfinite(b) ? (a - b) * (a - b) : INFINITY;
    }
    if (isinf(difference) || difference == 0) return difference;
    return sqrt(difference / fmax(norm, 1e-8 * (double)count));
}

static uint64_t random_bits(uint64_t seed, int64_t index) {
    return hash_mix(hash_mix(seed, (uint64_t)index), seed) >> 11;
}

double random_fraction(uint64_t seed, int64_t index) { return (double)random_bits(seed, index) * 0x1p-52 - 1; }

/* Floats in [-1, 1); bytes over their whole range, as in an image; and 0 or 1 for what may be an index or a mask. */
static void *random_elements(Job *job, const sprat_tensor *tensor, uint64_t seed) {
    DType type = dtype_holding(tensor->dtype);
    int64_t count = shape_count(tensor_shape(tensor));
    void *data = job_alloc(job, (size_t)count, (size_t)dtype_size(type));
    bool is_byte = tensor->dtype == SPRAT_UINT8 || tensor->dtype == SPRAT_INT8;
    for (int64_t i = 0; i < count; i++) {
        scalar_store(type, data, i,
                     dtype_is_float(type) ? (Scalar){.f = random_fraction(seed, i)}
                                          : (Scalar){.u = random_bits(seed, i) >> (is_byte ? 45 : 52)});
    }
    return data;
}

sprat_tensor *random_inputs(Job *job, const sprat_plan *plan, int count, uint64_t seed) {
    sprat_tensor *inputs = job_copy(job, plan->inputs, (size_t)count * sizeof *inputs);
    for (int i = 0; i < count; i++)
        if (!inputs[i].data) inputs[i].data = random_elements(job, &inputs[i], hash_mix(seed, (uint64_t)i));
    return inputs;
}
