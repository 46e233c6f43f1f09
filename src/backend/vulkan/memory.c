/* Loads and stores. A buffer is read and written as pieces of plain bits, of 1 to 16 bytes. Where the device's smallest
 * piece is wider than an element, that element is cut out of a word, and set with atomics. */
#include "backend/vulkan/vulkan.h"

#include <inttypes.h>
#include <stdlib.h>

enum { WORD = 4, WIDEST_PIECE = 16 };

const char *glsl_piece_type(unsigned bytes) {
    static const char *const types[] = {"uint8_t", "uint16_t", "uint", "uvec2", "uvec4"};
    return types[__builtin_ctz(bytes)];
}

static bool can_reach(const Part *part, int bytes) {
    return 8 * bytes >= vulkan_of(part->program)->target.limits[VULKAN_STORES];
}

/* The part of a base that goes into the index. A binding must start on a multiple of VULKAN_ALIGNMENT, and one that the
 * part has already saves loading another's address. */
static int64_t unbound_elements(const Part *part, Buffer buffer) {
    ParameterList bound = part->emitter.parameters;
    for (int i = 0; buffer.tensor != part->kernel->target.tensor && i < bound.count; i++)
        if (bound.items[i].buffer.tensor == buffer.tensor && bound.items[i].buffer.base <= buffer.base)
            return buffer.base - bound.items[i].buffer.base;
    return buffer.base % (VULKAN_ALIGNMENT / dtype_size(buffer.tensor->dtype));
}

static const char *render_piece(Part *part, Buffer buffer, bool written, int bytes, const char *number) {
    Emitter *e = &part->emitter;
    const char *name = emit_buffer(e, (Buffer){buffer.tensor, buffer.base - unbound_elements(part, buffer)}, written);
    e->parameters.items[strtol(name + 1, NULL, 10)].accesses |= (unsigned)bytes;
    return FORMAT("%s_%d[%s]", name, bytes, number);
}

/* The piece of `count` elements that starts at `start`. */
static const char *render_run(Part *part, Buffer buffer, bool written, const Expr *start, int count) {
    Exprs *x = part->kernel->exprs;
    const Expr *number = index_div(x, index_offset(x, start, unbound_elements(part, buffer)), count);
    return render_piece(part, buffer, written, count * dtype_size(buffer.tensor->dtype),
                        emit_value(&part->emitter, number));
}

/* ---- Between bits and values ---- */

/* Element `index` of a piece of `bytes`. */
static const char *render_decoded(Part *part, DType stored, const char *piece, int bytes, int index) {
    int size = dtype_size(stored), word = index * size / WORD, bit = 8 * (index * size % WORD);
    if (size == 8) {
        const char *words = bytes == size ? piece : FORMAT("%s.%s", piece, index ? "zw" : "xy");
        return stored == DT_F64 ? FORMAT("f64_from_bits(%s)", words) : words;
    }
    const char *bits = bytes > WORD ? FORMAT("%s.%c", piece, "xyzw"[word]) : piece;
    if (stored == DT_F32) return FORMAT("f32_from_bits(%s)", bits);
    if (stored == DT_F16) return FORMAT("unpackHalf2x16(%s).%c", bits, bit ? 'y' : 'x');
    if (dtype_is_signed(stored)) bits = FORMAT("i32(%s)", bits);
    if (size < WORD) bits = FORMAT("bitfieldExtract(%s, %d, %d)", bits, bit, 8 * size);
    return render_loaded(part->program->job, stored, bits);
}

/* As one word or two, with nothing above the element's own bits. */
static const char *render_encoded(Part *part, DType stored, const char *value) {
    int size = dtype_size(stored);
    if (dtype_is_half(stored)) return FORMAT(stored == DT_F16 ? "two_halves(%s, 0.0)" : "f32_to_bf16(%s)", value);
    if (dtype_is_float(stored)) return FORMAT("%s_bits(%s)", value_type(stored), value);
    if (size == 8) return value;
    return FORMAT(dtype_is_signed(stored) && size < WORD ? "bitfieldExtract(u32(%s), 0, %d)" : "u32(%s)", value,
                  8 * size);
}

static const char *render_encoded_run(Part *part, DType stored, const char *values, int first, int count) {
    int size = dtype_size(stored), together = (int)clamp64(WORD / size, 1, count);
    Text text = {.job = part->program->job};
    text_printf(&text, "%s(", glsl_piece_type((unsigned)(count * size)));
    for (int i = 0; i < count; i++) {
        const char *value = FORMAT("%s[%d]", values, first + i);
        if (i) text_append(&text, i % together ? " | " : ", ");
        if (stored == DT_F16 && together == 2)
            text_printf(&text, "two_halves(%s, %s[%d])", value, values, first + ++i);
        else
            text_printf(&text, i % together ? "%s << %d" : "%s", render_encoded(part, stored, value),
                        8 * size * (i % together));
    }
    text_append(&text, ")");
    return text_string(&text);
}

/* ---- Single elements ---- */

static const char *render_position(Part *part, Buffer buffer, const char *index) {
    return unbound_elements(part, buffer) ? FORMAT("%s + %" PRId64, index, unbound_elements(part, buffer)) : index;
}

/* A narrow element is in the low bits. */
static const char *render_bits(Part *part, Buffer buffer, const char *index) {
    int size = dtype_size(buffer.tensor->dtype);
    const char *at = render_position(part, buffer, index);
    if (size >= WORD) return render_piece(part, buffer, false, size, at);
    if (can_reach(part, size)) return FORMAT("u32(%s)", render_piece(part, buffer, false, size, at));
    return FORMAT("(%s >> BIT_IN_WORD(%s, %d))",
                  render_piece(part, buffer, false, WORD, FORMAT("WORD_OF(%s, %d)", at, size)), at, size);
}

const char *glsl_element(Emitter *e, Buffer buffer, const char *index) {
    DType stored = buffer.tensor->dtype;
    return render_decoded(e->dialect, stored, render_bits(e->dialect, buffer, index), dtype_size(stored), 0);
}

void glsl_set_element(Emitter *e, Buffer buffer, const char *index, const char *value) {
    Part *part = e->dialect;
    int size = dtype_size(buffer.tensor->dtype);
    const char *at = render_position(part, buffer, index), *bits = render_encoded(part, buffer.tensor->dtype, value);
    if (can_reach(part, size))
        emit_line(e, "%s = %s(%s);", render_piece(part, buffer, true, size, at), glsl_piece_type((unsigned)size), bits);
    else
        emit_line(e, "SET_IN_WORD(%s, BIT_IN_WORD(%s, %d), %d, %s);",
                  render_piece(part, buffer, true, WORD, FORMAT("WORD_OF(%s, %d)", at, size)), at, size, size, bits);
}

/* Only the load is under the guard, so that it needs no branch, and nothing waits for it there. */
static const char *emit_guarded(Part *part, const Expr *load, int bytes, const char *bits) {
    Emitter *e = &part->emitter;
    const char *type = glsl_piece_type((unsigned)max64(bytes, WORD));
    if (!expr_is_guarded(load)) return emit_temporary(e, type, "%s", bits);
    return emit_temporary(e, type, "%s ? %s : %s(0)", emit_value(e, load->sources[1]), bits, type);
}

static const char *load_element(Emitter *e, const Expr *load) {
    Part *part = e->dialect;
    DType stored = load->buffer.tensor->dtype;
    if (image_width(part->gpu->images, load->buffer.tensor)) return render_image_element(part, load);
    const char *bits = render_bits(part, load->buffer, emit_value(e, load->sources[0]));
    return render_decoded(part, stored, emit_guarded(part, load, dtype_size(stored), bits), dtype_size(stored), 0);
}

/* ---- Runs ---- */

/* Elements in each piece of a run. */
static int piece_count(const Part *part, const Tensor *tensor, int count) {
    if (image_width(part->gpu->images, tensor)) return count % TEXEL ? 1 : TEXEL;
    int together = (int)min64(count, WIDEST_PIECE / dtype_size(tensor->dtype));
    return can_reach(part, together * dtype_size(tensor->dtype)) ? together : 1;
}

static const char *load_piece(Part *part, const Expr *load, const Expr *start, int count) {
    int bytes = count * dtype_size(load->buffer.tensor->dtype);
    const char *bits = render_run(part, load->buffer, false, start, count);
    return emit_guarded(part, load, bytes, bytes < WORD ? FORMAT("u32(%s)", bits) : bits);
}

static const char *load_run(Part *part, const Expr *load, const Expr *start, int count) {
    Emitter *e = &part->emitter;
    const Tensor *tensor = load->buffer.tensor;
    if (count % TEXEL == 0) propose_weight_image(part, tensor);
    bool in_image = image_width(part->gpu->images, tensor);
    int step = piece_count(part, tensor, count);
    const char *lanes = "";
    for (int i = 0; i < count; i += step) {
        const Expr *at = index_offset(e->exprs, start, i);
        const char *piece = step == 1  ? emit_value(e, expr_load(e->exprs, load->buffer, at, load->sources[1]))
                            : in_image ? emit_texel(part, load, at)
                                       : load_piece(part, load, at, step);
        for (int j = 0; j < step; j++) {
            const char *lane = step == 1 ? piece
                               : in_image
                                   ? FORMAT("%s.%c", piece, "xyzw"[j])
                                   : render_decoded(part, tensor->dtype, piece, step * dtype_size(tensor->dtype), j);
            lanes = FORMAT(load->dtype == DT_BOOL ? "%s%su8(%s)" : "%s%s%s", lanes, i + j ? ", " : "", lane);
        }
    }
    return FORMAT("PACK(%s, %d)(%s)", memory_type(load->dtype), count, lanes);
}

static const char *load_halves(Part *part, const Expr *load, const Expr *start) {
    return load_piece(part, load, start, WIDEST_PIECE / 2);
}

static void store_run(Part *part, const Expr *start, int count, const char *values) {
    Emitter *e = &part->emitter;
    Buffer target = part->kernel->target;
    int step = piece_count(part, target.tensor, count);
    for (int i = 0; i < count; i += step) {
        const Expr *at = index_offset(e->exprs, start, i);
        if (step == 1)
            glsl_set_element(e, target, emit_value(e, at), FORMAT("%s[%d]", values, i));
        else if (image_width(part->gpu->images, target.tensor))
            emit_texel_store(part, at, FORMAT("TEXEL_OF(%s, %d)", values, i));
        else
            emit_line(e, "%s = %s;", render_run(part, target, true, at, step),
                      render_encoded_run(part, target.tensor->dtype, values, i, step));
    }
}

const char *glsl_read_texel(Part *part, const char *image, const char *column, const char *row) {
    return FORMAT("READ_TEXEL(%s, %s, %s)", image, column, row);
}

void glsl_write_texel(Part *part, const char *image, const char *column, const char *row, const char *texel) {
    if (part->kernel->target.tensor->dtype == DT_F16) texel = FORMAT("nearest_halves(%s)", texel);
    emit_line(&part->emitter, "imageStore(%s, ivec2(%s, %s), %s);", image, column, row, texel);
}

const Memory glsl_memory = {load_element, load_run, store_run, load_halves};
