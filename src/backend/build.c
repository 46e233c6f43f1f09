/* Runs a target's compiler over a program's units, on several threads and through the cache. */
#include "backend/program.h"
#include "base/file.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

/* A cache file is this header, the binary and the portable code. It is named by a hash of the compiler and the
 * source. One that does not check out is compiled again and replaced, and a cache that cannot be written is skipped. */
typedef struct {
    char magic[8];
    uint64_t binary_size, portable_size, checksum;
} CacheHeader;
static const char cache_magic[8] = "spratk1";

static const char *cache_path(Job *job, const Program *p, const Unit *unit) {
    XXH128_hash_t hash =
        XXH3_128bits_withSeed(unit->source, strlen(unit->source), XXH3_64bits(p->compiler, strlen(p->compiler)));
    return job_format(job, "%s/%016" PRIx64 "%016" PRIx64 ".unit", p->options->cache_dir, hash.high64, hash.low64);
}

static void unmap_later(void *file) { file_unmap(file); }

static bool cache_read(Job *job, const char *path, Module *module) {
    MappedFile *file = NEW(job, MappedFile, 1);
    if (file_map(path, file, NULL)) return false;
    job_defer(job, unmap_later, file);
    const CacheHeader *header = file->data;
    if (file->size < sizeof *header || memcmp(header->magic, cache_magic, sizeof cache_magic) != 0) return false;
    const char *body = (const char *)(header + 1);
    size_t size = file->size - sizeof *header;
    if (header->binary_size > size || header->portable_size != size - header->binary_size ||
        XXH3_64bits(body, size) != header->checksum)
        return false;
    *module = (Module){{body, header->binary_size}, {body + header->binary_size, header->portable_size}};
    return true;
}

static void cache_write(Job *job, const char *folder, const char *path, Module module) {
    size_t size = module.binary.size + module.portable.size;
    CacheHeader *header = job_alloc(job, 1, sizeof *header + size);
    char *body = (char *)(header + 1);
    if (module.binary.size) memcpy(body, module.binary.data, module.binary.size);
    if (module.portable.size) memcpy(body + module.binary.size, module.portable.data, module.portable.size);
    *header = (CacheHeader){
        .binary_size = module.binary.size, .portable_size = module.portable.size, .checksum = XXH3_64bits(body, size)};
    memcpy(header->magic, cache_magic, sizeof cache_magic);
    if (make_directories(folder, NULL) == SPRAT_OK) (void)file_write(path, header, sizeof *header + size, NULL);
}

typedef struct {
    Program *program;
    atomic_int next, done;
} Queue;

typedef struct {
    Queue *queue;
    Job *job;
    bool reports; /* only the caller's thread calls back */
    bool started;
    pthread_t thread;
    sprat_error error;
} Worker;

void keep_source(UNUSED Job *job, UNUSED const Program *p, Unit *unit) {
    unit->module.portable = (Bytes){unit->source, strlen(unit->source) + 1};
}

static void build_unit(Job *job, const Program *p, Unit *unit) {
    if (p->options->keeps_source) {
        keep_source(job, p, unit);
        return;
    }
    const char *path = p->options->cache_dir && p->compiler ? cache_path(job, p, unit) : NULL;
    if (path && cache_read(job, path, &unit->module)) return;
    p->backend->compile(job, p, unit);
    if (path) cache_write(job, p->options->cache_dir, path, unit->module);
}

static void report(const Program *p, int done) {
    if (p->options->progress)
        p->options->progress(p->options->progress_context, "compiling kernels", done, p->units.count);
}

static void drain_queue(void *context) {
    Worker *worker = context;
    Program *p = worker->queue->program;
    for (int i; (i = atomic_fetch_add(&worker->queue->next, 1)) < p->units.count;) {
        if (worker->reports) report(p, atomic_load(&worker->queue->done));
        build_unit(worker->job, p, &p->units.items[i]);
        atomic_fetch_add(&worker->queue->done, 1);
    }
}

static void *work(void *context) {
    Worker *worker = context;
    if (job_try(worker->job, drain_queue, worker, &worker->error))
        atomic_store(&worker->queue->next, worker->queue->program->units.count);
    return NULL;
}

static void destroy_later(void *job) { job_destroy(job); }

void program_build(Program *p) {
    Queue queue = {.program = p};
    int count = (int)clamp64(p->options->compile_threads, 1, max64(p->units.count, 1));
    Worker *workers = NEW(p->job, Worker, count);
    for (int i = 0; i < count; i++) {
        workers[i] = (Worker){.queue = &queue, .job = job_create(), .reports = i == 0};
        if (!workers[i].job) job_fail(p->job, SPRAT_NO_MEMORY, "out of memory");
        job_defer(p->job, destroy_later, workers[i].job);
    }
    for (int i = 1; i < count; i++) workers[i].started = !pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    work(&workers[0]);
    for (int i = 1; i < count; i++)
        if (workers[i].started) pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < count; i++)
        if (workers[i].error.status) job_raise(p->job, &workers[i].error);
    report(p, p->units.count);
}
