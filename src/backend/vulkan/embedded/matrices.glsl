/* SPV_KHR_cooperative_matrix, by its opcodes, which older compilers have no names for. Three plain matrix types stand
 * for its own, and spirv.c replaces them. */
#pragma use_vulkan_memory_model
#extension GL_KHR_memory_scope_semantics : require

#define LEFT_MATRIX f16mat2
#define RIGHT_MATRIX f16mat3
#define SUM_MATRIX mat4
#define HALVES uvec4

#define MATRIX_OP(opcode) spirv_instruction(extensions = ["SPV_KHR_cooperative_matrix"], capabilities = [6022], id = opcode)
#define PLACEMENT i32 by_columns, i32 stride, spirv_literal i32 access, i32 scope
MATRIX_OP(80) SUM_MATRIX filled_matrix(f32 value);
MATRIX_OP(4457) LEFT_MATRIX load_left(spirv_by_reference HALVES first, PLACEMENT);
MATRIX_OP(4457) RIGHT_MATRIX load_right(spirv_by_reference HALVES first, PLACEMENT);
MATRIX_OP(4458) void store_sum(spirv_by_reference f32x4 first, SUM_MATRIX sum, PLACEMENT);
MATRIX_OP(4459) SUM_MATRIX multiply_add(LEFT_MATRIX left, RIGHT_MATRIX right, SUM_MATRIX sum);

/* The memory operands of an access that other threads of the workgroup take part in. */
#define SHARED_READ 0x30, gl_ScopeWorkgroup
#define SHARED_WRITE 0x28, gl_ScopeWorkgroup

#define ZERO_MATRIX filled_matrix(0.0)
#define LOAD_LEFT(array, at, stride, by_columns) load_left(array[u32(at) / 8], by_columns, stride / 8, SHARED_READ)
#define LOAD_RIGHT(array, at, stride, by_columns) load_right(array[u32(at) / 8], by_columns, stride / 8, SHARED_READ)
#define MULTIPLY_MATRICES(sum, left, right) sum = multiply_add(left, right, sum)
#define STORE_MATRIX(sum, array, at, stride) store_sum(array[u32(at) / 4], sum, 0, stride / 4, SHARED_WRITE)
#define LOAD_SUMS(T, n, array, at) T[n](SUMS_OF_##n(array, u32(at)))
#define SUMS_OF_1(array, at) array[at / 4][at % 4]
#define SUMS_OF_2(array, at) array[at / 4][at & 2], array[at / 4][(at & 2) + 1]
#define SUMS_OF_4(array, at) RUN_OF_4(array[at / 4], 0)
#define SUMS_OF_8(array, at) SUMS_OF_4(array, at), RUN_OF_4(array[at / 4 + 1], 0)

#define NARROW_HALVES(v) \
    HALVES(two_halves(v[0], v[1]), two_halves(v[2], v[3]), two_halves(v[4], v[5]), two_halves(v[6], v[7]))
#define STORE_HALVES(array, at, halves) array[u32(at) / 8] = halves
