/* Tensors in RGBA images. Element i is component i % 4 of texel i / 4, and texels fill the image row by row, so any
 * kernel can read one. The operands of contractions are proposed as images, and one is turned back into a buffer when
 * a kernel cannot write it in whole texels. */
#include "backend/opencl/opencl.h"

enum {
    STAYS_A_BUFFER = -1,
    PADDED_BASE = -16 /* marks a load whose index counts through a convolution's input with its padding */
};

static int64_t *width_slot(const Program *p, const Tensor *tensor) {
    Opencl *cl = opencl_of(p);
    while (cl->image_widths.count <= tensor->id) PUSH(p->job, cl->image_widths, 0);
    return &cl->image_widths.items[tensor->id];
}

int64_t image_width(const Program *p, const Tensor *tensor) { return max64(*width_slot(p, tensor), 0); }

/* Rows of `row` elements are best, and then any that divide the tensor. */
static void propose(const Program *p, const Tensor *tensor, int64_t row) {
    Opencl *cl = opencl_of(p);
    int64_t *width = width_slot(p, tensor), most = cl->target.limits[LIMIT_IMAGE], texels = tensor->count / TEXEL;
    if (!cl->uses_images || *width) return;
    *width = STAYS_A_BUFFER;
    if ((tensor->dtype != DT_F16 && tensor->dtype != DT_F32) || tensor->count % TEXEL || row % TEXEL) return;
    for (int64_t wanted = row / TEXEL; wanted <= most && texels % wanted == 0; wanted *= 2) {
        if (texels / wanted > most) continue;
        *width = wanted;
        cl->images_changed = true;
        return;
    }
}

static void propose_operand(const Program *p, const Expr *operand, int64_t row) {
    if (operand->op == OP_LOAD && operand->buffer.tensor->kind == TENSOR_SCRATCH)
        propose(p, operand->buffer.tensor, row);
}

/* Convolutions go first, since only an image whose rows are their input's can give them padding. */
void propose_operand_images(Program *p, KernelList kernels) {
    for (int i = 0; i < kernels.count; i++) {
        const Node *anchor = kernels.items[i]->anchor;
        if (anchor && anchor->op == OP_CONV)
            propose_operand(p, kernels.items[i]->product->a, shape_span(anchor->sources[0]->shape, 2, 4));
    }
    for (int i = 0; i < kernels.count; i++) {
        const Contraction *c = kernels.items[i]->product;
        if (!c) continue;
        propose_operand(p, c->a, c->k.extent);
        propose_operand(p, c->b, c->n.extent);
    }
}

/* A contraction arranges its weights as it chooses a tile, so they are known only once it reads them. */
void propose_weight_image(Part *part, const Tensor *tensor) {
    const Contraction *c = part->kernel->product;
    if (c && c->weights && tensor->kind == TENSOR_CONSTANT && tensor->count == c->weights->count)
        propose(part->program, tensor, c->n.extent % TEXEL ? c->g.extent : c->n.extent);
}

void check_images(Program *p, ParameterList parameters) {
    for (int i = 0; i < parameters.count; i++) {
        Buffer buffer = parameters.items[i].buffer;
        if (!parameters.items[i].written || !image_width(p, buffer.tensor)) continue;
        bool usable = buffer.base == WRITTEN_IMAGE;
        for (int j = 0; j < parameters.count; j++) /* OpenCL 1.2 has no image that a kernel both reads and writes */
            usable &= parameters.items[j].written || parameters.items[j].buffer.tensor != buffer.tensor;
        if (usable) continue;
        *width_slot(p, buffer.tensor) = STAYS_A_BUFFER;
        opencl_of(p)->images_changed = true;
    }
}

/* Whether a node is all of a tensor, in order. */
static bool fills(const Schedule *schedule, const Node *node, const Tensor *tensor) {
    while (!schedule->homes[node->id] && node->op == OP_VIEW && view_is_reshape(node)) node = node->sources[0];
    const Home *home = schedule->homes[node->id];
    return home && !home->whole && home->tensor == tensor && node->count == tensor->count;
}

void pad_with_sampler(Program *p, Kernel *k, KernelSetting *setting) {
    Contraction *c = k->product;
    const Node *anchor = k->anchor;
    if (!anchor || anchor->op != OP_CONV || c->a->op != OP_LOAD || !expr_is_guarded(c->a)) return;
    if (c->ends[0] || c->ends[1]) return; /* the image's edge is not the true one */
    const Tensor *tensor = c->a->buffer.tensor;
    const int64_t *dims = anchor->sources[0]->shape.dims, *stride = c->window.stride, *dilation = c->window.dilation;
    int64_t depth = dims[3], row = ((c->width - 1) * stride[1] + (c->taps[1] - 1) * dilation[1] + 1) * depth,
            rows = (c->height - 1) * stride[0] + (c->taps[0] - 1) * dilation[0] + 1;
    if (dims[0] > 1 || depth % TEXEL || image_width(p, tensor) * TEXEL != dims[2] * depth || row > INT32_MAX / rows ||
        !fills(p->schedule, anchor->sources[0], tensor))
        return;
    Exprs *x = k->exprs;
    const Expr *m = c->m.variable, *tap = index_div(x, c->k.variable, c->channels);
    const Expr *terms[] = {index_div(x, m, c->width),
                           index_div(x, tap, c->taps[1]),
                           index_mod(x, m, c->width),
                           index_mod(x, tap, c->taps[1]),
                           c->g.variable,
                           index_mod(x, c->k.variable, c->channels)};
    const int64_t scales[] = {stride[0] * row,     dilation[0] * row, stride[1] * depth,
                              dilation[1] * depth, c->channels,       1};
    k->product = c = job_copy(p->job, c, sizeof *c);
    c->a = expr_load(x, (Buffer){tensor, PADDED_BASE}, index_sum(x, terms, scales, COUNT(terms), 0), NULL);
    setting->padded_width = row / TEXEL;
    setting->left = c->window.pad_before[1] * depth / TEXEL;
    setting->top = c->window.pad_before[0];
}

static const Expr *texel_number(Exprs *x, Buffer buffer, const Expr *index) {
    return index_div(x, index_offset(x, index, buffer.base == PADDED_BASE ? 0 : buffer.base), TEXEL);
}

/* Where `guard` is false, the place is outside the image. */
static const char *render_place(Part *part, Buffer buffer, const Expr *number, const Expr *guard) {
    Emitter *e = &part->emitter;
    Exprs *x = e->exprs;
    KernelSetting plain = {.padded_width = image_width(part->program, buffer.tensor)};
    const KernelSetting *frame = buffer.base == PADDED_BASE ? (const KernelSetting *)part->gpu : &plain;
    const Expr *row = index_offset(x, index_div(x, number, frame->padded_width), -frame->top);
    const char *column = emit_value(e, index_offset(x, index_mod(x, number, frame->padded_width), -frame->left));
    return job_format(x->job, "(int2)(%s, %s)", column, emit_value(e, expr_select(x, guard, row, index_const(x, -1))));
}

const char *emit_texel(Part *part, const Expr *load, const Expr *index) {
    Emitter *e = &part->emitter;
    const Expr *sources[] = {texel_number(e->exprs, load->buffer, index), load->sources[1]};

    /* No element's load has a `via`. This one is only a key, under which a texel's four elements share one read. */
    const Expr *texel = expr_intern(
        e->exprs,
        (Expr){.op = OP_LOAD, .dtype = DT_F32, .via = DT_F32, .count = 2, .sources = sources, .buffer = load->buffer});
    if (emit_is_named(e, texel)) return emit_value(e, texel);
    const char *place = render_place(part, load->buffer, sources[0], sources[1]);
    const char *name = emit_temporary(e, "f32x4", "read_imagef(%s, clamped, %s)",
                                      emit_buffer(e, (Buffer){load->buffer.tensor, READ_IMAGE}, false), place);
    emit_bind(e, texel, name);
    return name;
}

void emit_texel_store(Part *part, const Expr *index, const char *texel) {
    Emitter *e = &part->emitter;
    Buffer target = part->kernel->target;
    const char *place = render_place(part, target, texel_number(e->exprs, target, index), expr_bool(e->exprs, true));
    if (target.tensor->dtype == DT_F16) texel = job_format(e->exprs->job, "nearest_halves(%s)", texel);
    emit_line(e, "write_imagef(%s, %s, %s);", emit_buffer(e, (Buffer){target.tensor, WRITTEN_IMAGE}, true), place,
              texel);
}
