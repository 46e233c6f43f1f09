/* Running kernels of your own: alone, or as nodes of a graph. This is in libsprat only.
 *
 *   CUDA     extern "C" __global__ void entry(const float *x, float *y, int n)
 *   Vulkan   void entry(), in GLSL. Buffers are bindings 0, 1 and so on, and scalars are the push constants.
 *   OpenCL   kernel void entry(global const float *x, global float *y, int n)
 *   CPU      void entry(void *const *arguments, int first, int end, void *workspace)
 *
 * A CPU kernel does tasks [first, end) of grid[0], which are shared among the threads. Each argument is the address
 * of a buffer or of a scalar, and `workspace` is local_bytes of the thread's own.
 *
 * A device, with its buffers and programs, is used by one thread at a time. Every call finishes its work before it
 * returns. Handles may be freed in any order. */
#ifndef SPRAT_DEVICE_H
#define SPRAT_DEVICE_H

#include "sprat/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sprat_device sprat_device;
typedef struct sprat_buffer sprat_buffer;
typedef struct sprat_program sprat_program;

/* ---- Devices ---- */

/* Reads the options "device", "cl_context", "cache" and those for CPU threads. */
SPRAT_API sprat_status sprat_device_open(const sprat_options *options, sprat_device **device, sprat_error *err);
SPRAT_API void sprat_device_free(sprat_device *device);

/* "cpu", "cuda:0", "opencl:1" */
SPRAT_API const char *sprat_device_name(const sprat_device *device);

/* Sets options under which a model runs on this device, and so can have its buffers bound. */
SPRAT_API sprat_status sprat_device_share(const sprat_device *device, sprat_options *options, sprat_error *err);

/* Measures how fast a large tensor passes between a model's stages on two devices, such as "cuda:0" and "cpu". It is
 * infinite if that takes no time that can be told from the kernels'. */
SPRAT_API sprat_status sprat_devices_copy_rate(const char *from, const char *to, double *gigabytes_per_second,
                                               sprat_error *err);

/* ---- Buffers ---- */

/* Holds zeros. */
SPRAT_API sprat_status sprat_buffer_create(sprat_device *device, size_t size, sprat_buffer **buffer, sprat_error *err);

/* An OpenCL image2d_t of RGBA texels, in float16 or float32. Its bytes are its rows in order, and start as zeros. */
SPRAT_API sprat_status sprat_image_create(sprat_device *device, sprat_dtype dtype, int width, int height,
                                          sprat_buffer **image, sprat_error *err);
SPRAT_API void sprat_buffer_free(sprat_buffer *buffer);

/* What a sprat_tensor in SPRAT_DEVICE memory takes as its data. */
SPRAT_API void *sprat_buffer_address(const sprat_buffer *buffer);

/* The first `size` bytes of a buffer, or all of an image. */
SPRAT_API sprat_status sprat_buffer_write(sprat_buffer *buffer, const void *data, size_t size, sprat_error *err);
SPRAT_API sprat_status sprat_buffer_read(const sprat_buffer *buffer, void *data, size_t size, sprat_error *err);

/* All of `from`, which may be on another device. It passes through host memory. */
SPRAT_API sprat_status sprat_buffer_copy(sprat_buffer *to, const sprat_buffer *from, sprat_error *err);

/* ---- Programs ---- */

/* Compiles C, CUDA, GLSL or OpenCL C, whichever the device takes. A failure has the compiler's message. */
SPRAT_API sprat_status sprat_program_compile(sprat_device *device, const char *source, const char *entry,
                                             sprat_program **program, sprat_error *err);
SPRAT_API void sprat_program_free(sprat_program *program);

/* A size of 0 means 1. */
typedef struct {
    uint32_t grid[3];     /* blocks, which are OpenCL's work-groups; on the CPU, grid[0] tasks */
    uint32_t block[3];    /* threads in each; the CPU has none */
    uint32_t local_bytes; /* CUDA's dynamic shared memory, or the CPU's workspace */
} sprat_geometry;

/* A buffer or an image, {.buffer = b}; or a scalar or a struct, {.data = &n, .size = sizeof n}. */
typedef struct {
    sprat_buffer *buffer;
    const void *data;
    size_t size;
} sprat_argument;

/* *microseconds, unless NULL, gets the kernel's time by the device's own clock. */
SPRAT_API sprat_status sprat_program_launch(sprat_program *program, const sprat_geometry *geometry,
                                            const sprat_argument *arguments, int count, double *microseconds,
                                            sprat_error *err);

/* ---- Kernels in a graph ---- */

typedef struct {
    const char *device; /* "cpu", "cuda", "hip", "metal", "vulkan" or "opencl" */
    const char *source, *entry;
    sprat_geometry geometry;
} sprat_source;

/* A value that a kernel computes. Its arguments are a pointer to each operand, dense and in its own type, and then one
 * to the result, all of which it must write. A device that has no version refuses the graph, as "ref" does. */
SPRAT_API sprat_value *sprat_custom(sprat_graph *graph, const sprat_source *versions, int version_count,
                                    sprat_value *const *operands, int operand_count, sprat_dtype dtype,
                                    sprat_ints shape);

#ifdef __cplusplus
}
#endif

#endif
