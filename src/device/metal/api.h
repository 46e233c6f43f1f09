/* The part of Metal that we use, reached through Objective-C's runtime so that building needs only a C compiler. */
#pragma once

#include "base/error.h"

typedef struct Object *Id;
typedef const struct Selector *Sel;
typedef void Method(void);

typedef struct {
    size_t width, height, depth;
} MetalSize;

enum { METAL_FAMILY_APPLE7 = 1007, METAL_STORAGE_SHARED = 0, METAL_LANGUAGE_2_4 = 2 << 16 | 4 };

#define OBJC_FUNCTIONS(X)                                               \
    X(Id, objc_getClass, (const char *name))                            \
    X(Id, object_getClass, (Id object))                                 \
    X(Sel, sel_registerName, (const char *name))                        \
    X(Method *, class_getMethodImplementation, (Id type, Sel selector)) \
    X(void *, objc_autoreleasePoolPush, (void))                         \
    X(void, objc_autoreleasePoolPop, (void *pool))                      \
    X(Id, MTLCopyAllDevices, (void))

/* The result, our name, the selector, and the arguments. What a "new" method or "retain" returns must be released. */
#define METAL_METHODS(X)                                                                   \
    X(Id, make, "new")                                                                     \
    X(Id, retain, "retain")                                                                \
    X(void, release, "release")                                                            \
    X(size_t, count, "count")                                                              \
    X(Id, object_at, "objectAtIndex:", size_t)                                             \
    X(Id, string_of, "stringWithUTF8String:", const char *)                                \
    X(const char *, characters, "UTF8String")                                              \
    X(Id, description, "localizedDescription")                                             \
    X(Id, name, "name")                                                                    \
    X(bool, supports_family, "supportsFamily:", long)                                      \
    X(uint64_t, working_set, "recommendedMaxWorkingSetSize")                               \
    X(void, set_fast_math, "setFastMathEnabled:", bool)                                    \
    X(void, set_language, "setLanguageVersion:", size_t)                                   \
    X(Id, new_library, "newLibraryWithSource:options:error:", Id, Id, Id *)                \
    X(Id, new_function, "newFunctionWithName:", Id)                                        \
    X(Id, new_pipeline, "newComputePipelineStateWithFunction:error:", Id, Id *)            \
    X(size_t, most_threads, "maxTotalThreadsPerThreadgroup")                               \
    X(size_t, declared_shared_bytes, "staticThreadgroupMemoryLength")                      \
    X(Id, new_buffer, "newBufferWithLength:options:", size_t, size_t)                      \
    X(void *, contents, "contents")                                                        \
    X(size_t, length, "length")                                                            \
    X(size_t, storage_mode, "storageMode")                                                 \
    X(Id, new_queue, "newCommandQueue")                                                    \
    X(Id, command_buffer, "commandBuffer")                                                 \
    X(Id, encoder, "computeCommandEncoder")                                                \
    X(void, set_pipeline, "setComputePipelineState:", Id)                                  \
    X(void, set_buffer, "setBuffer:offset:atIndex:", Id, size_t, size_t)                   \
    X(void, set_bytes, "setBytes:length:atIndex:", const void *, size_t, size_t)           \
    X(void, set_shared_bytes, "setThreadgroupMemoryLength:atIndex:", size_t, size_t)       \
    X(void, dispatch, "dispatchThreadgroups:threadsPerThreadgroup:", MetalSize, MetalSize) \
    X(void, end_encoding, "endEncoding")                                                   \
    X(void, commit, "commit")                                                              \
    X(void, complete, "waitUntilCompleted")                                                \
    X(Id, failure, "error")                                                                \
    X(double, start_time, "GPUStartTime")                                                  \
    X(double, end_time, "GPUEndTime")

#define METHOD_TYPE(Result, name, selector, ...) typedef Result Method_##name(Id, Sel, ##__VA_ARGS__);
METAL_METHODS(METHOD_TYPE)

#define OBJC_FIELD(Result, name, parameters) Result(*name) parameters;
#define SELECTOR_FIELD(Result, name, ...) Sel name;
typedef struct {
    OBJC_FUNCTIONS(OBJC_FIELD)
    METAL_METHODS(SELECTOR_FIELD)
} Objc;
extern Objc objc;

/* Fills in `objc`. */
sprat_status metal_start(sprat_error *err);

/* The object must not be NULL. */
#define SEND(object, name, ...)                                                                                       \
    ((Method_##name *)objc.class_getMethodImplementation(objc.object_getClass(object), objc.name))(object, objc.name, \
                                                                                                   ##__VA_ARGS__)

static inline void metal_release(Id object) {
    if (object) SEND(object, release);
}

/* Objects that nobody owns last until the end of the block. */
#define AUTORELEASE() __attribute__((cleanup(metal_drain), unused)) void *pool = objc.objc_autoreleasePoolPush()
static inline void metal_drain(void **pool) { objc.objc_autoreleasePoolPop(*pool); }

/* Says `what`, and why if there is an NSError. Returns SPRAT_DEVICE_FAILED. */
sprat_status metal_fail(Id failure, const char *what, sprat_error *err);
