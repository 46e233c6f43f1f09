/* Renders the expressions that differ between lanes, with the helpers of embedded/vector.h and embedded/math.h. */
#pragma once

#include "backend/cpu/routine.h"

/* The position of each lane in vector number `block` along an axis of this extent. Vectors that would run past the
 * end move back to overlap the one before, so only an axis shorter than a vector has idle lanes. Sets r->active. */
const Expr *lanes_of_block(CpuRoutine *r, const Expr *block, int64_t extent);

/* Source for a value as a vector, whether it differs between lanes or not. */
const char *emit_vector(CpuRoutine *r, const Expr *value);
void emit_vector_store(CpuRoutine *r, Buffer buffer, const Expr *index, const Expr *value);

const char *emit_address(CpuRoutine *r, Buffer buffer, bool written, const Expr *index);

/* Binds a variable to a vector of the source's. */
void bind_vector(CpuRoutine *r, const Expr *variable, const char *name);

/* About how many instructions it takes to read or write a vector at this index. */
int vector_access_cost(const CpuRoutine *r, const Expr *index, bool written);

/* The same for one operation, and for the part of `value` that depends on any of these variables. */
int operation_cost(const CpuRoutine *r, const Expr *e);
int64_t vector_cost(const CpuRoutine *r, const Expr *value, uint64_t variables);

enum { TABLE_BYTES = 260 }; /* look_up reads a little past its 256 */

/* The type of the lanes that hold values of this type. */
static inline const char *lane_type(DType t) { return value_type(dtype_is_narrow_int(t) ? DT_I32 : t); }

const char *render_vector(Emitter *e, const Expr *value);
const char *render_vector_operation(Job *job, Op op, DType t, const char *a, const char *b);
const char *render_vector_select(Job *job, DType t, const char *mask, const char *a, const char *b);

/* Source for the vector of values that is stored at `pointer`. */
const char *render_vector_at(const CpuRoutine *r, DType stored, const char *pointer);

/* Source for the vector whose lane i is element order[i] of a and b laid end to end. */
const char *render_shuffle(const CpuRoutine *r, const char *a, const char *b, const int64_t *order);
