/* Errors and element types, shared by all of sprat's headers. */
#ifndef SPRAT_TYPES_H
#define SPRAT_TYPES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SPRAT_API __attribute__((visibility("default")))

/* No tensor has more axes than this. */
#define SPRAT_MAX_RANK 12

typedef enum {
    SPRAT_OK = 0,
    SPRAT_INVALID = 1,     /* a bad argument, or a model that breaks its own rules */
    SPRAT_DAMAGED = 2,     /* a file that is cut short, corrupt or of another kind */
    SPRAT_UNSUPPORTED = 3, /* valid, but not something that sprat can do */
    SPRAT_UNAVAILABLE = 4, /* a device, driver or compiler is missing */
    SPRAT_NO_MEMORY = 5,
    SPRAT_IO = 6,
    SPRAT_DEVICE_FAILED = 7, /* a driver or a target's compiler reported a failure */
    SPRAT_LIMIT = 8,         /* past one of the stated limits */
    SPRAT_MISMATCH = 9,      /* an answer differs from the expected one */
    SPRAT_UNPINNED = 10      /* a shape depends on an input whose shape or value was not given */
} sprat_status;

/* The caller owns this, so reporting cannot fail. Every function accepts NULL in its place. */
typedef struct {
    sprat_status status;
    char message[1020];
} sprat_error;

/* Numbered as in ONNX. In memory, an element narrower than a byte fills a byte of its own. */
typedef enum {
    SPRAT_FLOAT32 = 1,
    SPRAT_UINT8 = 2,
    SPRAT_INT8 = 3,
    SPRAT_UINT16 = 4,
    SPRAT_INT16 = 5,
    SPRAT_INT32 = 6,
    SPRAT_INT64 = 7,
    SPRAT_BOOL = 9,
    SPRAT_FLOAT16 = 10,
    SPRAT_FLOAT64 = 11,
    SPRAT_UINT32 = 12,
    SPRAT_UINT64 = 13,
    SPRAT_BFLOAT16 = 16,
    SPRAT_FLOAT8_E4M3FN = 17,
    SPRAT_FLOAT8_E4M3FNUZ = 18,
    SPRAT_FLOAT8_E5M2 = 19,
    SPRAT_FLOAT8_E5M2FNUZ = 20,
    SPRAT_UINT4 = 21,
    SPRAT_INT4 = 22,
    SPRAT_FLOAT4_E2M1 = 23,
    SPRAT_FLOAT8_E8M0 = 24,
    SPRAT_UINT2 = 25,
    SPRAT_INT2 = 26
} sprat_dtype;

/* "float32" and so on; NULL for a number that is no type. */
SPRAT_API const char *sprat_dtype_name(sprat_dtype dtype);

/* Bytes that one element takes in memory; 0 for a number that is no type. */
SPRAT_API size_t sprat_dtype_size(sprat_dtype dtype);

#ifdef __cplusplus
}
#endif

#endif
