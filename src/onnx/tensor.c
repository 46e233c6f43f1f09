/* Turns a TensorProto into a constant. Data that is already in the machine's form stays where it is in the file. */
#include "onnx/model.h"
#include "ops/indexing.h"
#include "ops/narrow.h"

#include <inttypes.h>

sprat_dtype onnx_type(Job *job, int64_t number) {
    if (number > 0 && number < 256 && sprat_dtype_name((sprat_dtype)number)) return (sprat_dtype)number;
    if (number == 8) job_fail(job, SPRAT_UNSUPPORTED, "strings are not supported");
    job_fail(job, SPRAT_UNSUPPORTED, "element type %" PRId64 " is not supported", number);
}

static uint64_t typed_field(sprat_dtype type) {
    switch (type) {
    case SPRAT_FLOAT32: return 4;
    case SPRAT_INT64: return 7;
    case SPRAT_FLOAT64: return 10;
    case SPRAT_UINT32:
    case SPRAT_UINT64: return 11;
    default: return 5;
    }
}

static _Noreturn void wrong_size(Job *job, const OnnxTensor *tensor, size_t size) {
    job_fail(job, SPRAT_DAMAGED, "tensor '%s' does not hold the %zu bytes that its shape and type need", tensor->name,
             size);
}

/* The `size` bytes that raw data would have had. */
static const void *read_typed(Job *job, const OnnxTensor *tensor, sprat_dtype type, size_t size) {
    WireType wire = type == SPRAT_FLOAT32 ? WIRE_FIXED32 : type == SPRAT_FLOAT64 ? WIRE_FIXED64 : WIRE_VARINT;
    size_t width = sprat_dtype_size(type), filled = 0;
    if (size / width > wire_size(tensor->message)) wrong_size(job, tensor, size);
    uint8_t *data = NULL;
    Wire message = tensor->message;
    for (Field f; wire_field(job, &message, &f);) {
        if (f.number != typed_field(type)) continue;
        if (wire != WIRE_VARINT && wire_size(f.bytes) == size) return f.bytes.at;
        if (!data) data = job_alloc(job, size, 1);
        for (; f.bytes.at < f.bytes.end; filled += width) {
            uint64_t value = wire_number(job, &f.bytes, wire);
            if (filled == size) wrong_size(job, tensor, size);
            memcpy(data + filled, &value, width);
        }
    }
    if (filled != size) wrong_size(job, tensor, size);
    return data;
}

Shape shape_from(Graph *g, Ints sizes) {
    Shape shape = SCALAR_SHAPE;
    for (int i = 0; i < sizes.count; i++) shape = shape_insert(g, shape, i, sizes.items[i]);
    require_shape(g, shape);
    return shape;
}

static const Node *densify(Graph *g, const OnnxTensor *tensor, sprat_dtype *type) {
    const Node *values = ops_flatten(g, onnx_tensor_node(g, tensor->sparse_values, type));
    const Node *indices = onnx_tensor_node(g, tensor->sparse_indices, &(sprat_dtype){0});
    Shape shape = shape_from(g, tensor->dims);
    const Node *zeros = node_full(g, values->dtype, shape, (Scalar){0});
    if (indices->shape.rank == 1) {
        zeros = ops_flatten(g, zeros);
        indices = ops_unsqueeze(g, indices, 1);
    }
    return node_reshape(g, ops_scatter_nd(g, OP_SELECT, zeros, indices, values), shape);
}

const Node *onnx_tensor_node(Graph *g, const OnnxTensor *tensor, sprat_dtype *type) {
    if (tensor->sparse_values) return densify(g, tensor, type);
    *type = onnx_type(g->job, tensor->type);
    DType holder = dtype_holding(*type);
    Shape shape = shape_from(g, tensor->dims);
    int64_t count = shape_count(shape);
    if (count == 0) return node_const(g, holder, shape, NULL);

    int bits = type_bits(*type);
    size_t size = (size_t)ceil_div(count * bits, 8);
    bool has_raw = wire_size(tensor->raw) > 0;
    if (has_raw && (wire_size(tensor->raw) < size || (wire_size(tensor->raw) > size && !tensor->external)))
        wrong_size(g->job, tensor, size);
    const void *data = has_raw ? tensor->raw.at : read_typed(g->job, tensor, *type, size);
    if (*type == SPRAT_BOOL) return node_cast(g, node_const(g, DT_U8, shape, data), DT_BOOL);
    if (bits >= 8) return node_const(g, holder, shape, data);
    const Node *elements = ops_unpack_bits(g, node_const(g, holder, SHAPE((int64_t)size), data), bits);
    return node_reshape(g, node_slice(g, elements, 0, 0, count, 1), shape);
}
