/* Verifies and times hand-written kernels beside those that sprat generates: a tensor-core matmul on CUDA, and two
 * matrix-vector products over an image on OpenCL.
 *
 *     example-kernels cuda|opencl [SIZE]        SIZE is a multiple of 128 up to 8192; the default is 2048 */
#include <sprat/device.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const char matmul_source[], matvec_source[];

enum { REPEATS = 21, CHECKED_ELEMENTS = 4096 };

/* c = a * b, where a is [size, size], and b and c are [size, columns]. */
typedef struct {
    sprat_device *device;
    sprat_dtype dtype; /* of a and b; c is float32 */
    int size, columns;
    sprat_buffer *a, *b, *c;
} Problem;

static sprat_error err;

static void must(sprat_status status) {
    if (status == SPRAT_OK) return;
    fprintf(stderr, "%s\n", err.message);
    exit(1);
}

static void *allocate(size_t bytes) {
    void *memory = calloc(bytes, 1);
    if (!memory) must((err = (sprat_error){SPRAT_NO_MEMORY, "out of memory"}).status);
    return memory;
}

/* ---- Operands. They are small integers, so that every sum is exact in any order. ---- */

static int element(int operand, size_t index) {
    uint64_t hash = (2 * index + (size_t)operand + 1) * 0x9e3779b97f4a7c15U;
    return (int)(((hash ^ hash >> 31) * 0x9e3779b97f4a7c15U >> 40) % 5) - 2;
}

static sprat_tensor make_operand(const Problem *p, int operand) {
    static const uint16_t half_bits[] = {0xc000, 0xbc00, 0, 0x3c00, 0x4000};
    sprat_tensor tensor = {p->dtype, 2, {p->size, operand ? p->columns : p->size}, NULL, SPRAT_HOST};
    tensor.data = allocate(sprat_tensor_bytes(&tensor));
    for (size_t i = 0; i < (size_t)(tensor.dims[0] * tensor.dims[1]); i++)
        if (p->dtype == SPRAT_FLOAT16)
            ((uint16_t *)tensor.data)[i] = half_bits[element(operand, i) + 2];
        else
            ((float *)tensor.data)[i] = (float)element(operand, i);
    return tensor;
}

static size_t result_count(const Problem *p) { return (size_t)p->size * (size_t)p->columns; }

static void set_up(Problem *p, bool a_is_image) {
    sprat_buffer **buffers[] = {&p->a, &p->b};
    for (int i = 0; i < 2; i++) {
        sprat_tensor operand = make_operand(p, i);
        size_t bytes = sprat_tensor_bytes(&operand);
        must(i == 0 && a_is_image ? sprat_image_create(p->device, p->dtype, p->size / 4, p->size, buffers[i], &err)
                                  : sprat_buffer_create(p->device, bytes, buffers[i], &err));
        must(sprat_buffer_write(*buffers[i], operand.data, bytes, &err));
        free(operand.data);
    }
    must(sprat_buffer_create(p->device, result_count(p) * sizeof(float), &p->c, &err));
}

/* Compares elements from all over c with sums made here, and then clears c for the next kernel. */
static void verify_and_report(const Problem *p, const char *name, double microseconds) {
    size_t count = result_count(p), size = (size_t)p->size, columns = (size_t)p->columns;
    float *c = allocate(count * sizeof *c);
    must(sprat_buffer_read(p->c, c, count * sizeof *c, &err));
    for (size_t i = 0; i < count; i += count / CHECKED_ELEMENTS | 1) {
        int sum = 0;
        for (size_t k = 0; k < size; k++)
            sum += element(0, i / columns * size + k) * element(1, k * columns + i % columns);
        if (c[i] == (float)sum) continue;
        snprintf(err.message, sizeof err.message, "%s: element %zu is %g, not %d", name, i, c[i], sum);
        must(SPRAT_MISMATCH);
    }
    memset(c, 0, count * sizeof *c);
    must(sprat_buffer_write(p->c, c, count * sizeof *c, &err));
    free(c);
    printf("%-20s right %10.1f us %10.1f GFLOP/s\n", name, microseconds, 2e-3 * (double)(count * size) / microseconds);
}

/* ---- Kernels ---- */

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* It takes a, b, c, and then `scalars` ints, each of which is `size`. */
static void try_kernel(const Problem *p, const char *source, const char *entry, sprat_geometry geometry, int size,
                       int scalars) {
    const sprat_argument arguments[] = {{.buffer = p->a},
                                        {.buffer = p->b},
                                        {.buffer = p->c},
                                        {.data = &size, .size = sizeof size},
                                        {.data = &size, .size = sizeof size}};
    sprat_program *program;
    double times[REPEATS];
    must(sprat_program_compile(p->device, source, entry, &program, &err));
    for (int i = 0; i < REPEATS; i++)
        must(sprat_program_launch(program, &geometry, arguments, 3 + scalars, &times[i], &err));
    sprat_program_free(program);
    qsort(times, REPEATS, sizeof *times, ascending);
    verify_and_report(p, entry, times[REPEATS / 2]);
}

static sprat_model *generate(const Problem *p, bool a_is_weights) {
    sprat_graph *g = sprat_graph_create();
    sprat_value *b = sprat_input(g, "b", p->dtype, SPRAT_INTS(p->size, p->columns));
    if (a_is_weights) {
        sprat_tensor a = make_operand(p, 0);
        sprat_output(g, "c", sprat_linear(sprat_transpose(b, 0, 1), sprat_constant(g, &a), NULL));
        free(a.data);
    } else {
        sprat_value *a = sprat_input(g, "a", p->dtype, SPRAT_INTS(p->size, p->size));
        sprat_output(g, "c", sprat_cast(sprat_matmul(a, b), SPRAT_FLOAT32));
    }
    sprat_options *options = sprat_options_create();
    sprat_model *model;
    must(sprat_device_share(p->device, options, &err));
    must(sprat_options_set(options, "mapped_bytes", "0", &err)); /* no operand will be in host memory */
    must(sprat_graph_compile(g, options, &model, &err));
    sprat_options_free(options);
    sprat_graph_free(g);
    return model;
}

static sprat_tensor on_device(sprat_tensor like, const sprat_buffer *buffer) {
    like.data = sprat_buffer_address(buffer);
    like.memory = SPRAT_DEVICE;
    return like;
}

static void try_generated(const Problem *p, bool a_is_weights) {
    sprat_model *model = generate(p, a_is_weights);
    const sprat_plan *plan = sprat_model_plan(model, 0);
    sprat_session *session;
    must(sprat_session_create(model, NULL, &session, &err));
    for (int i = 0; i < sprat_model_input_count(model); i++) {
        sprat_tensor input = on_device(plan->inputs[i], i ? p->a : p->b);
        must(sprat_session_bind_input(session, i, &input, &err));
    }
    sprat_tensor output = on_device(plan->outputs[0], p->c);
    must(sprat_session_bind_output(session, 0, &output, &err));
    must(sprat_session_profile(session, REPEATS, &err));
    must(sprat_session_run(session, &err));
    double total = 0;
    for (int i = 0; sprat_session_kernel(session, i); i++) total += sprat_session_kernel(session, i)->microseconds;
    verify_and_report(p, "generated", total);
    sprat_session_free(session);
    sprat_model_free(model);
}

int main(int argc, char **argv) {
    const bool is_cuda = argc > 1 && !strncmp(argv[1], "cuda", 4),
               is_opencl = argc > 1 && !strncmp(argv[1], "opencl", 6);
    const long size = argc > 2 ? strtol(argv[2], NULL, 10) : 2048;
    if (!(is_cuda || is_opencl) || argc > 3 || size < 128 || size > 8192 || size % 128) {
        fprintf(stderr, "usage: %s cuda|opencl [SIZE]\n", argv[0]);
        return 2;
    }
    Problem p = {
        .dtype = is_cuda ? SPRAT_FLOAT16 : SPRAT_FLOAT32, .size = (int)size, .columns = is_cuda ? (int)size : 1};
    sprat_options *options = sprat_options_create();
    must(sprat_options_set(options, "device", argv[1], &err));
    must(sprat_device_open(options, &p.device, &err));
    sprat_options_free(options);
    printf("%s: %s [%d, %d] by [%d, %d]\n", sprat_device_name(p.device), sprat_dtype_name(p.dtype), p.size, p.size,
           p.size, p.columns);

    set_up(&p, is_opencl);
    const uint32_t n = (uint32_t)size;
    if (is_cuda) {
        try_kernel(&p, matmul_source, "matmul", (sprat_geometry){.grid = {n / 128, n / 128}, .block = {256}}, p.size,
                   2);
    } else {
        try_kernel(&p, matvec_source, "item_for_each_row", (sprat_geometry){.grid = {n / 32}, .block = {32}},
                   p.size / 4, 1);
        try_kernel(&p, matvec_source, "group_for_each_row", (sprat_geometry){.grid = {n}, .block = {64}}, p.size / 4,
                   1);
    }
    try_generated(&p, is_opencl);
    sprat_buffer_free(p.a);
    sprat_buffer_free(p.b);
    sprat_buffer_free(p.c);
    sprat_device_free(p.device);
    return 0;
}
