/* The program's readers of .npy, .npz and .pb files. Whatever they accept must survive writing and reading again. */
#include "arrays/compare.h"
#include "arrays/formats.h"
#include "arrays/message.h"

#include <stdlib.h>

static void check_round_trip(Pool *pool, const Array *array, void (*write)(FILE *, const Array *)) {
    Message file;
    write(message_begin(&file), array);
    fclose(file.stream);
    pool_own(pool, free, file.data);
    Arrays again = {0};
    sprat_error err;
    double error;
    if (!arrays_parse(pool, (Span){(const uint8_t *)file.data, file.size}, &again, &err)) abort();
    const sprat_tensor *copy = &again.items[0].tensor;
    bool was_widened = write == npy_write && copy->dtype != array->tensor.dtype;
    if (!was_widened && (!tensor_compare(pool, copy, &array->tensor, &(Criterion){0}, &error, &err) || error != 0))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Pool pool = {0};
    Arrays arrays = {0};
    sprat_error err;
    arrays_parse(&pool, (Span){data, size}, &arrays, &err);
    for (int i = 0; i < arrays.count; i++) {
        check_round_trip(&pool, &arrays.items[i], npy_write);
        check_round_trip(&pool, &arrays.items[i], pb_write);
    }
    outline_parse(&pool, (Span){data, size});
    pool_clear(&pool);
    return 0;
}
