#include "backend/candidates.h"

#include <inttypes.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

void candidates_add(Program *p, Candidates *candidates, const void *tile, size_t size, double cost, const char *name,
                    ...) {
    Text text = {.job = p->job};
    va_list arguments;
    va_start(arguments, name);
    text_vprintf(&text, name, arguments);
    va_end(arguments);
    PUSH(p->job, candidates->list, (Candidate){job_copy(p->job, tile, size), text_string(&text), cost});
}

static uint64_t mix(uint64_t hash, uint64_t number) { return XXH3_64bits_withSeed(&number, sizeof number, hash); }
static uint64_t mix_text(uint64_t hash, const char *text) { return XXH3_64bits_withSeed(text, strlen(text), hash); }

/* Of every operation, index and type, but not of which tensors the kernel reads or of the numbers in them, so a
 * model's repeated layers share one key. */
static uint64_t hash_of(const Kernel *k) {
    ExprList all = kernel_expressions(k);
    uint64_t *hashes = NEW(k->exprs->job, uint64_t, k->exprs->count), total = 0;
    for (int i = 0; i < all.count; i++) {
        const Expr *e = all.items[i];
        uint64_t own = mix_text(mix_text(0, op_info[e->op].name),
                                dtype_name(e->op == OP_LOAD ? e->buffer.tensor->dtype : e->dtype));
        if (e->dtype == DT_I32) own = mix(own, (uint64_t)(e->op == OP_VAR ? e->high : e->value.i));
        hashes[e->id] = own;
        for (int s = 0; s < e->count; s++)
            hashes[e->id] += mix(mix(own, hashes[e->sources[s]->id]), (uint64_t)(e->scales ? e->scales[s] : s));
        total += hashes[e->id];
    }
    return mix_text(total, dtype_name(k->target.tensor->dtype));
}

static const char *key_of(Program *p, const Kernel *k, const char *subject) {
    return job_format(p->job, "%s of %s%s %016" PRIx64, subject ? subject : "tile", kernel_summary(k),
                      k->product && k->product->weights ? " weights" : "", hash_of(k));
}

static const char *released_key_of(Program *p, const Kernel *k) {
    const Contraction *c = k->product;
    if (!c) return kernel_summary(k);
    return job_format(p->job, "%s %s%s width %d stride %d", kernel_summary(k), dtype_name(c->dtype),
                      c->weights ? " weights" : "", (int)c->width, (int)c->window.stride[1]);
}

static int rank_of(const Candidates *candidates, int index) {
    const Candidate *all = candidates->list.items;
    int rank = 0;
    for (int i = 0; i < candidates->list.count; i++)
        rank += all[i].cost < all[index].cost || (all[i].cost == all[index].cost && i < index);
    return rank;
}

static Ranking ranking_of(Program *p, const Candidates *candidates, const char *key) {
    const char **names = NEW(p->job, const char *, candidates->list.count);
    for (int i = 0; i < candidates->list.count; i++) names[rank_of(candidates, i)] = candidates->list.items[i].name;
    return (Ranking){key, names, candidates->list.count};
}

const void *candidates_choose(Program *p, const Kernel *k, const Candidates *candidates) {
    int wanted = 0;
    if (p->options->choose && candidates->list.count > 1) {
        Question question = {ranking_of(p, candidates, key_of(p, k, candidates->subject)), .launch = p->calls.count};
        question.released =
            ranking_of(p, candidates->released ? candidates->released : candidates, released_key_of(p, k));
        wanted = p->options->choose(p->options->choose_context, &question);
    }
    for (int i = 0; i < candidates->list.count; i++)
        if (rank_of(candidates, i) == wanted) return candidates->list.items[i].tile;
    job_fail(p->job, SPRAT_UNSUPPORTED, "no tile fits %s", kernel_summary(k));
}
