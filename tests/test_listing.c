/* Kernels written as text run on each device, and what --dump writes reads back as the same kernels. */
#include "backend/target.h"
#include "base/file.h"
#include "device/cpu/host.h"
#include "kernel/listing.h"
#include "support/harness.h"
#include "support/random_graph.h"
#include "support/run_function.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *current; /* the device, target or text under test */

static void run_text(Graph *g, const char *text, const void *input, void *output) {
    run_function(listing_function(g->job, &(Listing){.text = text}), current, &input, &output);
}

static void load_add_and_store(Graph *g) {
    const int32_t word = 30;
    int32_t result = 0;
    run_text(g,
             "x = input 0 i32 1\n"
             "y = output 0 i32 1\n"
             "kernel\n"
             "  %zero = i32 const 0\n"
             "  %word = i32 load x 0 %zero\n"
             "  %step = i32 const 512\n"
             "  %sum = i32 add %word %step\n"
             "  store y 0 %zero %sum\n",
             &word, &result);
    assert_int_equal(result, 542);
}

/* The first kernel reads from a base that no GPU can take as a pointer. */
static void reduce_rows_and_then_scan(Graph *g) {
    const float x[] = {99, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    float y[3] = {0};
    run_text(g,
             "x = input 0 f32 10\n"
             "w = constant f32 3 is 1 -0.5 100 # for each column\n"
             "sums = scratch f32 3\n"
             "y = output 0 f32 3\n"
             "kernel\n"
             "  %row = i32 var 3\n"
             "  %column = i32 var 3\n"
             "  %at = i32 sum 0 %row 3 %column 1\n"
             "  %x = f32 load x 1 %at\n"
             "  %w = f32 load w 0 %column\n"
             "  %term = f32 mul %x %w\n"
             "  %total = f32 var\n"
             "  outer %row\n"
             "  inner %column\n"
             "  reduce add %total %term\n"
             "  store sums 0 %row %total\n"
             "kernel\n"
             "  %i = i32 var 3\n"
             "  %none = i32 const 0\n"
             "  %sum = f32 load sums 0 %i\n"
             "  line scan add %i %none %sum\n"
             "  store y 0 %i\n",
             x, y);
    assert_memory_equal(y, ((float[]){300, 901.5F, 1804.5F}), sizeof y);
}

static void on_each(const char *const *names, int count, void (*body)(Graph *g)) {
    for (int i = 0; i < count; i++) {
        sprat_error err;
        current = names[i];
        if (with_graph(body, &err) == SPRAT_OK) continue;
        if (i == 0 || err.status != SPRAT_UNAVAILABLE) fail_msg("%s: %s", current, err.message);
        print_message("skipped %s: %s\n", current, err.message);
    }
}

static void written_kernels_run(UNUSED void **state) {
    static const char *const devices[] = {"cpu", "cuda", "opencl"};
    on_each(devices, COUNT(devices), load_add_and_store);
    on_each(devices, COUNT(devices), reduce_rows_and_then_scan);
}

/* ---- Round trips ---- */

static Bytes take_file(Job *job, const char *folder, const char *name) {
    const char *path = job_format(job, "%s/%.*s-%s", folder, (int)strcspn(current, ":"), current, name);
    MappedFile file;
    assert_int_equal(file_map(path, &file, NULL), SPRAT_OK);
    Bytes bytes = {job_copy(job, file.data, file.size), file.size};
    file_unmap(&file);
    unlink(path);
    return bytes;
}

static const Listing *dump(const Function *function) {
    Job *job = function->graph->job;
    char folder[] = "/tmp/sprat-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    const Plan *plan = target_compile(
        function, &(TargetOptions){.name = current, .dump_dir = folder, .compile_threads = 1, .keeps_source = true});
    const char *extension = plan->device == DEVICE_CPU ? "c" : plan->device == DEVICE_CUDA ? "cu" : "cl";
    for (uint32_t i = 0; i < plan->module_count; i++) take_file(job, folder, job_format(job, "%u.%s", i, extension));
    Bytes text = take_file(job, folder, "kernels.ir"), data = take_file(job, folder, "kernels.bin");
    assert_int_equal(rmdir(folder), 0);
    return job_copy(job,
                    &(Listing){job_format(job, "%.*s", (int)text.size, (const char *)text.data), data.data, data.size},
                    sizeof(Listing));
}

static Function random_function(Graph *g, int first_seed, int count) {
    Function function = {.graph = g};
    for (int seed = first_seed; seed < first_seed + count; seed++) random_graph(&function, (uint64_t)seed, 9);
    return function;
}

static void print_what_was_read(Graph *g) {
    Function function = random_function(g, 0, 70);
    const Listing *first = dump(&function), *second = dump(listing_function(g->job, first));
    const char *a = first->text, *b = second->text;
    static const char *const statements[] = {"product",   "weights at",   "reduce add",
                                             "line sort", "line scatter", "via f16"};
    for (int i = 0; i < COUNT(statements); i++) assert_non_null(strstr(a, statements[i]));
    for (size_t length; *a || *b; a += length, b += length) {
        length = strcspn(a, "\n") + (*a != 0);
        if (!length || strncmp(a, b, length) != 0) fail_msg("%s: '%.200s' became '%.200s'", current, a, b);
    }
    assert_int_equal(first->size, second->size);
    assert_memory_equal(first->data, second->data, first->size);
}

static void a_dump_reads_back_as_itself(UNUSED void **state) {
    static const char *const targets[] = {"opencl:gpu", "cpu:x86-64-v3", "cuda:sm_90"};
    on_each(targets, COUNT(targets), print_what_was_read);
}

static void run_what_was_read(Graph *g) {
    Function function = random_function(g, 200, 15), listed = function;
    listed.listing = dump(&function);
    const void **inputs = NEW(g->job, const void *, function.inputs.count);
    for (int i = 0; i < function.inputs.count; i++)
        inputs[i] = random_values(g->job, function.inputs.items[i].node->dtype, function.inputs.items[i].node->count,
                                  (uint64_t)i);
    void **got = NEW(g->job, void *, function.outputs.count), **want = NEW(g->job, void *, function.outputs.count);
    size_t *sizes = NEW(g->job, size_t, function.outputs.count);
    for (int i = 0; i < function.outputs.count; i++) {
        sizes[i] = (size_t)(function.outputs.items[i].node->count * dtype_size(function.outputs.items[i].node->dtype));
        got[i] = memset(job_alloc(g->job, sizes[i], 1), 0x7f, sizes[i]);
        want[i] = job_alloc(g->job, sizes[i], 1);
    }
    run_function(&function, current, inputs, want);
    run_function(&listed, current, inputs, got);
    for (int i = 0; i < function.outputs.count; i++) assert_memory_equal(got[i], want[i], sizes[i]);
}

static void a_dump_gives_the_same_bits(UNUSED void **state) {
    on_each((const char *[]){host_target()}, 1, run_what_was_read);
}

static void compile_text(Graph *g) {
    target_compile(listing_function(g->job, &(Listing){.text = current}),
                   &(TargetOptions){.name = "opencl:gpu", .compile_threads = 1});
}

static void mistakes_name_their_line(UNUSED void **state) {
#define START "y = output 0 f32 4\nkernel\n%i = i32 var 4\n"
    static const char *const cases[][2] = {
        {"x = input 0 f33 1", "line 1: expected a type"},
        {"x = constant u8 2 is 1 256", "line 1: expected a number of its type"},
        {"x = constant u8 2 at 0", "line 1: expected a number in range"},
        {START "%a = f32 add %i %j", "line 4: expected a name that is defined, not '%j'"},
        {START "%a = f32 add %i %i", "line 4: expected the type i32"},
        {START "%a = i32 exp %i", "line 4: expected an operand of a type"},
        {START "%i = i32 var 2", "line 4: expected a new name"},
        {START "store y 0 %i %i", "line 4: expected a value of type f32"},
        {START, "expected a store"},
        {"target cpu:aarch64\n" START "%s = f32 var\nproduct f32 %i %i %i %i %s %s %s image 1 4 4 window 1 1 1 0 0 "
         "window 1 1 1 0 0\nstore y 0 %i %s",
         "line 6: this product was lowered for 'cpu:aarch64'"}};
    for (int i = 0; i < COUNT(cases); i++) {
        sprat_error err;
        current = cases[i][0];
        assert_int_not_equal(with_graph(compile_text, &err), SPRAT_OK);
        if (!strstr(err.message, cases[i][1])) fail_msg("'%s' is not in: %s", cases[i][1], err.message);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(written_kernels_run), cmocka_unit_test(a_dump_reads_back_as_itself),
        cmocka_unit_test(a_dump_gives_the_same_bits), cmocka_unit_test(mistakes_name_their_line)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
