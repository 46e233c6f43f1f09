/* The readers of tensor files and outlines. Whatever they accept must survive the program's writers. */
#include "arrays/compare.h"
#include "arrays/write.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Pool pool;
    Array original;
    bool may_widen;
} Trip;

static sprat_tensor aligned_copy(Pool *pool, const sprat_tensor *tensor) {
    sprat_tensor copy = *tensor;
    tensor_allocate(pool, &copy);
    memcpy(copy.data, tensor->data, sprat_tensor_bytes(tensor));
    return copy;
}

static void compare(void *context, const char *name, const sprat_tensor *tensor, const char *unusable) {
    (void)name;
    Trip *trip = context;
    if (unusable) abort();
    sprat_tensor copy = aligned_copy(&trip->pool, tensor);
    sprat_error err;
    double error;
    if (trip->may_widen && copy.dtype != trip->original.tensor.dtype) return;
    if (!tensor_compare(&trip->pool, &copy, &trip->original.tensor, &(Criterion){0}, &error, &err) || error != 0)
        abort();
}

static void write_and_read(void *context, const char *name, const sprat_tensor *tensor, const char *unusable) {
    (void)context;
    for (int as_npy = 0; !unusable && as_npy < 2; as_npy++) {
        Trip trip = {.may_widen = as_npy};
        trip.original = (Array){name, aligned_copy(&trip.pool, tensor)};
        char *file;
        size_t size;
        FILE *stream = open_memstream(&file, &size);
        (as_npy ? npy_write : pb_write)(stream, &trip.original);
        fclose(stream);
        sprat_status status = sprat_read_tensors(file, size, 0, compare, &trip, NULL);
        if (status != SPRAT_OK && status != SPRAT_LIMIT) abort(); /* an empty array's other sizes may be vast */
        free(file);
        pool_clear(&trip.pool);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    sprat_read_tensors(data, size, 0, write_and_read, NULL, NULL);
    sprat_read_tensors(data, size, SPRAT_SEQUENCE | SPRAT_OPTIONAL, write_and_read, NULL, NULL);
    sprat_outline *outline;
    sprat_outline_read_memory(data, size, &outline, NULL);
    sprat_outline_free(outline);
    return 0;
}
