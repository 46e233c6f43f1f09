/* The readers of tensor files and outlines. Whatever they accept must survive the program's writers. */
#include "arrays/compare.h"
#include "arrays/read.h"
#include "arrays/write.h"

#include <stdlib.h>

static void check_round_trip(Pool *pool, const Array *array, void (*write)(FILE *, const Array *)) {
    char *file;
    size_t size;
    FILE *stream = open_memstream(&file, &size);
    write(stream, array);
    fclose(stream);
    pool_own(pool, free, file);
    Arrays again = {0};
    sprat_error err;
    double error;
    if (!arrays_parse(pool, (Span){(const uint8_t *)file, size}, 0, &again, &err)) {
        if (err.status != SPRAT_LIMIT) abort(); /* an empty array's other sizes may be vast */
        return;
    }
    const sprat_tensor *copy = &again.items[0].tensor;
    bool was_widened = write == npy_write && copy->dtype != array->tensor.dtype;
    if (!was_widened && (!tensor_compare(pool, copy, &array->tensor, &(Criterion){0}, &error, &err) || error != 0))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Pool pool = {0};
    Arrays arrays = {0};
    sprat_error err;
    arrays_parse(&pool, (Span){data, size}, 0, &arrays, &err);
    arrays_parse(&pool, (Span){data, size}, SPRAT_SEQUENCE | SPRAT_OPTIONAL, &arrays, &err);
    for (int i = 0; i < arrays.count; i++) {
        if (arrays.items[i].unusable) continue;
        check_round_trip(&pool, &arrays.items[i], npy_write);
        check_round_trip(&pool, &arrays.items[i], pb_write);
    }
    pool_clear(&pool);
    sprat_outline *outline;
    sprat_outline_read_memory(data, size, &outline, NULL);
    sprat_outline_free(outline);
    return 0;
}
