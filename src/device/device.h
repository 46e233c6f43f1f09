/* A kind of device is one small table of functions. Its driver is found at run time, so one binary runs anywhere. */
#pragma once

#include "artifact/plan.h"
#include "base/error.h"
#include "sprat/runtime.h"
#include <sched.h>

typedef struct DeviceOps DeviceOps;

/* Of a GPU's work, against other processes'. */
typedef enum { PRIORITY_NORMAL, PRIORITY_LOW, PRIORITY_HIGH, PRIORITY_REALTIME } Priority;

/* Which device to open. */
typedef struct {
    const DeviceOps *ops;
    int index;           /* -1 for the best */
    bool automatic;      /* nobody asked for it by name, so it may be passed over */
    bool gpu_only;       /* Vulkan and OpenCL */
    const char *target;  /* the one target that was asked for, or NULL */
    const char *members; /* of a pipeline: "cuda:0+cpu" */
    void *context;       /* the caller's cl_context, or NULL */
    Priority priority;
    const char *cache_dir; /* for what the driver compiles, or NULL */
} DeviceRequest;

/* What can be learnt of a device without opening it. */
typedef struct {
    char name[192], description[160], target[192], abilities[96];
    int units;
    uint64_t memory_bytes;
} DeviceFacts;

/* The start of each driver's own struct. */
typedef struct {
    const DeviceOps *ops;
    DeviceFacts facts;
} Device;

/* How one session uses its device. runtime.h describes these as options. */
typedef struct {
    int threads;
    cpu_set_t pinned_cpus;
    int64_t spin_us, mapped_bytes;
    bool blocks, is_exclusive, has_stream;
    void *stream;
} QueueSettings;

/* The memory of one port. */
typedef struct {
    void *host;   /* NULL if the host cannot reach it */
    void *device; /* what kernels are given: an address, a cl_mem or a handle */
    size_t size;
    bool copied;   /* the two are separate; a step that is bound to it copies between them */
    bool paged;    /* `host` is from pages_reserve, and not the driver's */
    void *backing; /* the driver's own */
} DeviceBuffer;

/* Memory of the caller's: at an address, or else in a dma-buf. */
typedef struct {
    void *address;
    int descriptor;
    uint64_t offset, size;
} Foreign;

/* Where a buffer starts, within the allocation that it may share with others. */
typedef struct {
    const void *whole;
    uintptr_t offset;
} BufferPlace;

/* Every port of one step. Outputs are numbered as in plan.h. */
typedef struct {
    const DeviceBuffer *inputs, *outputs;
    int input_count, output_count;
    int parity; /* states swap buffers on each step, so a driver that records steps keeps one for each parity */
} Ports;

/* Where one plan's weights are. */
typedef struct {
    void *buffer;           /* that has them all, where DeviceBuffer.device is not an address */
    const uint64_t *places; /* for every launch's arguments, end to end: an address, or an offset in that buffer */
} Weights;

/* `code`, `weights`, `queue` and `step` are the driver's own. A function that makes one leaves whatever it made in
 * its result even when it fails, and the caller then frees it; one that frees accepts NULL. */
struct DeviceOps {
    const char *name;
    DeviceKind kind;
    bool runs_on_host; /* kernels can use any host address */
    bool tests_itself; /* as self_test.h says */

    /* SPRAT_UNAVAILABLE, with the reason, if there is none. *installed says whether there is a driver at all. */
    sprat_status (*count)(int *count, bool *installed, sprat_error *err);
    sprat_status (*describe)(const DeviceRequest *request, DeviceFacts *facts, sprat_error *err);
    sprat_status (*open)(const DeviceRequest *request, Device **device, sprat_error *err);
    void (*close)(Device *device);

    bool (*names_target)(const char *name); /* such as "cuda:sm_90" */

    /* How well a target suits the device; the highest is taken. 0 if it cannot run. */
    int (*rank)(const DeviceFacts *device, const char *target);

    /* Shared by a model's sessions. The plan and the bytes outlive the results. */
    sprat_status (*load)(Device *device, const Plan *plan, void **code, sprat_error *err);
    void (*unload)(Device *device, void *code);

    /* Unless it runs on the host: makes one buffer of `size` bytes, with zeros between the pieces. */
    sprat_status (*upload)(Device *device, const WeightPiece *pieces, uint32_t count, uint64_t size, void **weights,
                           sprat_error *err);
    void (*discard)(Device *device, void *weights);

    /* Optional: what the driver made of a module's source, to be stored as Module.binary. The caller frees it. */
    sprat_status (*built_binary)(Device *device, void *code, uint32_t module, Bytes *binary, sprat_error *err);

    /* Optional: what the driver's compiler says of a module, in one line. */
    sprat_status (*statistics)(Device *device, void *code, uint32_t module, char *text, size_t size, sprat_error *err);

    /* One for each session: its threads, or its stream. */
    sprat_status (*queue_create)(Device *device, const QueueSettings *settings, void **queue, sprat_error *err);
    void (*queue_destroy)(void *queue);
    sprat_status (*wait)(void *queue, sprat_error *err);

    /* An allocated buffer holds zeros. A reserved one holds anything, and where the device allows, takes memory only as
     * far as it is used. */
    sprat_status (*allocate)(void *queue, size_t size, sprat_memory memory, DeviceBuffer *buffer, sprat_error *err);
    sprat_status (*reserve)(void *queue, size_t size, sprat_memory memory, DeviceBuffer *buffer, sprat_error *err);
    void (*release)(void *queue, DeviceBuffer *buffer);

    /* Optional: makes a buffer that is the caller's memory, and no copy of it. */
    sprat_status (*import)(void *queue, Foreign foreign, DeviceBuffer *buffer, sprat_error *err);

    /* Enqueue a copy, of at least a byte, to or from DeviceBuffer.device. */
    sprat_status (*write)(void *queue, const DeviceBuffer *to, size_t offset, const void *from, size_t size,
                          sprat_error *err);
    sprat_status (*read)(void *queue, const DeviceBuffer *from, size_t offset, void *to, size_t size, sprat_error *err);

    /* Optional, for two queues of this kind: readies copies from `source`; and enqueues one, of at least a byte, that
     * starts when the work now in `source` is done. The host waits for neither. */
    sprat_status (*connect)(void *queue, void *source, sprat_error *err);
    sprat_status (*copy)(void *queue, void *to, void *source, const void *from, size_t size, sprat_error *err);

    /* Unless it runs on the host: whether kernels can use a buffer of the caller's in device memory. */
    sprat_status (*accept)(void *queue, const DeviceBuffer *buffer, sprat_error *err);

    /* Only where DeviceBuffer.device is not an address. */
    BufferPlace (*locate)(void *queue, const DeviceBuffer *buffer);

    /* One for each variant that a session has run: scratch memory, and the recorded launches. */
    sprat_status (*step_create)(void *queue, void *code, Weights weights, void **step, sprat_error *err);
    void (*step_destroy)(void *step);

    /* Points the step at these ports. It is called before the first enqueue of a parity, and after any change. */
    sprat_status (*bind)(void *step, const Ports *ports, sprat_error *err);

    /* Starts one block of launches, as plan_block numbers them. It allocates nothing. */
    sprat_status (*enqueue)(void *step, const Ports *ports, uint32_t block, sprat_error *err);

    /* Optional, for a plan that is not steered. Starts its step now, held back until enqueue. Any other use of the
     * queue, or the end of `patience_us`, lets it run at once, and the next enqueue is then an ordinary one. */
    sprat_status (*arm)(void *step, const Ports *ports, int64_t patience_us, sprat_error *err);

    /* Runs such a block once, and adds to microseconds[launch]. */
    sprat_status (*time_block)(void *step, const Ports *ports, uint32_t block, double *microseconds, sprat_error *err);

    /* Optional, for a plan with no blocks: a better way to fill in microseconds[launch * repeats + i]. */
    sprat_status (*profile)(void *step, const Ports *ports, int repeats, double *microseconds, sprat_error *err);
};

#define DECLARE_DEVICE(kind, name, number) extern const DeviceOps name##_device;
BACK_ENDS(DECLARE_DEVICE)

/* The port that an argument is in, or NULL. */
static inline void *argument_port(const Argument *argument, const Ports *ports) {
    if (argument->space < SPACE_INPUT) return NULL;
    return (argument->space == SPACE_INPUT ? ports->inputs : ports->outputs)[argument->port].device;
}

/* `index` is the argument's among all of the plan's. */
static inline void *argument_address(const Argument *argument, size_t index, const Ports *ports, Weights weights,
                                     void *scratch) {
    if (argument->space == SPACE_WEIGHTS) return (void *)(uintptr_t)weights.places[index];
    char *buffer = argument->space == SPACE_SCRATCH ? scratch : argument_port(argument, ports);
    return buffer ? buffer + argument->offset : NULL;
}

/* Waits for the queue even after a failure, so that no copy outlives its memory. Returns the first failure. */
static inline sprat_status queue_finish(const DeviceOps *ops, void *queue, sprat_status status, sprat_error *err) {
    sprat_status waited = ops->wait(queue, status ? NULL : err);
    return status ? status : waited;
}

/* A plan with formulas has room for its largest sizes, and may never use it. */
static inline bool plan_has_slack(const Plan *plan) {
    return plan->steering.formula_count || plan->steering.check_count;
}

/* Says which kernel failed, if `status` is a failure. */
static inline sprat_status name_kernel(const Launch *launch, sprat_status status, sprat_error *err) {
    return status ? error_prefix(err, status, "kernel %s (%s)", launch->symbol, launch->summary) : status;
}

static inline bool launch_is_empty(const Launch *launch) {
    return !launch->grid[0] || !launch->grid[1] || !launch->grid[2];
}

static inline size_t plan_argument_count(const Plan *plan) {
    size_t count = 0;
    for (uint32_t i = 0; i < plan->launch_count; i++) count += plan->launches[i].argument_count;
    return count;
}

static inline bool is_same_image(const Argument *a, const Argument *b) {
    return a->offset == b->offset && a->size == b->size && a->image_width == b->image_width &&
           a->image_height == b->image_height;
}

static inline bool image_has_halves(const Argument *image) {
    return image->size == 8ULL * image->image_width * image->image_height;
}

/* NULL unless the argument is in the weights. */
static inline const char *plan_weights_of(const Plan *plan, const Argument *argument) {
    const WeightPiece *piece = argument->space == SPACE_WEIGHTS ? plan_piece_of(plan, argument) : NULL;
    return piece ? (const char *)piece->bytes.data + (argument->offset - piece->offset) : NULL;
}

/* How much of the weights or the scratch is one buffer. The rest is images. */
static inline uint64_t plan_buffer_bytes(const Plan *plan, Space space) {
    uint64_t bytes = space == SPACE_WEIGHTS ? plan->weight_bytes : plan->scratch_bytes;
    for (uint32_t i = 0; i < plan->launch_count; i++)
        for (uint32_t a = 0; a < plan->launches[i].argument_count; a++) {
            const Argument *argument = &plan->launches[i].arguments[a];
            if (argument->space == space && argument->image_width && argument->offset < bytes) bytes = argument->offset;
        }
    return bytes;
}
