/* What the Vulkan device asks of its driver. The tests stand between the two, in the table of functions. */
#include "device/vulkan/state.h"
#include "runtime/session.h"
#include "sprat/device.h"
#include "support/sample.h"
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { N = 64, PAGE = 4096 };

static sprat_error err;
static VulkanFunctions real;

/* D for a dispatch, | for a barrier between kernels, F for a handover from or to another driver, S for a submission. */
static char seen[256];
static void note(char letter) { strncat(seen, (char[]){letter, 0}, sizeof seen - strlen(seen) - 1); }

static void spy_dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    note('D');
    real.vkCmdDispatch(commands, x, y, z);
}

static void spy_barrier(VkCommandBuffer commands, VkPipelineStageFlags before, VkPipelineStageFlags after,
                        VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier *barriers, uint32_t buffer_count,
                        const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                        const VkImageMemoryBarrier *images) {
    if (buffer_count) {
        note('F');
        return;
    }
    if (before == VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT && after == before && count == 1 &&
        barriers->srcAccessMask & VK_ACCESS_SHADER_WRITE_BIT && barriers->dstAccessMask & VK_ACCESS_SHADER_READ_BIT)
        note('|');
    real.vkCmdPipelineBarrier(commands, before, after, flags, count, barriers, 0, buffers, image_count, images);
}

static VkResult spy_submit(VkQueue queue, uint32_t count, const VkSubmitInfo *submissions, VkFence fence) {
    note('S');
    return real.vkQueueSubmit(queue, count, submissions, fence);
}

static int restore(UNUSED void **state) {
    if (real.vkQueueSubmit) vulkan = real;
    return 0;
}

static sprat_value *input(sprat_graph *g, const char *name) {
    return sprat_input(g, name, SPRAT_FLOAT32, SPRAT_INTS(N));
}

/* A user's kernel is always a launch of its own. */
static sprat_value *add(sprat_graph *g, sprat_value *a, sprat_value *b) {
    static const sprat_source source = {"vulkan",
                                        "layout(binding = 0) readonly buffer A { float a[]; };\n"
                                        "layout(binding = 1) readonly buffer B { float b[]; };\n"
                                        "layout(binding = 2) buffer C { float c[]; };\n"
                                        "void add() { uint i = gl_GlobalInvocationID.x; c[i] = a[i] + b[i]; }",
                                        "add",
                                        {{1}, {N}}};
    return sprat_custom(g, &source, 1, (sprat_value *[]){a, b}, 2, SPRAT_FLOAT32, SPRAT_INTS(N));
}

/* Frees the graph. The spies are in place before the session records anything. */
static sprat_session *start(sprat_graph *g) {
    sprat_options *options = sprat_options_create();
    OK(sprat_options_set(options, "device", "vulkan", &err) || sprat_options_set(options, "cache", "", &err));
    sprat_model *model;
    sprat_session *session;
    sprat_status status = sprat_graph_compile(g, options, &model, &err);
    sprat_graph_free(g);
    sprat_options_free(options);
    if (status == SPRAT_UNAVAILABLE) skip();
    OK(status);
    real = vulkan;
    vulkan.vkCmdDispatch = spy_dispatch;
    vulkan.vkCmdPipelineBarrier = spy_barrier;
    vulkan.vkQueueSubmit = spy_submit;
    *seen = 0;
    OK(sprat_session_create(model, NULL, &session, &err));
    sprat_model_free(model);
    return session;
}

static sprat_session *start_doubling(void) {
    sprat_graph *g = sprat_graph_create();
    sprat_value *x = input(g, "x");
    sprat_output(g, "y", add(g, x, x));
    return start(g);
}

static void fill(sprat_session *session, int index, float value) {
    sprat_tensor tensor;
    OK(sprat_session_input(session, index, SPRAT_HOST, &tensor, &err));
    for (int i = 0; i < N; i++) ((float *)tensor.data)[i] = value;
}

static float run_for_last(sprat_session *session) {
    sprat_tensor tensor;
    OK(sprat_session_run(session, &err));
    OK(sprat_session_output(session, 0, &tensor, &err));
    return ((const float *)tensor.data)[N - 1];
}

static const char *from_first_dispatch(void) { return seen + strcspn(seen, "FD"); }

static void a_barrier_stands_only_between_a_write_and_its_reader(UNUSED void **state) {
    sprat_graph *g = sprat_graph_create();
    sprat_value *x = input(g, "x"), *y = input(g, "y");
    sprat_output(g, "z", add(g, add(g, x, x), add(g, x, y)));
    sprat_session *session = start(g);
    fill(session, 0, 1);
    fill(session, 1, 10);
    assert_true(run_for_last(session) == 13);
    assert_string_equal(from_first_dispatch(), "DD|DS");
    *seen = 0;
    assert_true(run_for_last(session) == 13);
    assert_string_equal(seen, "S");
    sprat_session_free(session);
}

/* The third launch needs nothing of the second, but writes where that one reads. */
static void a_barrier_stands_before_memory_is_used_again(UNUSED void **state) {
    sprat_graph *g = sprat_graph_create();
    sprat_value *x = input(g, "x"), *y = input(g, "y"), *first = add(g, add(g, x, x), x);
    sprat_output(g, "z", add(g, first, add(g, y, y)));
    sprat_session *session = start(g);
    fill(session, 0, 1);
    fill(session, 1, 10);
    assert_true(run_for_last(session) == 23);
    assert_int_equal(sprat_session_plan(session)->scratch_bytes, sizeof(float[2][N]));
    assert_string_equal(from_first_dispatch(), "D|D|D|DS");
    sprat_session_free(session);
}

static void bind_device(sprat_session *session, void *data) {
    OK(sprat_session_bind_input(session, 0, &(sprat_tensor){SPRAT_FLOAT32, 1, {N}, data, SPRAT_DEVICE}, &err));
}

static void a_ring_of_host_buffers_is_read_in_place_and_recorded_once(UNUSED void **state) {
    sprat_session *session = start_doubling();
    float *pages = mmap(NULL, (size_t)2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    float *frames[] = {pages, pages + PAGE / sizeof(float) + N};
    void *ring[2];
    if (sprat_session_import_host(session, frames[0], sizeof(float[N]), &ring[0], &err) == SPRAT_UNSUPPORTED) skip();
    OK(sprat_session_import_host(session, frames[1], sizeof(float[N]), &ring[1], &err));
    FAILS(sprat_session_import_host(session, pages + 1, 4, &(void *){0}, &err), SPRAT_INVALID, "multiple of");
    for (int step = 0; step < 4; step++) {
        if (step == 2) *seen = 0;
        frames[step % 2][N - 1] = (float)step;
        bind_device(session, ring[step % 2]);
        assert_true(run_for_last(session) == 2 * (float)step);
    }
    assert_string_equal(seen, "SS");
    FAILS(sprat_session_bind_input(session, 0, &(sprat_tensor){SPRAT_FLOAT32, 1, {N}, pages, SPRAT_DEVICE}, &err),
          SPRAT_INVALID, "not a buffer that sprat made");
    sprat_session_free(session);
    munmap(pages, (size_t)2 * PAGE);
}

/* Returns -1 if the driver can make none. */
static int export_dma_buf(Context *context, uint64_t size) {
    if (!context->hardware.extensions[HAS_DMA_BUF]) return -1;
    const VkExternalMemoryHandleTypeFlagBits type = VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT;
    PFN_vkGetDeviceProcAddr find =
        (PFN_vkGetDeviceProcAddr)dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetDeviceProcAddr");
    VkExportMemoryAllocateInfo exported = {VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, .handleTypes = type};
    VkMemoryGetFdInfoKHR info = {VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, .handleType = type};
    int file = -1;
    if (memory_allocate(context, (VkMemoryRequirements){size, .memoryTypeBits = ~0U}, FOR_KERNELS, &exported,
                        &info.memory, NULL, &err))
        return -1;
    VkResult result = ((PFN_vkGetMemoryFdKHR)find(context->device, "vkGetMemoryFdKHR"))(context->device, &info, &file);
    vulkan.vkFreeMemory(context->device, info.memory, NULL);
    return result ? -1 : file;
}

static void a_real_dma_buf_carries_a_result_to_another_device(UNUSED void **state) {
    sprat_session *writer = start_doubling();
    Context *context = ((VulkanQueue *)writer->queue)->context;
    int file = export_dma_buf(context, (uint64_t)16 * PAGE);
    if (file < 0) sprat_session_free(writer), skip();
    context->is_lost = true; /* so that the reader gets a device of its own */
    restore(NULL);
    sprat_session *reader = start_doubling();
    restore(NULL);
    void *written, *read;
    OK(sprat_session_import_dma_buf(writer, file, 512, sizeof(float[N]), &written, &err));
    OK(sprat_session_import_dma_buf(reader, file, 512, sizeof(float[N]), &read, &err));
    assert_int_equal(close(file), 0);
    OK(sprat_session_bind_output(writer, 0, &(sprat_tensor){SPRAT_FLOAT32, 1, {N}, written, SPRAT_DEVICE}, &err));
    bind_device(reader, read);
    for (int frame = 1; frame < 4; frame++) {
        fill(writer, 0, (float)frame);
        OK(sprat_session_run(writer, &err));
        assert_true(run_for_last(reader) == 4 * (float)frame);
    }
    sprat_session_free(writer);
    sprat_session_free(reader);
}

/* ---- A stand-in for a driver's dma-bufs: a file in memory, which it imports as the host's. ---- */

static VkResult any_memory_type(UNUSED VkDevice device, UNUSED VkExternalMemoryHandleTypeFlagBits type, UNUSED int file,
                                VkMemoryFdPropertiesKHR *properties) {
    properties->memoryTypeBits = ~0U;
    return VK_SUCCESS;
}

static VkResult allocate_from_file(VkDevice device, const VkMemoryAllocateInfo *given,
                                   const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory) {
    const VkImportMemoryFdInfoKHR *file = given->pNext;
    if (!file) return real.vkAllocateMemory(device, given, callbacks, memory);
    assert_int_equal(file->handleType, VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT);
    VkImportMemoryHostPointerInfoEXT host = {
        VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, NULL,
        VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT,
        mmap(NULL, given->allocationSize, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0)};
    close(file->fd);
    VkMemoryAllocateInfo info = *given;
    info.pNext = &host;
    return real.vkAllocateMemory(device, &info, callbacks, memory);
}

static void a_dma_buf_is_taken_over_for_each_step(UNUSED void **state) {
    sprat_session *session = start_doubling();
    Hardware *hardware = &((VulkanQueue *)session->queue)->context->hardware;
    if (!is_software(hardware)) skip();
    int file = memfd_create("frame", 0);
    void *frame;
    assert_int_equal(ftruncate(file, PAGE), 0);
    hardware->extensions[HAS_DMA_BUF] = false;
    FAILS(sprat_session_import_dma_buf(session, file, 0, PAGE, &frame, &err), SPRAT_UNSUPPORTED, "dma_buf");
    hardware->extensions[HAS_DMA_BUF] = true;
    vulkan.vkGetMemoryFdPropertiesKHR = any_memory_type;
    vulkan.vkAllocateMemory = allocate_from_file;
    FAILS(sprat_session_import_dma_buf(session, file, 512, PAGE, &frame, &err), SPRAT_INVALID, "only 4096 bytes");
    OK(sprat_session_import_dma_buf(session, file, 512, sizeof(float[N]), &frame, &err));
    assert_int_equal(pwrite(file, &(float){21}, sizeof(float), 512 + sizeof(float[N - 1])), sizeof(float));
    assert_int_equal(close(file), 0);
    bind_device(session, frame);
    *seen = 0;
    assert_true(run_for_last(session) == 42);
    assert_string_equal(seen, "FDFS");
    sprat_session_free(session);
}

/* ---- Failures ---- */

static VkResult have_no_memory(UNUSED VkDevice device, UNUSED const VkMemoryAllocateInfo *info,
                               UNUSED const VkAllocationCallbacks *callbacks, UNUSED VkDeviceMemory *memory) {
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static VkResult lose_device(UNUSED VkQueue queue, UNUSED uint32_t count, UNUSED const VkSubmitInfo *submissions,
                            UNUSED VkFence fence) {
    return VK_ERROR_DEVICE_LOST;
}

static void exhausted_memory_is_an_error_that_the_session_outlives(UNUSED void **state) {
    sprat_session *session = start_doubling();
    vulkan.vkAllocateMemory = have_no_memory;
    FAILS(sprat_session_input(session, 0, SPRAT_DEVICE, &(sprat_tensor){0}, &err), SPRAT_NO_MEMORY,
          "out of device memory");
    vulkan.vkAllocateMemory = real.vkAllocateMemory;
    fill(session, 0, 4);
    assert_true(run_for_last(session) == 8);
    sprat_session_free(session);
}

static void a_lost_device_is_an_error_and_a_new_model_gets_another(UNUSED void **state) {
    sprat_session *session = start_doubling();
    const Context *lost = ((VulkanQueue *)session->queue)->context;
    vulkan.vkQueueSubmit = lose_device;
    FAILS(sprat_session_run(session, &err), SPRAT_DEVICE_FAILED, "the device was lost");
    sprat_session_free(session);
    restore(NULL);
    session = start_doubling();
    assert_ptr_not_equal(((VulkanQueue *)session->queue)->context, lost);
    fill(session, 0, 3);
    assert_true(run_for_last(session) == 6);
    sprat_session_free(session);
}

#define TEST(name) cmocka_unit_test_teardown(name, restore)

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_barrier_stands_only_between_a_write_and_its_reader),
                                       TEST(a_barrier_stands_before_memory_is_used_again),
                                       TEST(a_ring_of_host_buffers_is_read_in_place_and_recorded_once),
                                       TEST(a_real_dma_buf_carries_a_result_to_another_device),
                                       TEST(a_dma_buf_is_taken_over_for_each_step),
                                       TEST(exhausted_memory_is_an_error_that_the_session_outlives),
                                       TEST(a_lost_device_is_an_error_and_a_new_model_gets_another)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
