/* What the library allocates, and what happens when it cannot. The linker sends the library's calls here. */
#include "compile/build.h"
#include "device/cpu/host.h"
#include "onnx/import.h"
#include "support/onnx_sample.h"
#include "support/steered.h"
#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static sprat_error err;
static atomic_long allocations, fail_at, live;

/* `live` counts heap blocks and mapped pages. */
static bool may_allocate(long units) {
    if (++allocations == fail_at) return errno = ENOMEM, false;
    live += units;
    return true;
}

static long pages(size_t size) { return (long)ceil_div((int64_t)size, getpagesize()); }

void *__real_malloc(size_t size), *__real_calloc(size_t count, size_t size), __real_free(void *memory);
int __real_posix_memalign(void **memory, size_t alignment, size_t size), __real_munmap(void *address, size_t size);
void *__real_mmap(void *address, size_t size, int protection, int flags, int descriptor, off_t offset);
int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *context);

void *__wrap_malloc(size_t size) { return may_allocate(1) ? __real_malloc(size) : NULL; }
void *__wrap_calloc(size_t count, size_t size) { return may_allocate(1) ? __real_calloc(count, size) : NULL; }

void __wrap_free(void *memory) {
    live -= memory != NULL;
    __real_free(memory);
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
    return may_allocate(1) ? __real_posix_memalign(memory, alignment, size) : ENOMEM;
}

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int descriptor, off_t offset) {
    return may_allocate(pages(size)) ? __real_mmap(address, size, protection, flags, descriptor, offset) : MAP_FAILED;
}

int __wrap_munmap(void *address, size_t size) {
    live -= pages(size);
    return __real_munmap(address, size);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *context) {
    return may_allocate(0) ? __real_pthread_create(thread, attributes, body, context) : EAGAIN;
}

/* A job packs small allocations together, so that few of them could fail. */
static bool unpacks_jobs;
void *__real_job_alloc(Job *job, size_t count, size_t size);
void *__wrap_job_alloc(Job *job, size_t count, size_t size) {
    return unpacks_jobs ? job_borrow(job, count * size) : __real_job_alloc(job, count, size);
}

enum { LARGE = 1 << 20 }; /* enough for worker threads and for mapped buffers */

static const char *save_sample(Graph *g, int size) {
    char *path = job_format(g->job, "/tmp/sprat-test-XXXXXX");
    close(mkstemp(path));
    Variants variants = {0};
    PUSH(g->job, variants, sample_function(g, size));
    variants_save(variants, OPTIONS_OF(g->job, "device=cpu"), path);
    return path;
}

static sprat_status load_and_run(const char *path, int steps, long *allocated_by_steps) {
    sprat_options *options = sprat_options_create();
    sprat_model *model = NULL;
    sprat_session *session = NULL;
    sprat_status status = options ? sprat_options_set(options, "threads", "2", &err) : out_of_memory(&err);
    if (!status) status = sprat_model_load(path, options, &model, &err);
    if (!status) status = sprat_session_create(model, NULL, &session, &err);
    long before = allocations;
    for (int i = 0; !status && i < steps; i++) status = sprat_session_run(session, &err);
    if (allocated_by_steps) *allocated_by_steps = allocations - before;
    if (!status) status = sprat_session_profile(session, 1, &err);
    sprat_session_free(session);
    sprat_model_free(model);
    sprat_options_free(options);
    return status;
}

GRAPH_TEST(a_step_allocates_nothing) {
    const char *small = save_sample(g, 4), *large = save_sample(g, LARGE);
    long allocated = -1;
    OK(load_and_run(small, 1000000, &allocated));
    assert_int_equal(allocated, 0);
    OK(load_and_run(large, 10, &allocated));
    assert_int_equal(allocated, 0);
    remove(small);
    remove(large);

    sprat_session *session = start_session(encoded(g, SAMPLE_ARTIFACT(g, host_target())), NULL);
    long before = allocations;
    OK(sample_exercise(session, &err)); /* nor does giving inputs, binding or resetting */
    assert_int_equal(allocations, before);
    sprat_session_free(session);
}

static long resident_pages(const void *data, size_t size) {
    unsigned char *flags = __real_calloc((size_t)pages(size), 1);
    assert_int_equal(mincore((void *)data, size, flags), 0);
    long count = 0;
    for (long i = 0; i < pages(size); i++) count += flags[i] & 1;
    __real_free(flags);
    return count;
}

GRAPH_TEST(changing_sizes_allocates_nothing_and_touches_only_what_is_live) {
    for (int in_place = 0; in_place < 2; in_place++) {
        sprat_session *session =
            start_session(encoded(g, steered_artifact(g->job, host_target(), in_place, false)), NULL);
        long before = allocations;
        for (int i = 0; i < 100000; i++) {
            if (i % STEERED_PAST == 0) OK(sprat_session_reset(session, &err));
            OK(steered_step(session, 14 + i % 97, 60, i % STEERED_PAST, i % STEERED_PAST, &err));
        }
        assert_int_equal(allocations, before);
        sprat_tensor y;
        OK(sprat_session_output(session, 0, &y, &err));
        assert_int_equal(resident_pages(y.data, STEERED_SIZE * sizeof(float)), 1);
        sprat_session_free(session);
    }
}

static int count_entries(const char *folder) {
    DIR *entries = opendir(folder);
    int count = 0;
    while (entries && readdir(entries)) count++;
    if (entries) closedir(entries);
    return count;
}

static int count_loaded_kernels(void) {
    FILE *maps = fopen("/proc/self/maps", "re");
    int count = 0;
    for (char line[512]; maps && fgets(line, sizeof line, maps);) count += strstr(line, "sprat-kernels") != NULL;
    if (maps) fclose(maps);
    return count;
}

GRAPH_TEST(loading_and_unloading_leave_nothing_behind) {
    const char *small = save_sample(g, 4), *large = save_sample(g, LARGE);
    OK(load_and_run(large, 1, NULL)); /* a sanitizer starts a thread of its own with our first */
    usleep(20000);                    /* a joined thread is listed a moment longer */
    long before = live;
    int descriptors = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    for (int i = 0; i < 1000; i++) OK(load_and_run(i % 100 ? small : large, 1, NULL));
    assert_int_equal(live, before);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    assert_in_range(count_entries("/proc/self/task"), 1, threads);
    assert_int_equal(count_loaded_kernels(), 0);
    remove(small);
    remove(large);
}

/* Returns how many allocations the work cannot do without. */
static long fail_each_allocation(sprat_status (*work)(const void *), const void *context) {
    long before = live, failures = 0;
    for (long n = 1;; n++) {
        long start = allocations;
        fail_at = start + n;
        sprat_status status = work(context);
        fail_at = 0;
        assert_int_equal(live, before);
        if (allocations - start < n) return assert_int_equal(status, SPRAT_OK), failures;
        failures += status != SPRAT_OK;
        if (status && status != SPRAT_NO_MEMORY) fail_msg("allocation %ld gave status %d: %s", n, status, err.message);
    }
}

static sprat_status load_and_step(const void *path) { return load_and_run(path, 1, NULL); }

GRAPH_TEST(any_allocation_of_the_runtime_may_fail) {
    const char *path = save_sample(g, LARGE);
    assert_in_range(fail_each_allocation(load_and_step, path), 20, 1000);
    remove(path);
}

static const char *cache_folder;

static void compile_sample(void *job) {
    Variants variants = {0};
    PUSH(job, variants, sample_function(graph_create(job), 4));
    sprat_options *options = options_copy(job, NULL, 0);
    options_append(options, &(Option){.key = OPTION_DEVICE, .text = "cpu"});
    options_append(options, &(Option){.key = OPTION_CACHE, .text = cache_folder});
    sprat_model *model;
    if (variants_load(variants, options, &model, &err)) job_raise(job, &err);
    sprat_model_free(model);
}

static sprat_status in_a_job(void (*body)(void *job)) {
    Job *job = job_create();
    sprat_status status = job ? job_try(job, body, job, &err) : out_of_memory(&err);
    job_destroy(job);
    return status;
}

static sprat_status compile_in_a_job(UNUSED const void *context) { return in_a_job(compile_sample); }

static int remove_entry(const char *path, UNUSED const struct stat *info, UNUSED int kind, UNUSED struct FTW *walk) {
    return remove(path);
}

static void any_allocation_of_the_compiler_may_fail(UNUSED void **state) {
    char folder[] = "/tmp/sprat-test-XXXXXX";
    assert_non_null(cache_folder = mkdtemp(folder));
    OK(compile_in_a_job(NULL)); /* fills the cache, so that the C compiler runs only once */
    assert_in_range(fail_each_allocation(compile_in_a_job, NULL), 10, 100000);
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static const char *onnx_path;

static void import_sample(void *job) { onnx_import(job, onnx_open(job, onnx_path, FILE_COPIED), NULL); }
static sprat_status import_in_a_job(UNUSED const void *context) { return in_a_job(import_sample); }

static sprat_status open_onnx(const void *options) {
    sprat_model *model = NULL;
    sprat_status status = sprat_model_open(onnx_path, options, &model, &err);
    sprat_model_free(model);
    return status;
}

/* The importer tries some things and falls back on others, which must not hide that memory ran out. */
GRAPH_TEST(any_allocation_of_the_importer_may_fail) {
    char folder[] = "/tmp/sprat-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    onnx_path = save_onnx_sample(g->job, folder);
    unpacks_jobs = true;
    assert_in_range(fail_each_allocation(import_in_a_job, NULL), 500, 100000);
    unpacks_jobs = false;
    assert_in_range(fail_each_allocation(open_onnx, OPTIONS_OF(g->job, "device=ref")), 8, 100000);
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_allocates_nothing),
        cmocka_unit_test(changing_sizes_allocates_nothing_and_touches_only_what_is_live),
        cmocka_unit_test(loading_and_unloading_leave_nothing_behind),
        cmocka_unit_test(any_allocation_of_the_runtime_may_fail),
        cmocka_unit_test(any_allocation_of_the_compiler_may_fail),
        cmocka_unit_test(any_allocation_of_the_importer_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
