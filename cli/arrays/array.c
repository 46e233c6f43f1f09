#include "arrays/array.h"

#include "base/shape.h"
#include "base/text.h"
#include <inttypes.h>
#include <string.h>

bool type_is_float(sprat_dtype dtype) { return dtype_is_float(dtype_holding(dtype)) || type_is_narrow_float(dtype); }
bool type_is_unsigned(sprat_dtype dtype) { return !dtype_is_signed(dtype_holding(dtype)); }

int64_t tensor_count(const sprat_tensor *tensor) {
    Shape shape = {.rank = tensor->rank};
    memcpy(shape.dims, tensor->dims, sizeof shape.dims);
    return shape_count(shape) <= INT64_MAX / 128 ? shape_count(shape) : -1;
}

void tensor_allocate(Job *job, sprat_tensor *tensor) { tensor->data = job_borrow(job, sprat_tensor_bytes(tensor)); }

sprat_tensor tensor_copy(Job *job, sprat_tensor tensor) {
    tensor.data = job_copy(job, tensor.data, sprat_tensor_bytes(&tensor));
    return tensor;
}

int64_t tensor_integer(const sprat_tensor *tensor, int64_t index) {
    return scalar_load(dtype_holding(tensor->dtype), tensor->data, index).i;
}

double tensor_element(const sprat_tensor *tensor, int64_t index) {
    DType holder = dtype_holding(tensor->dtype);
    Scalar value = scalar_load(holder, tensor->data, index);
    if (type_is_narrow_float(tensor->dtype)) return narrow_float_value(tensor->dtype, (int)value.i);
    return scalar_cast(holder, DT_F64, value).f;
}

const char *element_text(Job *job, const sprat_tensor *tensor, int64_t index) {
    if (type_is_float(tensor->dtype)) return job_format(job, "%.7g", tensor_element(tensor, index));
    if (type_is_unsigned(tensor->dtype)) return job_format(job, "%" PRIu64, (uint64_t)tensor_integer(tensor, index));
    return job_format(job, "%" PRId64, tensor_integer(tensor, index));
}

const char *port_text(Job *job, const sprat_port *port) {
    const char *sizes = port->rank < 0 ? "..." : "";
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->dim_names[axis] ? port->dim_names[axis] : "?";
        const char *size = port->dims[axis] < 0 ? name : job_format(job, "%" PRId64, port->dims[axis]);
        sizes = job_format(job, "%s%s%s", sizes, axis ? ", " : "", size);
    }
    const char *type = sprat_dtype_name(port->dtype);
    return job_format(job, "%s[%s]", type ? type : "?", sizes);
}

const char *tensor_text(Job *job, const sprat_tensor *tensor) {
    sprat_port port = {.dtype = tensor->dtype, .rank = tensor->rank};
    memcpy(port.dims, tensor->dims, sizeof port.dims);
    return port_text(job, &port);
}

const sprat_tensor *array_tensor(Job *job, const char *path, const Array *array) {
    if (!array->unusable) return &array->tensor;
    if (!*array->name) job_fail(job, SPRAT_UNSUPPORTED, "%s: the array %s", path, array->unusable);
    job_fail(job, SPRAT_UNSUPPORTED, "%s: array '%s' %s", path, array->name, array->unusable);
}

const sprat_tensor *arrays_choose(Job *job, const char *path, Arrays arrays, const char *name) {
    Text names = {.job = job};
    for (int i = 0; i < arrays.count; i++) {
        if (arrays.count == 1 || strcmp(arrays.items[i].name, name) == 0)
            return array_tensor(job, path, &arrays.items[i]);
        text_printf(&names, "%s'%s'", i ? ", " : "", arrays.items[i].name);
    }
    job_fail(job, SPRAT_INVALID, "%s: no array is named '%s'; the file has %s", path, name,
             names.size ? names.data : "none");
}
