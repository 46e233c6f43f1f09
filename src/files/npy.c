/* A .npy file is a magic string, a version, a length, a Python dict of that length, and the elements. */
#include "files/npy.h"
#include "base/dtype.h"
#include "runtime/tensor.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof magic - 1 };

/* Where the value of a key starts in the dict, or "". */
static const char *find_value(const char *dict, const char *key) {
    const char *found = strstr(dict, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

/* From a code such as "f4". DT_COUNT if there is no such type. */
static DType find_type(const char *code) {
    static const char letters[] = {[KIND_BOOL] = 'b', [KIND_SIGNED] = 'i', [KIND_UNSIGNED] = 'u', [KIND_FLOAT] = 'f'};
    for (DType t = 0; t < DT_COUNT; t++)
        if (t != DT_BF16 && code[0] == letters[dtype_info[t].kind] && code[1] == '0' + dtype_size(t) && !code[2])
            return t;
    return DT_COUNT;
}

static const char *describe_unusable(Job *job, const char *code) {
    if (*code == 'O') return "holds pickled Python objects, not numbers";
    if (*code == '[') return "holds records, not numbers";
    return job_format(job, "has NumPy type '%s', which is no boolean, integer or float of 8 to 64 bits", code);
}

static Shape parse_shape(Job *job, const char *text) {
    Shape shape = {0};
    if (*text != '(') job_fail(job, SPRAT_DAMAGED, "the .npy header has no shape");
    for (text += 1 + strspn(text + 1, " "); isdigit((unsigned char)*text); text += strspn(text, "L, ")) {
        if (shape.rank == MAX_RANK) job_fail(job, SPRAT_LIMIT, "more than %d axes", MAX_RANK);
        char *end;
        shape.dims[shape.rank++] = strtoll(text, &end, 10);
        text = end;
    }
    double bound = 1;
    for (int axis = 0; axis < shape.rank; axis++) bound *= (double)max64(shape.dims[axis], 1);
    if (*text != ')' || bound > 0x1p56) job_fail(job, SPRAT_DAMAGED, "the .npy header has a bad shape");
    return shape;
}

/* Where the element at a row-major index is in a column-major array. */
static int64_t fortran_index(Shape shape, int64_t index) {
    int64_t result = 0;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        result = result * shape.dims[axis] + index % shape.dims[axis];
        index /= shape.dims[axis];
    }
    return result;
}

static const void *in_our_order(Job *job, DType t, Shape shape, const uint8_t *source, bool swaps, bool is_fortran) {
    if (!swaps && !is_fortran && t != DT_BOOL) return source;
    int64_t count = shape_count(shape), size = dtype_size(t);
    uint8_t *elements = NEW(job, uint8_t, count * size);
    for (int64_t i = 0; i < count; i++) {
        const uint8_t *from = source + (is_fortran ? fortran_index(shape, i) : i) * size;
        for (int64_t j = 0; j < size; j++) elements[i * size + j] = from[swaps ? size - 1 - j : j];
        if (t == DT_BOOL) elements[i] = elements[i] != 0;
    }
    return elements;
}

/* Gives the dict, and takes all of the header off the front of `file`. */
static const char *take_header(Job *job, Bytes *file) {
    const uint8_t *bytes = file->data;
    if (memcmp(bytes, magic, file->size < MAGIC_SIZE ? file->size : MAGIC_SIZE) != 0)
        job_fail(job, SPRAT_DAMAGED, "this is no .npy file");
    if (file->size < MAGIC_SIZE + 6) job_fail(job, SPRAT_DAMAGED, "the file is cut off in its header");
    int version = bytes[MAGIC_SIZE];
    if (version < 1 || version > 3) job_fail(job, SPRAT_UNSUPPORTED, ".npy format %d is not 1, 2 or 3", version);
    DType length_type = version == 1 ? DT_U16 : DT_U32;
    size_t start = MAGIC_SIZE + 2 + dtype_size(length_type);
    size_t length = scalar_load(length_type, bytes + MAGIC_SIZE + 2, 0).u;
    if (length > file->size - start) job_fail(job, SPRAT_DAMAGED, "the file is cut off in its header");
    *file = (Bytes){bytes + start + length, file->size - start - length};
    return memcpy(NEW(job, char, length + 1), bytes + start, length);
}

void npy_read(Job *job, Bytes file, TensorVisitor visitor) {
    const char *dict = take_header(job, &file);
    const char *descr = find_value(dict, "descr"), *fortran = find_value(dict, "fortran_order");
    bool is_fortran = strncmp(fortran, "True", 4) == 0;
    if (!*descr || (!is_fortran && strncmp(fortran, "False", 5) != 0))
        job_fail(job, SPRAT_DAMAGED, "the .npy header lacks the type or the order");
    const char *code = descr + strspn(descr, "<>|=");
    code = job_format(job, "%.*s", (int)strcspn(code, "'\""), code);
    DType t = find_type(code);
    if (t == DT_COUNT) {
        visitor.visit(visitor.context, "", NULL, describe_unusable(job, code));
        return;
    }
    Shape shape = parse_shape(job, find_value(dict, "shape"));
    size_t needed = (size_t)(shape_count(shape) * dtype_size(t));
    if (file.size < needed)
        job_fail(job, SPRAT_DAMAGED, "the file is cut off: %s%s needs %zu bytes, and %zu are there", dtype_name(t),
                 shape_text(shape).text, needed, (size_t)file.size);
    const void *elements = in_our_order(job, t, shape, file.data, *descr == '>', is_fortran);
    sprat_tensor tensor = tensor_of(dtype_info[t].public_type, shape, elements);
    visitor.visit(visitor.context, "", &tensor, NULL);
}
