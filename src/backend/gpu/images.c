/* The operands of contractions are proposed as images, and one is turned back into a buffer when a kernel cannot write
 * it in whole texels. */
#include "backend/gpu/images.h"

enum {
    STAYS_A_BUFFER = -1,
    PADDED_BASE = -16 /* marks a load whose index counts through a convolution's input with its padding */
};

static int64_t *width_slot(Job *job, Images *images, const Tensor *tensor) {
    while (images->widths.count <= tensor->id) PUSH(job, images->widths, 0);
    return &images->widths.items[tensor->id];
}

int64_t image_width(const Images *images, const Tensor *tensor) {
    return tensor->id < images->widths.count ? max64(images->widths.items[tensor->id], 0) : 0;
}

/* Rows of `row` elements are best, and then any that divide the tensor. */
static void propose(Job *job, Images *images, const Tensor *tensor, int64_t row) {
    int64_t *width = width_slot(job, images, tensor), most = images->longest_side, texels = tensor->count / TEXEL;
    if (*width) return;
    *width = STAYS_A_BUFFER;
    if ((tensor->dtype != DT_F16 && tensor->dtype != DT_F32) || tensor->count % TEXEL || row % TEXEL) return;
    for (int64_t wanted = row / TEXEL; wanted <= most && texels % wanted == 0; wanted *= 2) {
        if (texels / wanted > most) continue;
        *width = wanted;
        images->changed = true;
        return;
    }
}

static void propose_operand(Job *job, Images *images, const Expr *operand, int64_t row) {
    if (operand->op == OP_LOAD && operand->buffer.tensor->kind == TENSOR_SCRATCH)
        propose(job, images, operand->buffer.tensor, row);
}

/* Convolutions go first, since only an image whose rows are their input's can give them padding. */
static void propose_operands(Job *job, Images *images, KernelList kernels) {
    for (int i = 0; i < kernels.count; i++) {
        const Node *anchor = kernels.items[i]->anchor;
        if (anchor && anchor->op == OP_CONV)
            propose_operand(job, images, kernels.items[i]->product->a, shape_span(anchor->sources[0]->shape, 2, 4));
    }
    for (int i = 0; i < kernels.count; i++) {
        const Contraction *c = kernels.items[i]->product;
        if (!c) continue;
        propose_operand(job, images, c->a, c->k.extent);
        propose_operand(job, images, c->b, c->n.extent);
    }
}

/* A contraction arranges its weights as it chooses a tile, so they are known only once it reads them. */
void propose_weight_image(Part *part, const Tensor *tensor) {
    const Contraction *c = part->kernel->product;
    if (c && c->weights && tensor->kind == TENSOR_CONSTANT && tensor->count == c->weights->count)
        propose(part->program->job, part->gpu->images, tensor, c->n.extent % TEXEL ? c->g.extent : c->n.extent);
}

void check_images(Program *p, Images *images, ParameterList parameters) {
    for (int i = 0, count = 0; i < parameters.count; i++) {
        Parameter parameter = parameters.items[i];
        if (!image_width(images, parameter.buffer.tensor)) continue;
        bool usable = is_image(parameter) && count < images->most;
        for (int j = 0; parameter.written && j < parameters.count; j++) /* no image is both read and written */
            usable &= parameters.items[j].written || parameters.items[j].buffer.tensor != parameter.buffer.tensor;
        count += usable;
        if (usable) continue;
        *width_slot(p->job, images, parameter.buffer.tensor) = STAYS_A_BUFFER;
        images->changed = true;
    }
}

void launch_with_images(Program *p, KernelList kernels, const Launcher *launcher, Images *images) {
    const Program before = *p;
    propose_operands(p->job, images, kernels);
    do {
        *p = before;
        images->changed = false;
        launch_in_waves(p, kernels, launcher);
    } while (images->changed);
}

/* Whether a node is all of a tensor, in order. */
static bool fills(const Schedule *schedule, const Node *node, const Tensor *tensor) {
    while (!schedule->homes[node->id] && node->op == OP_VIEW && view_is_reshape(node)) node = node->sources[0];
    const Home *home = schedule->homes[node->id];
    return home && !home->whole && home->tensor == tensor && node->count == tensor->count;
}

const Kernel *pad_with_sampler(Program *p, const Kernel *given, Gpu *gpu) {
    Contraction *c = given->product;
    const Node *anchor = given->anchor;
    if (!anchor || anchor->op != OP_CONV || c->a->op != OP_LOAD || !expr_is_guarded(c->a)) return given;
    if (c->ends[0] || c->ends[1]) return given; /* the image's edge is not the true one */
    const Tensor *tensor = c->a->buffer.tensor;
    const int64_t *dims = anchor->sources[0]->shape.dims, *stride = c->window.stride, *dilation = c->window.dilation;
    int64_t depth = dims[3], row = ((c->width - 1) * stride[1] + (c->taps[1] - 1) * dilation[1] + 1) * depth,
            rows = (c->height - 1) * stride[0] + (c->taps[0] - 1) * dilation[0] + 1;
    if (dims[0] > 1 || depth % TEXEL || image_width(gpu->images, tensor) * TEXEL != dims[2] * depth ||
        row > INT32_MAX / rows || !fills(p->schedule, anchor->sources[0], tensor))
        return given;
    Kernel *k = job_copy(p->job, given, sizeof *k);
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
    gpu->padding = (ImagePadding){row / TEXEL, c->window.pad_before[1] * depth / TEXEL, c->window.pad_before[0]};
    return k;
}

static const Expr *texel_number(Exprs *x, Buffer buffer, const Expr *index) {
    return index_div(x, index_offset(x, index, buffer.base == PADDED_BASE ? 0 : buffer.base), TEXEL);
}

typedef struct {
    const char *column, *row;
} Place;

/* Where `guard` is false, the place is outside the image. */
static Place emit_place(Part *part, Buffer buffer, const Expr *number, const Expr *guard) {
    Emitter *e = &part->emitter;
    Exprs *x = e->exprs;
    ImagePadding frame =
        buffer.base == PADDED_BASE ? part->gpu->padding : (ImagePadding){image_width(part->gpu->images, buffer.tensor)};
    const Expr *row = index_offset(x, index_div(x, number, frame.width), -frame.top);
    const char *column = emit_value(e, index_offset(x, index_mod(x, number, frame.width), -frame.left));
    return (Place){column, emit_value(e, expr_select(x, guard, row, index_const(x, -1)))};
}

const char *emit_texel(Part *part, const Expr *load, const Expr *index) {
    Emitter *e = &part->emitter;
    const Expr *sources[] = {texel_number(e->exprs, load->buffer, index), load->sources[1]};

    /* No element's load has a `via`. This one is only a key, under which a texel's four elements share one read. */
    const Expr *texel = expr_intern(
        e->exprs,
        (Expr){.op = OP_LOAD, .dtype = DT_F32, .via = DT_F32, .count = 2, .sources = sources, .buffer = load->buffer});
    if (emit_is_named(e, texel)) return emit_value(e, texel);
    Place place = emit_place(part, load->buffer, sources[0], sources[1]);
    const char *image = emit_buffer(e, (Buffer){load->buffer.tensor, READ_IMAGE}, false);
    const char *name = emit_temporary(e, "f32x4", "%s", part->gpu->images->read(part, image, place.column, place.row));
    emit_bind(e, texel, name);
    part->image_reads++;
    return name;
}

const char *render_image_element(Part *part, const Expr *load) {
    Exprs *x = part->kernel->exprs;
    const char *texel = emit_texel(part, load, load->sources[0]);
    const Expr *which = index_mod(x, index_offset(x, load->sources[0], load->buffer.base), TEXEL);
    return which->op == OP_CONST ? FORMAT("%s.%c", texel, "xyzw"[which->value.i])
                                 : FORMAT("component(%s, %s)", texel, emit_value(&part->emitter, which));
}

void emit_texel_store(Part *part, const Expr *index, const char *texel) {
    Emitter *e = &part->emitter;
    Buffer target = part->kernel->target;
    Place place = emit_place(part, target, texel_number(e->exprs, target, index), expr_bool(e->exprs, true));
    const char *image = emit_buffer(e, (Buffer){target.tensor, WRITTEN_IMAGE}, true);
    part->gpu->images->write(part, image, place.column, place.row, texel);
}
