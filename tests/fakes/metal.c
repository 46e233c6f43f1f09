/* Stands in for Objective-C's runtime and for Metal, in a program that preloads it. The emulator runs the kernels, and
 * not until somebody waits for them. A misuse, or an object left at exit, ends the process. */
#include "device/metal/api.h"
#include "emulator/emulator.h"
#include "fakes/compiler.h"
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFERS = 31, SHARED_BYTES = 32 << 10 };

typedef struct Dispatch {
    Id pipeline, buffers[BUFFERS];
    size_t offsets[BUFFERS], shared_bytes;
    Extents grid, block;
    struct Dispatch *next;
} Dispatch;

/* Of any class. */
struct Object {
    atomic_int references;
    Id owner; /* which it retains */
    Id next_in_pool;
    char *bytes; /* of a string, an error or a buffer */
    size_t length;
    void *module;
    const EmulatedKernel *kernel;
    bool is_precise, is_committed, has_failed;
    Dispatch state, *first, **last; /* of a command buffer, which is its own encoder */
};

static atomic_int live_objects;
static _Thread_local Id pooled;
static _Thread_local int pools;

static void require(bool condition, const char *what) {
    if (!condition) fprintf(stderr, "fake Metal: %s\n", what), abort();
}

__attribute__((destructor)) static void find_leaks(void) {
    if (getenv("SPRAT_FIND_LEAKS")) require(!live_objects, "objects were never released");
}

#define ON(Result, name, ...) static Result on_##name(UNUSED Id self, UNUSED Sel selector, ##__VA_ARGS__)

ON(Id, retain) {
    self->references++;
    return self;
}

static Id create(Id owner) {
    Id object = calloc(1, sizeof *object);
    require(object, "out of memory");
    object->references = 1;
    object->owner = owner ? on_retain(owner, NULL) : NULL;
    object->last = &object->first;
    live_objects++;
    return object;
}

static void drop(Id object) {
    if (!object || --object->references) return;
    for (Dispatch *d = object->first, *next; d; d = next) {
        next = d->next;
        drop(d->pipeline);
        for (int i = 0; i < BUFFERS; i++) drop(d->buffers[i]);
        free(d);
    }
    if (object->bytes) emulator_free(object->bytes);
    if (object->module) emulator_unload(object->module);
    drop(object->owner);
    free(object);
    live_objects--;
}

static Id autoreleased(Id object) {
    require(pools, "there is no autorelease pool");
    object->next_in_pool = pooled;
    return pooled = object;
}

static Id holding(const void *bytes, size_t length) {
    Id object = create(NULL);
    if (!(object->bytes = emulator_allocate(object->length = length))) return drop(object), NULL;
    return bytes ? memcpy(object->bytes, bytes, length) : memset(object->bytes, 0, length), object;
}

static Id string(const char *text) { return autoreleased(holding(text, strlen(text) + 1)); }

/* ---- Foundation and the device ---- */

ON(Id, make) { return create(NULL); }
ON(void, release) { drop(self); }
ON(size_t, count) { return 1; }
ON(Id, object_at, size_t index) { return require(!index, "an index is past its array"), self->owner; }
ON(Id, string_of, const char *text) { return string(text); }
ON(const char *, characters) { return self->bytes; }
ON(Id, description) { return self; }
ON(Id, name) { return string("Fake GPU"); }
ON(bool, supports_family, long family) { return family == METAL_FAMILY_APPLE7; }
ON(uint64_t, working_set) { return 1 << 30; }
ON(Id, new_queue) { return create(self); }
ON(Id, new_buffer, size_t length, UNUSED size_t options) { return length ? holding(NULL, length) : NULL; }
ON(void *, contents) { return self->bytes; }
ON(size_t, length) { return self->length; }
ON(size_t, storage_mode) { return METAL_STORAGE_SHARED; }

/* ---- Code ---- */

ON(void, set_fast_math, bool is_fast) { self->is_precise = !is_fast; }
ON(void, set_language, UNUSED size_t version) {}
ON(size_t, most_threads) { return 1024; }
ON(size_t, declared_shared_bytes) { return 0; }

ON(Id, new_library, Id source, Id options, Id *failure) {
    require(options->is_precise, "fast math is on");
    Compiled compiled = compile_for_emulator("apple7", source->bytes);
    Id library = compiled.object.size ? create(NULL) : NULL;
    if (library)
        library->module = emulator_load(compiled.object.data);
    else
        *failure = string(compiled.log.data);
    compiled_free(&compiled);
    return library;
}

ON(Id, new_function, Id name) {
    const EmulatedKernel *kernel = emulator_find(self->module, name->bytes);
    Id function = kernel ? create(self) : NULL;
    if (function) function->kernel = kernel;
    return function;
}

ON(Id, new_pipeline, Id function, UNUSED Id *failure) { return create(function); }

/* ---- Commands ---- */

ON(Id, command_buffer) { return autoreleased(create(self)); }
ON(Id, encoder) { return self; }
ON(void, set_pipeline, Id pipeline) { self->state.pipeline = pipeline; }
ON(void, end_encoding) { self->state = (Dispatch){0}; }
ON(void, commit) { require(!self->state.pipeline, "an encoder was not ended"), self->is_committed = true; }
ON(Id, failure) { return self->has_failed ? string("the emulator found a fault") : NULL; }
ON(double, start_time) { return 1; }
ON(double, end_time) { return 1.0001; }

ON(void, set_buffer, Id buffer, size_t offset, size_t index) {
    require(index < BUFFERS && offset < buffer->length && offset % 4 == 0, "a buffer's index or offset is wrong");
    self->state.buffers[index] = buffer;
    self->state.offsets[index] = offset;
}

ON(void, set_bytes, const void *bytes, size_t length, size_t index) {
    on_set_buffer(self, NULL, autoreleased(holding(bytes, length)), 0, index);
}

ON(void, set_shared_bytes, size_t length, UNUSED size_t index) {
    require(length % 16 == 0 && length <= SHARED_BYTES, "the threadgroup memory's length is wrong");
    self->state.shared_bytes = length;
}

ON(void, dispatch, MetalSize grid, MetalSize block) {
    Dispatch *d = *self->last = malloc(sizeof *d);
    require(d && grid.width, "a grid is empty");
    *d = self->state;
    d->grid = (Extents){grid.width, grid.height, grid.depth};
    d->block = (Extents){block.width, block.height, block.depth};
    self->last = &d->next;
    on_retain(d->pipeline, NULL);
    for (int i = 0; i < BUFFERS; i++) {
        require(d->buffers[i] || i >= d->pipeline->owner->kernel->parameter_count, "a kernel lacks a buffer");
        if (d->buffers[i]) on_retain(d->buffers[i], NULL);
    }
}

ON(void, complete) {
    require(self->is_committed, "a command buffer was not committed");
    for (const Dispatch *d = self->first; d && !self->has_failed; d = d->next) {
        void *addresses[BUFFERS], *parameters[BUFFERS];
        for (int i = 0; i < BUFFERS; i++) {
            addresses[i] = d->buffers[i] ? d->buffers[i]->bytes + d->offsets[i] : NULL;
            parameters[i] = &addresses[i];
        }
        self->has_failed = !emulator_launch(d->pipeline->owner->kernel, d->grid, d->block, d->shared_bytes, parameters);
    }
}

/* ---- The runtime ---- */

struct Selector {
    const char *name;
    Method *method;
};

#define DECLARE(Result, name, parameters) Result name parameters;
OBJC_FUNCTIONS(DECLARE)

Sel sel_registerName(const char *name) {
#define SELECTOR(Result, name, selector, ...) {selector, (Method *)_Generic(on_##name, Method_##name * : on_##name)},
    static const struct Selector selectors[] = {METAL_METHODS(SELECTOR)};
    for (int i = 0; i < COUNT(selectors); i++)
        if (!strcmp(selectors[i].name, name)) return &selectors[i];
    return NULL;
}

Id objc_getClass(UNUSED const char *name) {
    static struct Object any_class;
    return &any_class;
}

Id object_getClass(Id object) { return require(object, "a message was sent to nil"), object; }
Method *class_getMethodImplementation(UNUSED Id type, Sel selector) { return selector->method; }
void *objc_autoreleasePoolPush(void) { return pools++, pooled; }

void objc_autoreleasePoolPop(void *pool) {
    pools--;
    for (Id object; (object = pooled) != pool; drop(object)) pooled = object->next_in_pool;
}

Id MTLCopyAllDevices(void) {
    Id gpu = create(NULL), all = create(gpu);
    return drop(gpu), all;
}
