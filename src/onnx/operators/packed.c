/* Operators on codes that are packed several to a byte or word. */
#include "graph/evaluate.h"
#include "onnx/call.h"
#include "ops/gguf.h"
#include "ops/indexing.h"
#include "ops/packing.h"
#include "ops/product.h"
#include "ops/quantise.h"

static Packing read_packing(const Call *c) {
    bool grouped = attr_find(c, "radix") || attr_find(c, "group_size");
    REQUIRE(c->g, grouped != (attr_find(c, "bits") != NULL), "it needs either bits, or radix and group_size");
    if (grouped) return (Packing){attr_count(c, "radix", 0), attr_count(c, "group_size", 0)};
    return (Packing){1 << min64(attr_count(c, "bits", 0), 30), 1};
}

static const Node *pack(Call *c) {
    const Node *x = input_node(c, 0);
    DType word = dtype_holding(attr_type(c, "output_type", SPRAT_UINT8));
    return ops_pack(c->g, x, attr_axis(c, -1, x->shape.rank), read_packing(c), word);
}

static const Node *unpack(Call *c) {
    const Node *x = input_node(c, 0);
    require_input(c, 1);
    return ops_unpack(c->g, x, attr_axis(c, -1, x->shape.rank), read_packing(c), known_int(c, 1, 0));
}

static const Node *dequantise_packed(Call *c) {
    static const char family[] = "gguf:";
    const char *format = attr_string(c, "format", "");
    if (strncmp(format, family, strlen(family)) != 0) REFUSE(c, "format '%s' is not supported", format);
    const Node *y =
        ops_decode_gguf(c->g, input_of_rank(c, 0, 1), format + strlen(family), shape_from(c->g, attr_ints(c, "shape")));
    return node_cast(c->g, y, dtype_holding(attr_type(c, "output_dtype", SPRAT_FLOAT32)));
}

/* [columns, count], from bytes that hold each column's elements packed together. */
static const Node *unpack_columns(const Call *c, const Node *bytes, int64_t columns, int64_t count, int bits) {
    const Node *packed = ops_split_axis(c->g, ops_flatten(c->g, bytes), 0, columns);
    return node_slice(c->g, ops_unpack_bits(c->g, packed, bits), 1, 0, count, 1);
}

/* `except` has a bit for each input that need not be. */
static bool are_constant(const Call *c, uint32_t except) {
    for (int i = 0; i < min64(c->inputs.count, 32); i++)
        if (!(except >> i & 1) && has_input(c, i) && !input_node(c, i)->constant) return false;
    return true;
}

/* The rows of MatMulNBits in the order of their blocks. NULL unless that makes blocks of the stated size. */
static const int32_t *order_of_rows(Graph *g, const Node *block_of_row, int64_t depth, int64_t block) {
    if (block_of_row->count != depth || !dtype_is_int(block_of_row->dtype)) return NULL;
    const int64_t blocks = ceil_div(depth, block);
    int32_t *order = NEW(g->job, int32_t, depth), *filled = NEW(g->job, int32_t, blocks);
    for (int32_t row = 0; row < depth; row++) {
        const int64_t own = scalar_load(block_of_row->dtype, node_values(g, block_of_row), row).i;
        if (own < 0 || own >= blocks || filled[own] == min64(block, depth - own * block)) return NULL;
        order[own * block + filled[own]++] = row;
    }
    return order;
}

static const Node *matmul_of_packed_weights(Call *c) {
    enum { ACTIVATIONS, WEIGHTS, SCALES, ZEROS, BLOCK_OF_ROW, BIAS };
    Graph *g = c->g;
    int64_t depth = attr_count(c, "K", 0), columns = attr_count(c, "N", 0), block = attr_count(c, "block_size", 0);
    int bits = (int)attr_count(c, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8) REFUSE(c, "weights of %d bits are not supported", bits);
    const int64_t prepacking = attr_int(c, "weight_prepacked", 0);
    if (prepacking < 0 || prepacking > 2) REFUSE(c, "its kind of prepacking is not supported");
    Shape per_block = SHAPE(columns, ceil_div(depth, block));
    const Node *scales = node_reshape(g, input_node(c, SCALES), per_block), *zeros = input_or_null(c, ZEROS);
    if (!zeros)
        zeros = node_full(g, DT_U8, per_block, (Scalar){.i = 1 << (bits - 1)});
    else if (zeros->dtype == DT_U8)
        zeros = unpack_columns(c, zeros, columns, per_block.dims[1], bits);
    else
        zeros = node_reshape(g, zeros, per_block);
    const Node *x = input_node(c, ACTIVATIONS), *bias = input_or_null(c, BIAS);
    const bool is_constant = are_constant(c, 1 << ACTIVATIONS | 1 << BIAS), has_order = has_input(c, BLOCK_OF_ROW);
    const int32_t *order =
        is_constant && has_order ? order_of_rows(g, input_node(c, BLOCK_OF_ROW), depth, block) : NULL;
    if (is_constant && (order || !has_order)) {
        const Node *codes = ops_split_axis(g, ops_flatten(g, input_node(c, WEIGHTS)), 0, columns);
        Packed parts = {columns,
                        depth,
                        block,
                        bits,
                        codes,
                        scales,
                        zeros->dtype == DT_U8 ? ops_unpacked_now(g, zeros) : zeros,
                        .allows_rounding = attr_int(c, "accuracy_level", 0) == 4};
        if (prepacking) parts.codes = ops_undo_prepacking(g, parts, prepacking == 1);
        if (order) {
            const int last = axis_within(c, -1, x->shape.rank);
            x = node_assume(g, x, shape_with(x->shape, last, depth));
            x = ops_take(g, x, node_const(g, DT_I32, SHAPE(depth), order), last);
            parts.codes = ops_reorder_codes(g, parts, order);
        }
        return accumulate(g, ops_matmul(g, x, ops_transpose(g, node_packed(g, x->dtype, parts))), bias);
    }
    if (prepacking) REFUSE(c, "prepacked weights must be constants, in blocks of one size");
    const Node *block_of_row =
        has_order ? input_node(c, BLOCK_OF_ROW) : divide(g, ops_count(g, depth), node_int(g, DT_I32, block));
    const Node *weights =
        ops_dequantise(g, unpack_columns(c, input_node(c, WEIGHTS), columns, depth, bits),
                       ops_take(g, scales, block_of_row, 1), ops_take(g, zeros, block_of_row, 1), SPRAT_UINT8);
    return accumulate(g, ops_matmul(g, x, ops_transpose(g, node_cast(g, weights, x->dtype))), bias);
}

/* The slices of x that the indices name, or the first where one is out of range. x may have size 1 on the axis. */
static const Node *take_slices(const Call *c, const Node *x, const Node *indices, int axis) {
    return ops_take(c->g, x,
                    size_fixed(c->g, x->shape.dims[axis], "the shape of the scales") == 1 ? times(c->g, indices, 0)
                                                                                          : indices,
                    axis);
}

static const Node *gather_of_quantised_blocks(Call *c) {
    enum { DATA, INDICES, SCALES, ZEROS };
    Graph *g = c->g;
    const Node *data = input_from_rank(c, DATA, 1), *zeros = input_or_null(c, ZEROS), *indices = input_node(c, INDICES);
    int rank = data->shape.rank, bits = (int)attr_count(c, "bits", 4);
    int axis = axis_within(c, attr_int(c, "gather_axis", 0), rank);
    int blocked = axis_within(c, attr_int(c, "quantize_axis", 1), rank);
    const Node *scales = input_of_rank(c, SCALES, rank);
    sprat_dtype type = input_value(c, DATA)->type;
    bool packed = type == SPRAT_UINT8;
    if (packed && ((bits != 2 && bits != 4 && bits != 8) || (bits < 8 && axis == rank - 1)))
        REFUSE(c, "bytes must hold elements of 2, 4 or 8 bits, and not be packed along the gathered axis");
    if (packed && zeros)
        zeros = node_slice(g, ops_unpack_bits(g, input_of_rank(c, ZEROS, rank), bits), rank - 1, 0,
                           scales->shape.dims[rank - 1], 1);
    if (!zeros) zeros = node_int(g, data->dtype, packed ? 1 << (bits - 1) : 0);
    zeros = node_expand(g, zeros, scales->shape);

    const Node *size = like_size(g, indices, data->shape.dims[axis]);
    indices = node_select(g, is_negative(g, indices), add(g, indices, size), indices);
    const Node *inside = both(g, invert(g, is_negative(g, indices)), less(g, indices, size));
    const Node *rows = ops_flatten(g, or_zero(g, inside, indices));
    int64_t block = attr_int(c, "block_size", 128) ? attr_count(c, "block_size", 128) : INT32_MAX;
    const Node *y;
    const Size length = size_mul(g, data->shape.dims[rank - 1], packed ? 8 / bits : 1);
    if (rank > 1 && axis == 0 && blocked == rank - 1 && data->count && dtype_size(data->dtype) == 1 &&
        are_constant(c, 1 << INDICES) && (rank == 2 || length % block == 0) &&
        (rank == 2 || shape_equal(shape_with(data->shape, blocked, length / block), scales->shape)) &&
        !type_is_narrow_float(type)) {
        if (packed) data = ops_unpack_bits(g, data, bits);
        const Packed parts = ops_packed_matrix(g, ops_merge_axes(g, data, 1, rank), block,
                                               ops_merge_axes(g, scales, 1, rank), ops_merge_axes(g, zeros, 1, rank));
        y = node_reshape(g, ops_take(g, node_packed(g, scales->dtype, parts), rows, 0),
                         shape_with(data->shape, 0, rows->count));
    } else {
        data = ops_take(g, data, rows, axis);
        if (packed) data = ops_unpack_bits(g, data, bits);
        const Node *places = axis == blocked ? rows : ops_count(g, data->shape.dims[blocked]);
        const Node *blocks = divide(g, places, node_int(g, places->dtype, block));
        const Node *factors = axis == blocked ? scales : take_slices(c, scales, rows, axis);
        if (axis != blocked) zeros = take_slices(c, zeros, rows, axis);
        y = ops_dequantise(g, data, ops_take(g, factors, blocks, blocked), ops_take(g, zeros, blocks, blocked), type);
    }
    y = or_zero(g, ops_along(g, inside, rank, axis), node_cast(g, y, scales->dtype));
    Shape shape = shape_remove(y->shape, axis);
    for (int i = 0; i < indices->shape.rank; i++) shape = shape_insert(g, shape, axis + i, indices->shape.dims[i]);
    return node_reshape(g, y, shape);
}

const Operator onnx_packed_operators[] = {
    {"DequantizePacked", dequantise_packed,
     .note = "The `iq1`, `iq2` and `iq3` formats are refused. Constant weights are expanded when compiling.",
     .attributes = "format output_dtype shape"},
    {"Pack", .handler = pack, .attributes = "axis bits group_size output_type radix"},
    {"Unpack", .handler = unpack, .attributes = "axis bits group_size radix"},
    {"com.microsoft.GatherBlockQuantized", gather_of_quantised_blocks, .flags = ANY_TYPE,
     .attributes = "bits block_size gather_axis quantize_axis"},
    {"com.microsoft.MatMulNBits", matmul_of_packed_weights, .flags = CONTRACTS,
     .note = "2, 4 or 8 bits. The weights stay packed, unless `g_idx` makes uneven blocks.",
     .attributes = "K N accuracy_level bits block_size weight_prepacked"},
    {0},
};
