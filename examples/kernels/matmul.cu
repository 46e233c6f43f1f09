/* c = a * b on tensor cores, from sm_80 on. a is float16 [m, k], b is float16 [k, n], and c is float32 [m, n].
 *
 * A block of 8 warps makes 128 x 128 of c, and each warp 64 x 32 of that. While it multiplies one slice of k from
 * shared memory, the next is on its way there. m and n are multiples of 128, and k of 32. */
typedef unsigned short half_bits;
enum { TILE = 128, SLICE = 32, THREADS = 256, VECTOR = 8 };

/* Rows are a vector longer than they need be, so that those of one fragment lie in different banks. */
struct Slice {
    half_bits a[TILE][SLICE + VECTOR], b[SLICE][TILE + VECTOR];
};

__device__ unsigned shared_address(const void *p) { return (unsigned)__cvta_generic_to_shared(p); }

__device__ void start_copy(half_bits *to, const half_bits *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

__device__ void fetch(Slice &slice, const half_bits *a, const half_bits *b, int n, int k) {
    for (int i = threadIdx.x * VECTOR; i < TILE * SLICE; i += THREADS * VECTOR) {
        start_copy(&slice.a[i / SLICE][i % SLICE], a + i / SLICE * k + i % SLICE);
        start_copy(&slice.b[i / TILE][i % TILE], b + i / TILE * n + i % TILE);
    }
}

#define LOAD_FRAGMENTS(layout, r, p)                                                          \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" layout ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                             \
                 : "r"(shared_address(p))                                                     \
                 : "memory")

__device__ void multiply_add(float *sum, const unsigned *a, const unsigned *b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    matmul(const half_bits *a, const half_bits *b, float *c, int n, int k) {
    __shared__ __align__(16) Slice slices[2];
    const int lane = threadIdx.x % 32, top = threadIdx.x / 128 * 64, left = threadIdx.x / 32 % 4 * 32;
    a += (size_t)blockIdx.y * TILE * k;
    b += blockIdx.x * TILE;

    float sums[4][4][4] = {};
    fetch(slices[0], a, b, n, k);
    for (int done = 0, turn = 0; done < k; done += SLICE, turn ^= 1) {
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();
        if (done + SLICE < k) fetch(slices[turn ^ 1], a + done + SLICE, b + (size_t)(done + SLICE) * n, n, k);
#pragma unroll
        for (int depth = 0; depth < SLICE; depth += 16) {
            unsigned rows[4][4], columns[2][4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                LOAD_FRAGMENTS("", rows[i], &slices[turn].a[top + 16 * i + lane % 16][depth + lane / 16 * VECTOR]);
#pragma unroll
            for (int j = 0; j < 2; j++)
                LOAD_FRAGMENTS(".trans", columns[j],
                               &slices[turn].b[depth + lane % 16][left + 16 * j + lane / 16 * VECTOR]);
#pragma unroll
            for (int i = 0; i < 16; i++) multiply_add(sums[i / 4][i % 4], rows[i / 4], &columns[i % 4 / 2][i % 2 * 2]);
        }
    }

    c += ((size_t)blockIdx.y * TILE + top + lane / 4) * n + blockIdx.x * TILE + left + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 16; i++) {
        const float *sum = sums[i / 4][i % 4];
        float *corner = c + i / 4 * 16 * n + i % 4 * 8;
        *(float2 *)corner = make_float2(sum[0], sum[1]);
        *(float2 *)(corner + 8 * n) = make_float2(sum[2], sum[3]);
    }
}
