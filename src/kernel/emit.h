/* Writes expressions as source, in the C that all targets share. A target's prelude defines the short type names
 * (f32, u8, and f16 and bf16 as their bits) and what backend/common/embedded/scalar.h asks for. */
#pragma once

#include "base/text.h"
#include "kernel/kernel.h"

/* Buffer i is called p<i> in the source. */
typedef struct {
    Buffer buffer;
    bool written;
    int64_t image_width;       /* in texels, if the tensor is an image */
    const struct TileMap *map; /* or NULL for a pointer */
    unsigned accesses;         /* without pointers: the sum of the different numbers of bytes that it is reached in */
} Parameter;
typedef LIST(Parameter) ParameterList;

typedef struct Emitter Emitter;

/* For a language without C's casts, pointers and narrow integers. Each does the work of the emit_ function of its name.
 * `value` may give NULL, for what is written as in C. */
typedef struct {
    const char *(*value)(Emitter *e, const Expr *value);
    const char *(*literal)(Emitter *e, DType t, Scalar value);
    const char *(*operation)(Emitter *e, Op op, DType t, const char *a, const char *b);
    const char *(*element)(Emitter *e, Buffer buffer, const char *index);
    void (*set_element)(Emitter *e, Buffer buffer, const char *index, const char *value);
} Syntax;

struct Emitter {
    Exprs *exprs;
    Text text;
    ParameterList parameters;

    /* A target with vector types renders the expressions that depend on the `varying` variables itself. */
    uint64_t varying;
    const char *(*render_varying)(Emitter *e, const Expr *value);
    const char *(*render_load)(Emitter *e, const Expr *load);     /* may be NULL, or give NULL, for the plain way */
    const char *(*render_quicker)(Emitter *e, const Expr *value); /* likewise, for any operation */
    const Syntax *syntax;                                         /* NULL for C */
    void *dialect;

    int depth, temporaries;
    LIST(const char *) names; /* by expression id */
    LIST(int) named;          /* ids in the order named, with -1 where a block opens */
};

/* `depth` is the indentation of the first line. */
Emitter emitter_create(Exprs *exprs, int depth);

PRINTF_LIKE(2) void emit_line(Emitter *e, const char *format, ...);

/* Writes the line and " {". Names given inside a block end with it. */
PRINTF_LIKE(2) void emit_open(Emitter *e, const char *format, ...);
void emit_close(Emitter *e);
void emit_close_to(Emitter *e, int depth);

/* Opens a loop over [0, extent) and returns its counter; for an extent of 1, opens a plain block. */
const Expr *emit_loop(Emitter *e, const char *name, int64_t extent);

/* Opens a loop over the live positions of each axis, outermost first, with the axis's own variable as its counter. */
void emit_axis_loop(Emitter *e, const char *name, Axis axis);
void emit_axis_loops(Emitter *e, const Axis *axes, int count, const char *prefix);

/* A new index in [0, extent) that the source already has under this name. */
const Expr *emit_named_index(Emitter *e, const char *name, int64_t extent);

/* From here to the end of the block, `value` is written as `name`. */
void emit_bind(Emitter *e, const Expr *value, const char *name);

static inline bool emit_is_named(const Emitter *e, const Expr *value) {
    return value->id < e->names.count && e->names.items[value->id];
}

/* Writes what the value needs, and returns source that stands for it. */
const char *emit_value(Emitter *e, const Expr *value);

/* Declares a constant of a new name, and returns the name. */
PRINTF_LIKE(3) const char *emit_temporary(Emitter *e, const char *type, const char *format, ...);

const char *emit_buffer(Emitter *e, Buffer buffer, bool written);
void emit_store(Emitter *e, Buffer buffer, const Expr *index, const Expr *value);

/* For values and indices that are already source. An element is widened as it is read, and narrowed as it is set. */
const char *emit_element(Emitter *e, Buffer buffer, const char *index);
void emit_set_element(Emitter *e, Buffer buffer, const char *index, const char *value);

/* Source for an elementwise operation on scalars of type `t`, such as a reduction's step. The operands must need no
 * brackets. */
const char *emit_operation(Emitter *e, Op op, DType t, const char *a, const char *b);
const char *emit_literal(Emitter *e, DType t, Scalar value);

/* Those two as C has them. */
const char *render_operation(Job *job, Op op, DType t, const char *a, const char *b);
const char *render_constant(Job *job, DType t, Scalar value);
const char *render_operator(Op op); /* "+", "<=" and so on, or NULL */

/* Of integers. `compared` has the value of `a`. */
const char *render_ordering(Job *job, Op op, const char *a, const char *compared, const char *b);

/* Source that turns an element in memory into a value, and back. */
const char *render_loaded(Job *job, DType stored, const char *element);
const char *render_stored(Job *job, DType stored, const char *value);

static inline const char *value_type(DType t) { return dtype_info[t].short_name; }
static inline const char *memory_type(DType t) { return value_type(t == DT_BOOL ? DT_U8 : t); }
