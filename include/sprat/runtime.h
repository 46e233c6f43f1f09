/* Loading artifacts and running them. All of this is in libsprat-rt, which has no compiler, and in libsprat.
 *
 *     sprat_model_load("policy.sprat", NULL, &model, &err);
 *     sprat_session_create(model, NULL, &session, &err);
 *     sprat_session_set_input(session, 0, &input, &err);
 *     sprat_session_run(session, &err);
 *     sprat_session_output(session, 0, &output, &err);
 *
 * A model is code and weights; any number of threads may use it at once. A session is the buffers and the state of
 * one stream of steps; it is used by one thread at a time. A function that makes a handle sets it to NULL on failure,
 * and one that frees a handle accepts NULL. Options may be NULL wherever they are read. Strings and structs that are
 * returned by pointer belong to the handle that they came from, and such structs may gain fields at their end. */
#ifndef SPRAT_RUNTIME_H
#define SPRAT_RUNTIME_H

#include "sprat/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* "0.1.0" */
SPRAT_API const char *sprat_version(void);

/* ---- Tensors ---- */

typedef enum {
    SPRAT_HOST = 0,
    /* A CUDA or HIP device pointer aligned to 16 bytes, an MTLBuffer, a cl_mem, or on Vulkan a handle that sprat gave.
     * On the CPU, the same as SPRAT_HOST. */
    SPRAT_DEVICE = 1
} sprat_memory;

/* Describes dense row-major elements, and does not own them. */
typedef struct {
    sprat_dtype dtype;
    int rank;
    int64_t dims[SPRAT_MAX_RANK];
    void *data;
    sprat_memory memory;
} sprat_tensor;

/* Bytes that the elements take; 0 if a size is negative or the product overflows. */
SPRAT_API size_t sprat_tensor_bytes(const sprat_tensor *tensor);

/* ---- Options ----
 *
 * One set serves compiling, loading and sessions: each reads the keys that concern it, and copies what it needs.
 * A flag is "0" or "1". compiler.h has more keys.
 *
 *   For loading
 *   device        "auto" (the default, unless $SPRAT_DEVICE is set), "cpu", "cuda", "cuda:1", "vulkan", "opencl", or a
 *                 target such as "cpu:x86-64-v3". "auto" takes CUDA, HIP, Metal, a Vulkan GPU, an OpenCL GPU, then the
 *                 CPU, and logs why it passed one over. A device asked for by name works or is an error. May be
 *                 repeated: the first that works is taken. "none" opens no device: the model can be described but not
 *                 run. "cuda:0+cuda:1" is several devices, for a model that was cut into stages. Its ports are
 *                 in host memory.
 *   priority      of a Vulkan device's queue: "low", "normal" (the default), "high" or "realtime"
 *   cache         the folder for what a Vulkan driver compiles; "" for none (default $XDG_CACHE_HOME/sprat)
 *   statistics    flag: log what a Vulkan driver says of each kernel, such as its registers
 *   cl_context    (pointer) the caller's cl_context, in place of a new one
 *   mmap          flag: map the model's files instead of copying them. Loading is quicker, and processes share the
 *                 memory, but the files must not be written while the model lives.
 *
 *   For sessions. Those given when loading are the defaults of the model's sessions.
 *   threads       CPU threads, the caller's included. The default, 0, follows the affinity mask and the cgroup quota.
 *                 There are never more than the mask has cores.
 *   pin           CPUs for the worker threads, such as "2,3" or "4-7". The calling thread is left as it is.
 *   spin_us       how long CPU workers spin after a step before they sleep (default 200)
 *   wait          "spin" (the default) or "block": how the caller waits for a GPU
 *   mapped_bytes  a discrete GPU's kernels reach host ports up to this size in place (default 1048576)
 *   exclusive     "1" lets an armed step fill the GPU while it waits. It is then quicker, but holds up other sessions.
 *   stream        (pointer) the caller's CUstream or in-order cl_command_queue, on which steps are enqueued */
typedef struct sprat_options sprat_options;

/* NULL when out of memory. */
SPRAT_API sprat_options *sprat_options_create(void);
SPRAT_API void sprat_options_free(sprat_options *options);

/* An unknown key or a malformed value is an error. A key that may be repeated gains a value; any other is replaced. */
SPRAT_API sprat_status sprat_options_set(sprat_options *options, const char *key, const char *value, sprat_error *err);
SPRAT_API sprat_status sprat_options_set_pointer(sprat_options *options, const char *key, void *value,
                                                 sprat_error *err);

/* Receives one line, with no newline, for each thing that was worked around. `context` must outlive the models. */
typedef void sprat_log_function(void *context, const char *message);
SPRAT_API void sprat_options_set_log(sprat_options *options, sprat_log_function *log, void *context);

/* ---- Devices ---- */

typedef struct {
    const char *name;        /* "cpu", "cuda:0", "opencl:1"; "cuda" for a back end that is missing */
    const char *missing;     /* why it cannot be used, or NULL if it can */
    const char *description; /* the maker's name for it */
    const char *target;      /* what compiling for it gives: "cpu:x86-64-v3", "cuda:sm_90" */
    const char *abilities;   /* words with spaces between: "gpu fp16 fp64 images" */
    int units;               /* usable cores, multiprocessors or compute units */
    uint64_t memory_bytes;
} sprat_device_info;

/* Calls visit for each device here and each missing back end. `device` lasts until visit returns. */
SPRAT_API void sprat_devices_visit(void (*visit)(void *context, const sprat_device_info *device), void *context);

/* ---- Models ---- */

typedef struct sprat_model sprat_model;

/* Maps the file, checks it, and readies the best of its targets that can run here. An artifact holds machine code:
 * trust it as you would a shared library. */
SPRAT_API sprat_status sprat_model_load(const char *path, const sprat_options *options, sprat_model **model,
                                        sprat_error *err);

/* `data` must outlive the model and its sessions. It is used in place if aligned to 256 bytes, or else copied. */
SPRAT_API sprat_status sprat_model_load_memory(const void *data, size_t size, const sprat_options *options,
                                               sprat_model **model, sprat_error *err);

/* Sessions keep what they need, so a model may be freed before them. */
SPRAT_API void sprat_model_free(sprat_model *model);

/* The device that was taken ("cpu", "cuda:0", "ref"), and the target that runs on it ("cuda:sm_90"). Both are "none"
 * under device "none". */
SPRAT_API const char *sprat_model_device(const sprat_model *model);
SPRAT_API const char *sprat_model_target(const sprat_model *model);

typedef struct {
    const char *name;
    sprat_dtype dtype;
    int rank;                              /* -1 if it is not fixed */
    int64_t dims[SPRAT_MAX_RANK];          /* -1 for a size that is not fixed */
    const char *dim_names[SPRAT_MAX_RANK]; /* the model's name for a size that is not fixed ("batch"), or NULL */
    int state; /* for an input or output that is a state, the index of the port at its other end; or else -1 */
} sprat_port;

/* Ports are in the model's order. An index out of range gives NULL, and an unknown name -1. */
SPRAT_API int sprat_model_input_count(const sprat_model *model);
SPRAT_API int sprat_model_output_count(const sprat_model *model);
SPRAT_API const sprat_port *sprat_model_input(const sprat_model *model, int index);
SPRAT_API const sprat_port *sprat_model_output(const sprat_model *model, int index);
SPRAT_API int sprat_model_find_input(const sprat_model *model, const char *name);
SPRAT_API int sprat_model_find_output(const sprat_model *model, const char *name);

/* The key at an index, and the value under a key. NULL past the last, and for an unknown key. */
SPRAT_API const char *sprat_model_metadata_key(const sprat_model *model, int index);
SPRAT_API const char *sprat_model_metadata(const sprat_model *model, const char *key);

/* A variant is the model compiled for one set of input shapes, and a plan is one variant compiled for one target. */
typedef struct {
    const char *target;
    int variant;
    const sprat_tensor *inputs;  /* one for each input; `data` is the value that it is pinned to, or NULL */
    const sprat_tensor *outputs; /* the largest shapes that they can have */
    int nodes, kernels;          /* before and after compiling */
    uint64_t weight_bytes, scratch_bytes, code_bytes, flops;
    int image_reads; /* the places, in all of a step's kernels, that read an image */

    /* One for each input. An axis takes any size from that here to that in `inputs`. */
    const sprat_tensor *least_inputs;
    const int *sized_by_data; /* one for each output: 1 if its shape is known only after a step */
} sprat_plan;

/* Every plan in the model, whether or not it can run here, and even if a later one has replaced it. NULL past the last.
 */
SPRAT_API const sprat_plan *sprat_model_plan(const sprat_model *model, int index);

/* ---- Sessions ---- */

typedef struct sprat_session sprat_session;

/* Allocates all that steps of the first variant need. Its inputs start as zeros of their least shapes, or as
 * their pinned values. */
SPRAT_API sprat_status sprat_session_create(sprat_model *model, const sprat_options *options, sprat_session **session,
                                            sprat_error *err);
SPRAT_API void sprat_session_free(sprat_session *session);

/* There are three ways to give an input; each lasts until another is used. Where sizes are not fixed, the shapes given
 * choose the plan, and a size outside every plan's range fails the step. For a state, all three act on its present
 * value, but it cannot be bound.
 *
 * set_input copies from host memory, now. It rounds float32 and float64 to a narrower float type, and converts
 * to any other type that keeps every value, except from floats to integers or bool. The 8-bit and narrower floats do
 * not convert. */
SPRAT_API sprat_status sprat_session_set_input(sprat_session *session, int index, const sprat_tensor *tensor,
                                               sprat_error *err);

/* Each step reads the caller's buffer, which must have the input's own type. The CPU, and a GPU given device memory,
 * read it in place. Binding again before every step is cheap. */
SPRAT_API sprat_status sprat_session_bind_input(sprat_session *session, int index, const sprat_tensor *tensor,
                                                sprat_error *err);

/* Describes the session's own buffer in the given memory, for the caller to fill before each step. It has the shape
 * that the input last had, and stays in place until that changes. For a GPU this is the fastest way from the host.
 * set_input overwrites the host buffer, and so does a step on a GPU with other host memory bound.
 * For a state this is a copy of the present value, for reading. */
SPRAT_API sprat_status sprat_session_input(sprat_session *session, int index, sprat_memory memory, sprat_tensor *tensor,
                                           sprat_error *err);

/* Each step writes to the caller's buffer, which must have the output's type and room for its shape (its largest, if
 * data decides it), and must not overlap another port's. If tensor->data is NULL, steps write to the session's own
 * buffer in tensor->memory; if `tensor` is NULL, to its own in host memory, as they do at first. A state cannot be
 * bound. */
SPRAT_API sprat_status sprat_session_bind_output(sprat_session *session, int index, const sprat_tensor *tensor,
                                                 sprat_error *err);

/* Describes an output: where it is, and the shape that it had in the last step. After a prepare that met new
 * shapes, it is the shape for the next step, or the largest if data decides it. The next step overwrites it. The
 * session's own buffer stays in place until the input shapes change. */
SPRAT_API sprat_status sprat_session_output(sprat_session *session, int index, sprat_tensor *tensor, sprat_error *err);

/* These make the caller's memory the device's too, with no copy: that is how a camera's frames arrive. *data is then
 * what a tensor in SPRAT_DEVICE memory takes. The memory must start on a multiple of 256 bytes, or of less where the
 * device allows, and must outlive the session. The descriptor may be closed. Vulkan does both where its driver can,
 * and the CPU the first; otherwise they are SPRAT_UNSUPPORTED. */
SPRAT_API sprat_status sprat_session_import_host(sprat_session *session, void *address, size_t size, void **data,
                                                 sprat_error *err);
SPRAT_API sprat_status sprat_session_import_dma_buf(sprat_session *session, int descriptor, uint64_t offset,
                                                    size_t size, void **data, sprat_error *err);

/* Chooses the variant for the inputs given, compiling it if the model came from ONNX, and allocates what it needs.
 * A step does this by itself when it has to; otherwise a step allocates nothing. */
SPRAT_API sprat_status sprat_session_prepare(sprat_session *session, sprat_error *err);

/* One step: enqueue, then wait. */
SPRAT_API sprat_status sprat_session_run(sprat_session *session, sprat_error *err);

/* Starts a step. The caller leaves its buffers alone until wait returns, except through work on the session's stream.
 * On the CPU the step runs in this call, since the calling thread is one of the workers. */
SPRAT_API sprat_status sprat_session_enqueue(sprat_session *session, sprat_error *err);
SPRAT_API sprat_status sprat_session_wait(sprat_session *session, sprat_error *err);

/* For a caller that steps at a steady rate. On CUDA it launches the next step now and holds it back, so that run or
 * enqueue has only to release it; on other devices it only prepares. Call it once the last outputs have been read: they
 * may be overwritten from then on. Inputs may be filled afterwards as usual.
 *
 * If no step is asked for within `patience_us` (at most a second), or if a shape, a buffer or a state is changed or a
 * state is read, the GPU is let go, and the next step is an ordinary one. Bound buffers must last until they are
 * replaced or the session is freed. SPRAT_UNSUPPORTED on the caller's stream, and for a plan that the host steers or
 * that updates a state in place. */
SPRAT_API sprat_status sprat_session_arm(sprat_session *session, int64_t patience_us, sprat_error *err);

/* Puts every state back to its first value and shape. */
SPRAT_API sprat_status sprat_session_reset(sprat_session *session, sprat_error *err);

/* The plan that the last step or prepare chose, or NULL. */
SPRAT_API const sprat_plan *sprat_session_plan(const sprat_session *session);

/* ---- Profiles ---- */

typedef struct {
    uint64_t offset, size;
} sprat_span;

typedef struct {
    const char *name;    /* its symbol in the generated source */
    const char *summary; /* "matmul 10x512x1536" */
    const char *origins; /* the model's nodes in it, a line each */
    uint64_t flops, bytes;
    double microseconds; /* the median */
    uint32_t grid[3], block[3];
    int scratch_count;
    const sprat_span *scratch; /* the parts of the scratch memory that it uses */
} sprat_kernel;

/* Times each kernel over `repeats` runs on the present inputs. States do not advance; outputs are overwritten. A kernel
 * in a loop has the time of all its trips. */
SPRAT_API sprat_status sprat_session_profile(sprat_session *session, int repeats, sprat_error *err);

/* The kernels of the last profile, in the order of their launch. NULL past the last. */
SPRAT_API const sprat_kernel *sprat_session_kernel(const sprat_session *session, int index);

#ifdef __cplusplus
}
#endif

#endif
