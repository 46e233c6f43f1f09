/* Loads and stores. Runs move as vectors, halves through vload_half and vstore_half, and images a texel at a time. */
#include "backend/opencl/opencl.h"

enum { ALIGNED_BYTES = 16 };

static const char *load_element(Emitter *e, const Expr *load) {
    Part *part = e->dialect;
    const Expr *index = load->sources[0];
    if (image_width(part->gpu->images, load->buffer.tensor)) return render_image_element(part, load);
    if (load->buffer.tensor->dtype != DT_F16) return NULL;
    const char *at = emit_value(e, index), *buffer = emit_buffer(e, load->buffer, false);
    const char *element = FORMAT("vload_half(%s, (const global half *)%s)", at, buffer);
    return expr_is_guarded(load) ? FORMAT("%s ? %s : 0", emit_value(e, load->sources[1]), element) : element;
}

/* GPUs move a vector at once only if its type says that it is aligned. CPUs need no alignment. */
static int piece_lanes(const Part *part, DType stored, int count) {
    return opencl_of(part->program)->runs_as_loops ? count : (int)min64(count, ALIGNED_BYTES / dtype_size(stored));
}

static const char *bits_type(DType stored) { return memory_type(dtype_is_half(stored) ? DT_U16 : stored); }

static const char *load_piece(Part *part, Buffer buffer, const Expr *start, int count) {
    Emitter *e = &part->emitter;
    DType stored = buffer.tensor->dtype;
    bool aligned = !opencl_of(part->program)->runs_as_loops;
    const char *offset = emit_value(e, start), *from = FORMAT("%s + %s", emit_buffer(e, buffer, false), offset);
    if (stored == DT_F16)
        return FORMAT("vload%s_half%d(0, (const global half *)(%s))", aligned ? "a" : "", count, from);
    const char *bits = aligned ? FORMAT("*(const global %sx%d *)(%s)", bits_type(stored), count, from)
                               : FORMAT("vload%d(0, %s)", count, from);
    if (stored == DT_BF16) return FORMAT("as_float%d(convert_uint%d(%s) << 16)", count, count, bits);
    return stored == DT_BOOL ? FORMAT("min(%s, (u8x%d)(1))", bits, count) : bits;
}

const char *render_vector_load(Part *part, const Expr *load, const Expr *start, int count) {
    Emitter *e = &part->emitter;
    const Tensor *tensor = load->buffer.tensor;
    if (count % TEXEL == 0) propose_weight_image(part, tensor);
    bool in_image = image_width(part->gpu->images, tensor);
    int step = !in_image ? piece_lanes(part, tensor->dtype, count) : count % TEXEL ? 1 : TEXEL;
    const char *type = FORMAT("%sx%d", memory_type(load->dtype), count), *pieces = "";
    for (int i = 0; i < count; i += step) {
        const Expr *at = index_offset(e->exprs, start, i);
        const char *piece = !in_image       ? load_piece(part, load->buffer, at, step)
                            : step == TEXEL ? emit_texel(part, load, at)
                                            : emit_value(e, expr_load(e->exprs, load->buffer, at, load->sources[1]));
        pieces = FORMAT("%s%s%s", pieces, i ? ", " : "", piece);
    }
    const char *vector = step == count ? pieces : FORMAT("(%s)(%s)", type, pieces);
    if (in_image || !expr_is_guarded(load)) return vector;
    return FORMAT("%s ? %s : (%s)(0)", emit_value(e, load->sources[1]), vector, type);
}

static const char *load_run(Part *part, const Expr *load, const Expr *start, int count) {
    return FORMAT("(PACK(%s, %d)){%s}", memory_type(load->dtype), count, render_vector_load(part, load, start, count));
}

/* Some of an array's values as one vector. Halves are left for the store to narrow. */
static const char *render_piece(Part *part, DType stored, const char *values, int first, int count) {
    Job *job = part->program->job;
    Text text = {.job = job};
    const char *type = stored == DT_F16 ? "f32" : bits_type(stored);
    text_printf(&text, "(%sx%d)(", type, count);
    for (int i = 0; i < count; i++) {
        const char *value = FORMAT("%s[%d]", values, first + i);
        if (stored != DT_F16 && stored != DT_F32) value = FORMAT("(%s)%s", type, render_stored(job, stored, value));
        text_printf(&text, "%s%s", value, i + 1 < count ? ", " : ")");
    }
    return text_string(&text);
}

static void store_run(Part *part, const Expr *start, int count, const char *values) {
    Emitter *e = &part->emitter;
    Buffer target = part->kernel->target;
    DType stored = target.tensor->dtype;
    bool in_image = image_width(part->gpu->images, target.tensor) && count % TEXEL == 0;
    int step = in_image ? TEXEL : (int)min64(count, ALIGNED_BYTES / dtype_size(stored));
    for (int i = 0; i < count; i += step) {
        const Expr *at = index_offset(e->exprs, start, i);
        const char *piece = render_piece(part, stored, values, i, step);
        if (in_image) {
            emit_texel_store(part, at, piece);
            continue;
        }
        const char *offset = emit_value(e, at), *to = FORMAT("%s + %s", emit_buffer(e, target, true), offset);
        if (stored == DT_F16)
            emit_line(e, "vstorea_half%d_rte(%s, 0, (global half *)(%s));", step, piece, to);
        else
            emit_line(e, "*(global %sx%d *)(%s) = %s;", bits_type(stored), step, to, piece);
    }
}

const char *opencl_read_texel(Part *part, const char *image, const char *column, const char *row) {
    return FORMAT("read_imagef(%s, clamped, (int2)(%s, %s))", image, column, row);
}

void opencl_write_texel(Part *part, const char *image, const char *column, const char *row, const char *texel) {
    if (part->kernel->target.tensor->dtype == DT_F16) texel = FORMAT("nearest_halves(%s)", texel);
    emit_line(&part->emitter, "write_imagef(%s, (int2)(%s, %s), %s);", image, column, row, texel);
}

const Memory opencl_memory = {load_element, load_run, store_run};
