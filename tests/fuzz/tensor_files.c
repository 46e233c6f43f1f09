/* The readers of tensor files and outlines. Whatever they accept must survive the program's writers. */
#include "arrays/compare.h"
#include "arrays/read.h"
#include "arrays/write.h"

#include <stdlib.h>

typedef struct {
    Span file;
    int container;
    const Array *original; /* that the file was written from, or NULL */
    bool may_be_widened;
} Reading;

static void read_back(Job *job, void *context) {
    const Reading *reading = context;
    const sprat_tensor *copy = &arrays_parse(job, "", reading->file, 0).items[0].tensor,
                       *original = &reading->original->tensor;
    if (reading->may_be_widened && copy->dtype != original->dtype) return;
    double error;
    MUST(job, tensor_compare, job, copy, original, &(Criterion){0}, &error);
    if (error != 0) abort();
}

static void check_round_trip(const Array *array, void (*write)(FILE *, const Array *)) {
    char *file;
    size_t size;
    FILE *stream = open_memstream(&file, &size);
    write(stream, array);
    fclose(stream);
    sprat_error err;
    Reading reading = {{(const uint8_t *)file, size}, 0, array, write == npy_write};
    if (attempt(read_back, &reading, &err) && err.status != SPRAT_LIMIT)
        abort(); /* an empty array's other sizes may be vast */
    free(file);
}

static void read_and_write(Job *job, void *context) {
    const Reading *reading = context;
    Arrays arrays = arrays_parse(job, "", reading->file, reading->container);
    for (int i = 0; i < arrays.count; i++) {
        if (arrays.items[i].unusable) continue;
        check_round_trip(&arrays.items[i], npy_write);
        check_round_trip(&arrays.items[i], pb_write);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    sprat_error err;
    attempt(read_and_write, &(Reading){{data, size}, 0}, &err);
    attempt(read_and_write, &(Reading){{data, size}, SPRAT_SEQUENCE | SPRAT_OPTIONAL}, &err);
    sprat_outline *outline;
    sprat_outline_read_memory(data, size, &outline, NULL);
    sprat_outline_free(outline);
    return 0;
}
