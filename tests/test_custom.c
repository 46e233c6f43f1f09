/* A user's kernels, launched alone and as nodes, on each device that is here. */
#include "custom/custom.h"
#include "device/opencl/state.h"
#include "support/sample.h"
#include <dlfcn.h>
#include <stdalign.h>
#include <string.h>

enum { N = 256, BLOCK = 64 };

static sprat_error err;

/* `scale` is y = x * factor. `mirror` is y[i] = x[j] + bias[j], for j as far from the block's end as i from its start;
 * it moves 16-bit elements, and on GPUs passes them through local memory. */
static const sprat_source versions[] = {
    {"cpu",
     "void scale(void *const *p, int first, int end, void *workspace) {\n"
     "    for (int i = 64 * first; i < 64 * end; i++) ((float *)p[1])[i] = ((float *)p[0])[i] * *(float *)p[2];\n"
     "}\n"
     "void mirror(void *const *p, int first, int end, void *workspace) {\n"
     "    unsigned short *x = p[0], *bias = p[1], *y = p[2];\n"
     "    for (int i = 64 * first; i < 64 * end; i++) y[i] = x[i ^ 63] + bias[i ^ 63];\n"
     "}",
     "mirror",
     {.grid = {N / BLOCK}}},
    {"cuda",
     "extern \"C\" __global__ void scale(const float *x, float *y, float factor) {\n"
     "    y[blockIdx.x * 64 + threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x] * factor;\n"
     "}\n"
     "extern \"C\" __global__ void mirror(const unsigned short *__restrict__ x, const unsigned short *bias,\n"
     "                                   unsigned short *y) {\n"
     "    extern __shared__ unsigned short row[];\n"
     "    int i = blockIdx.x * 64 + threadIdx.x;\n"
     "    row[threadIdx.x] = x[i] + bias[i];\n"
     "    __syncthreads();\n"
     "    y[i] = row[63 - threadIdx.x];\n"
     "}",
     "mirror",
     {{N / BLOCK}, {BLOCK}, 2 * BLOCK}},
    {"opencl",
     "kernel void scale(global const float *x, global float *y, float factor) {\n"
     "    y[get_global_id(0)] = x[get_global_id(0)] * factor;\n"
     "}\n"
     "kernel void mirror(global const ushort *x, global const ushort *bias, global ushort *y) {\n"
     "    local ushort row[64];\n"
     "    row[get_local_id(0)] = x[get_global_id(0)] + bias[get_global_id(0)];\n"
     "    barrier(CLK_LOCAL_MEM_FENCE);\n"
     "    y[get_global_id(0)] = row[63 - get_local_id(0)];\n"
     "}",
     "mirror",
     {{N / BLOCK}, {BLOCK}, 0}},
    {"vulkan",
     "#extension GL_EXT_shader_16bit_storage : require\n"
     "layout(binding = 0) readonly buffer X { uint16_t x[]; };\n"
     "layout(binding = 1) readonly buffer Bias { uint16_t bias[]; };\n"
     "layout(binding = 2) buffer Y { uint16_t y[]; };\n"
     "shared uint row[64];\n"
     "void mirror() {\n"
     "    row[gl_LocalInvocationID.x] = uint(x[gl_GlobalInvocationID.x]) + uint(bias[gl_GlobalInvocationID.x]);\n"
     "    barrier();\n"
     "    y[gl_GlobalInvocationID.x] = uint16_t(row[63 - gl_LocalInvocationID.x]);\n"
     "}",
     "mirror",
     {{N / BLOCK}, {BLOCK}, 0}}};

/* A shader's bindings belong to all of its source, so it has one kernel. */
static const char glsl_scale[] = "layout(binding = 0) readonly buffer X { float x[]; };\n"
                                 "layout(binding = 1) buffer Y { float y[]; };\n"
                                 "layout(push_constant) uniform Scalars { float factor; };\n"
                                 "void scale() { y[gl_GlobalInvocationID.x] = x[gl_GlobalInvocationID.x] * factor; }";

static sprat_options *options_for(const char *device) {
    sprat_options *options = sprat_options_create();
    OK(sprat_options_set(options, "device", device, &err));
    OK(sprat_options_set(options, "cache", "", &err));
    return options;
}

static sprat_device *open_or_skip(const char *name) {
    sprat_options *options = options_for(name);
    sprat_device *device;
    sprat_status status = sprat_device_open(options, &device, &err);
    sprat_options_free(options);
    if (status == SPRAT_UNAVAILABLE && strcmp(name, "cpu") != 0) skip();
    OK(status);
    return device;
}

static void a_kernel_takes_buffers_and_scalars(void **state) {
    const sprat_source *version = *state;
    sprat_device *device = open_or_skip(version->device), *cpu = open_or_skip("cpu");
    sprat_buffer *x, *y, *elsewhere;
    sprat_program *program;
    float values[N], factor = 3;
    for (int i = 0; i < N; i++) values[i] = (float)i;
    OK(sprat_buffer_create(cpu, sizeof values, &elsewhere, &err));
    OK(sprat_buffer_create(device, sizeof values, &x, &err));
    OK(sprat_buffer_create(device, sizeof values, &y, &err));
    OK(sprat_buffer_write(elsewhere, values, sizeof values - sizeof(float), &err));
    OK(sprat_buffer_copy(x, elsewhere, &err));
    FAILS(sprat_buffer_write(x, values, sizeof values + 1, &err), SPRAT_INVALID, "1025 bytes");
    FAILS(sprat_program_compile(device, "int f(void) { return nonsense; }", "f", &program, &err), SPRAT_DEVICE_FAILED,
          "nonsense");
    assert_null(program);
    OK(sprat_program_compile(device, strcmp(version->device, "vulkan") ? version->source : glsl_scale, "scale",
                             &program, &err));
    sprat_device_free(device);
    sprat_device_free(cpu);

    sprat_argument arguments[] = {{.buffer = x}, {.buffer = y}, {.data = &factor, .size = sizeof factor}};
    double microseconds = -1;
    OK(sprat_program_launch(program, &version->geometry, arguments, 3, &microseconds, &err));
    assert_true(microseconds > 0);
    OK(sprat_buffer_read(y, values, sizeof values, &err));
    for (int i = 0; i < N; i++) assert_int_equal((int)values[i], i < N - 1 ? 3 * i : 0);

    if (version != &versions[0])
        assert_int_not_equal(sprat_program_launch(program, &version->geometry, arguments, 2, NULL, &err), SPRAT_OK);
    arguments[1].buffer = elsewhere;
    FAILS(sprat_program_launch(program, &version->geometry, arguments, 3, NULL, &err), SPRAT_INVALID, "argument 1");
    sprat_buffer_free(x);
    sprat_program_free(program);
    sprat_buffer_free(y);
    sprat_buffer_free(elsewhere);
}

static void an_image_keeps_its_bytes(UNUSED void **state) {
    sprat_device *device = open_or_skip("opencl"), *cpu = open_or_skip("cpu");
    sprat_buffer *image;
    FAILS(sprat_image_create(cpu, SPRAT_FLOAT16, 3, 2, &image, &err), SPRAT_UNSUPPORTED, "OpenCL");
    OK(sprat_image_create(device, SPRAT_FLOAT16, 3, 2, &image, &err));
    uint16_t written[24], read[24];
    for (int i = 0; i < 24; i++) written[i] = (uint16_t)(0x3c00 + i);
    FAILS(sprat_buffer_write(image, written, 8, &err), SPRAT_INVALID, "image has 48");
    OK(sprat_buffer_write(image, written, sizeof written, &err));
    OK(sprat_buffer_read(image, read, sizeof read, &err));
    assert_memory_equal(read, written, sizeof read);
    sprat_buffer_free(image);
    sprat_device_free(device);
    sprat_device_free(cpu);
}

static sprat_tensor *on_device(sprat_tensor *tensor, void *memory) {
    *tensor = floats(memory, SAMPLE_SIZE);
    tensor->memory = SPRAT_DEVICE;
    return tensor;
}

static void *sub_buffer(void *whole, size_t start, size_t size) {
    enum { REGION = 0x1220 };
    void *library = dlopen("libOpenCL.so.1", RTLD_NOW);
    void *(*create)(void *, uint64_t, unsigned, const size_t *, int *) = dlsym(library, "clCreateSubBuffer");
    void *part = create(whole, 0, REGION, (size_t[]){start, size}, NULL);
    assert_non_null(part);
    return part;
}

GRAPH_TEST(a_session_takes_only_opencl_memory_that_is_safe) {
    enum { APART = 4096 }; /* past any device's alignment for sub-buffers */
    sprat_device *device = open_or_skip("opencl");
    const ClDevice *gpu = (const ClDevice *)device->device;
    sprat_options *options = OPTIONS_OF(g->job, "threads=1");
    OK(sprat_device_share(device, options, &err));
    sprat_session *session = start_session(encoded(g, SAMPLE_ARTIFACT(g, "opencl:gpu")), options);
    sprat_buffer *whole, *image;
    OK(sprat_buffer_create(device, 2 * (size_t)APART, &whole, &err));
    OK(sprat_image_create(device, SPRAT_FLOAT32, SAMPLE_SIZE, 1, &image, &err));
    void *front = sub_buffer(sprat_buffer_address(whole), 0, APART);
    void *back = sub_buffer(sprat_buffer_address(whole), APART, APART);

    sprat_tensor t;
    FAILS(sprat_session_bind_input(session, 0, on_device(&t, sprat_buffer_address(image)), &err), SPRAT_INVALID,
          "not a buffer");
    OK(sprat_session_bind_input(session, 0, on_device(&t, sprat_buffer_address(whole)), &err));
    OK(sprat_session_bind_output(session, 0, on_device(&t, front), &err));
    FAILS(sprat_session_run(session, &err), SPRAT_INVALID, "output 'y' overlaps input 'x'");
    OK(sprat_session_bind_input(session, 0, on_device(&t, back), &err));
    OK(sprat_session_run(session, &err));
    float first;
    OK(sprat_buffer_read(whole, &first, sizeof first, &err));
    assert_true(first == 10);

    if (gpu->reported.kind == OPENCL_CPU) {
        enum { USE_HOST_PTR = 8 };
        alignas(16) float x[SAMPLE_SIZE + 1];
        void *askew = gpu->cl.clCreateBuffer(gpu->context, USE_HOST_PTR, SAMPLE_SIZE * sizeof *x, x + 1, NULL);
        FAILS(sprat_session_bind_input(session, 0, on_device(&t, askew), &err), SPRAT_INVALID, "aligned to 16");
        gpu->cl.clReleaseMemObject(askew);
    }
    sprat_session_free(session);
    gpu->cl.clReleaseMemObject(front);
    gpu->cl.clReleaseMemObject(back);
    sprat_buffer_free(whole);
    sprat_buffer_free(image);
    sprat_device_free(device);
}

/* Adding 0x400 to a float16's bits doubles it. */
static sprat_value *mirror_and_double(sprat_graph *g, sprat_value *x) {
    sprat_value *operands[] = {x, sprat_full(g, SPRAT_UINT16, SPRAT_INTS(N), 0x400)};
    return sprat_custom(g, versions, COUNT(versions), operands, 2, SPRAT_FLOAT16, SPRAT_INTS(N / BLOCK, BLOCK));
}

/* Its operands come from an input, a constant, another such kernel and ordinary work. Its results go to an output, a
 * state, a concatenation and a matmul. */
static sprat_graph *graph_with_kernels(void) {
    sprat_graph *g = sprat_graph_create();
    sprat_value *x = sprat_input(g, "x", SPRAT_FLOAT16, SPRAT_INTS(N));
    sprat_value *first = mirror_and_double(g, sprat_reshape(x, SPRAT_INTS(2, -1)));
    sprat_value *second = mirror_and_double(g, mirror_and_double(g, sprat_add(first, sprat_number(g, 1))));
    sprat_value *ones = sprat_full(g, SPRAT_FLOAT16, SPRAT_INTS(BLOCK, 8), 1);
    sprat_value *parts[] = {first, second, sprat_matmul(first, ones)};
    sprat_output(g, "joined", sprat_cast(sprat_concat(parts, 3, 1), SPRAT_INT32));
    sprat_value *kept = sprat_state(g, "kept", sprat_full(g, SPRAT_FLOAT16, SPRAT_INTS(N / BLOCK, BLOCK), 1));
    sprat_output(g, "before", sprat_cast(kept, SPRAT_INT32));
    sprat_assign(kept, mirror_and_double(g, kept));
    sprat_output(g, "folded",
                 sprat_cast(mirror_and_double(g, sprat_full(g, SPRAT_FLOAT16, SPRAT_INTS(N), 3)), SPRAT_INT32));
    return g;
}

/* Frees the graph. */
static sprat_session *start(sprat_graph *g, const char *device) {
    sprat_options *options = options_for(device);
    sprat_model *model;
    sprat_session *session;
    OK(sprat_graph_compile(g, options, &model, &err));
    OK(sprat_session_create(model, NULL, &session, &err));
    sprat_model_free(model);
    sprat_graph_free(g);
    sprat_options_free(options);
    return session;
}

static const int32_t *output_of(sprat_session *session, int index) {
    sprat_tensor tensor;
    OK(sprat_session_output(session, index, &tensor, &err));
    return tensor.data;
}

static void a_kernel_is_a_node(void **state) {
    const sprat_source *version = *state;
    sprat_device_free(open_or_skip(version->device));
    sprat_session *session = start(graph_with_kernels(), version->device);
    float x[N];
    for (int i = 0; i < N; i++) x[i] = (float)(1 + i % 7);
    OK(sprat_session_set_input(session, 0, &(sprat_tensor){SPRAT_FLOAT32, 1, {N}, x, SPRAT_HOST}, &err));
    for (int step = 0; step < 3; step++) {
        OK(sprat_session_run(session, &err));
        for (int i = 0; i < N; i++) {
            const int32_t *row = output_of(session, 0) + (ptrdiff_t)(i / BLOCK) * (2 * BLOCK + 8);
            int first = 2 * (int)x[i ^ (BLOCK - 1)], sum = 0;
            for (int j = 0; j < BLOCK; j++) sum += 2 * (int)x[i - i % BLOCK + j];
            assert_int_equal(row[i % BLOCK], first);
            assert_int_equal(row[BLOCK + i % BLOCK], 4 * (first + 1));
            assert_int_equal(row[2 * BLOCK + i % 8], sum);
            assert_int_equal(output_of(session, 1)[i], 1 << step);
            assert_int_equal(output_of(session, 2)[i], 6);
        }
    }
    sprat_session_free(session);
}

/* The CPU keeps only a band of what goes from a pointwise layer to a depthwise one, unless something else reads it. */
static void a_tensor_lives_past_a_kernel(UNUSED void **state) {
    enum { SIDE = 112, WIDE = 96 };
    sprat_graph *g = sprat_graph_create();
    sprat_value *x = sprat_input(g, "x", SPRAT_FLOAT32, SPRAT_INTS(1, SIDE, SIDE, 16));
    x = sprat_permute(sprat_add(x, sprat_number(g, 1)), SPRAT_INTS(0, 3, 1, 2));
    sprat_value *wide =
        sprat_conv(x, sprat_full(g, SPRAT_FLOAT32, SPRAT_INTS(WIDE, 16, 1, 1), 1), NULL, sprat_square(1, 1, 0), 1);
    sprat_value *blurred =
        sprat_conv(wide, sprat_full(g, SPRAT_FLOAT32, SPRAT_INTS(WIDE, 1, 3, 3), 1), NULL, sprat_square(3, 2, 1), WIDE);
    sprat_value *mean = sprat_cast(sprat_mean(blurred, SPRAT_ALL_AXES, false), SPRAT_FLOAT16);
    sprat_value *large = sprat_max(mirror_and_double(g, sprat_expand(mean, SPRAT_INTS(N))), SPRAT_ALL_AXES, false);
    sprat_output(g, "y", sprat_cast(sprat_minimum(wide, sprat_cast(large, SPRAT_FLOAT32)), SPRAT_INT32));
    sprat_session *session = start(g, "cpu");
    OK(sprat_session_run(session, &err));
    for (int i = 0; i < SIDE * SIDE * WIDE; i += 7) assert_int_equal(output_of(session, 0)[i], 16);
    sprat_session_free(session);
}

static sprat_status compile_one(const sprat_source *version, int operand_count, const char *device) {
    sprat_graph *g = sprat_graph_create();
    sprat_value *x = sprat_input(g, "x", SPRAT_UINT16, SPRAT_INTS(N));
    sprat_output(g, "y",
                 sprat_custom(g, version, 1, (sprat_value *[]){x, x}, operand_count, SPRAT_UINT16, SPRAT_INTS(N)));
    sprat_options *options = options_for(device);
    sprat_model *model = NULL;
    sprat_session *session = NULL;
    sprat_status status = sprat_graph_compile(g, options, &model, &err);
    if (!status) assert_int_equal(sprat_model_plan(model, 0)->kernels, strcmp(device, "ref") != 0);
    if (!status) status = sprat_session_create(model, NULL, &session, &err);
    if (!status) status = sprat_session_run(session, &err);
    sprat_session_free(session);
    sprat_model_free(model);
    sprat_options_free(options);
    sprat_graph_free(g);
    return status;
}

static void what_cannot_run_is_refused(UNUSED void **state) {
    OK(compile_one(&versions[0], 2, "cpu"));
    FAILS(compile_one(&versions[1], 2, "cpu"), SPRAT_UNSUPPORTED, "'mirror' has no version for cpu");
    FAILS(compile_one(&versions[0], 2, "ref"), SPRAT_UNSUPPORTED, "custom kernel 'mirror'");
    FAILS(compile_one(&(sprat_source){"cpu", "", "a b", {{1}}}, 2, "cpu"), SPRAT_INVALID, "identifier");
    FAILS(compile_one(&(sprat_source){"cpu", "", "f", {.block = {2}}}, 2, "cpu"), SPRAT_INVALID, "no block");
}

/* This needs NVRTC, but no GPU. */
static void a_cuda_node_must_take_its_operands(UNUSED void **state) {
    if (compile_one(&versions[1], 1, "cuda:sm_80") == SPRAT_UNAVAILABLE) skip();
    FAILS(err.status, SPRAT_DEVICE_FAILED, "mirror must take 2 pointers");
    sprat_status status = compile_one(&versions[1], 2, "cuda:sm_80");
    if (status != SPRAT_UNAVAILABLE) OK(status); /* it compiled, but there may be no GPU to load it on */
}

#define ON_DEVICE(test, index, name) \
    { #test " on " name, test, NULL, NULL, (void *)&versions[index] }
#define ON_EACH_DEVICE(test) \
    ON_DEVICE(test, 0, "cpu"), ON_DEVICE(test, 1, "cuda"), ON_DEVICE(test, 2, "opencl"), ON_DEVICE(test, 3, "vulkan")

int main(void) {
    const struct CMUnitTest tests[] = {ON_EACH_DEVICE(a_kernel_takes_buffers_and_scalars),
                                       ON_EACH_DEVICE(a_kernel_is_a_node),
                                       cmocka_unit_test(an_image_keeps_its_bytes),
                                       cmocka_unit_test(a_session_takes_only_opencl_memory_that_is_safe),
                                       cmocka_unit_test(a_tensor_lives_past_a_kernel),
                                       cmocka_unit_test(what_cannot_run_is_refused),
                                       cmocka_unit_test(a_cuda_node_must_take_its_operands)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
