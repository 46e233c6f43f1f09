/* Lavapipe 22.3 gives all of a thread's loops 65,535 trips between them. After that each loop ends on its
 * first, and the driver says nothing. So there every kernel gets a last loop, which counts up to a word that the host
 * has set, and clears that word if it falls short. */
#include "device/vulkan/spirv.h"
#include "device/vulkan/state.h"
#include <stdlib.h>
#include <string.h>

enum { TRIPS = 4, MOST_ADDED_WORDS = 160 };

/* ---- The loop ---- */

/* The ids that are added, from the module's bound on. */
enum { KERNEL, OWN_WORD, OWN_BOOL, BLOCK, TO_BLOCK, TO_WORD, BUFFER, ZERO, ONE, FIRST_LOCAL };
enum { START = FIRST_LOCAL, CALL, PLACE, WANTED, LOOP, DONE, NEXT, GOES_ON, AFTER, IS_SHORT, CLEAR, END, ADDED_IDS };

typedef struct {
    uint32_t *next;
    uint32_t first_id, entry, void_type, entry_type, word_type, bool_type;
} Writer;

static void put(Writer *w, uint32_t opcode, const uint32_t *operands, uint32_t count) {
    *w->next = (count + 1) << SpvWordCountShift | opcode;
    memcpy(w->next + 1, operands, count * sizeof *operands);
    w->next += count + 1;
}
#define PUT(opcode, ...) put(w, opcode, (uint32_t[]){__VA_ARGS__}, COUNT(((uint32_t[]){__VA_ARGS__})))
#define ID(added) (w->first_id + (added))

static void put_decorations(Writer *w, uint32_t binding) {
    PUT(SpvOpDecorate, ID(BLOCK), SpvDecorationBlock);
    PUT(SpvOpMemberDecorate, ID(BLOCK), 0, SpvDecorationOffset, 0);
    PUT(SpvOpDecorate, ID(BUFFER), SpvDecorationDescriptorSet, 0);
    PUT(SpvOpDecorate, ID(BUFFER), SpvDecorationBinding, binding);
}

static void put_declarations(Writer *w) {
    if (!w->word_type) PUT(SpvOpTypeInt, w->word_type = ID(OWN_WORD), 32, 0);
    if (!w->bool_type) PUT(SpvOpTypeBool, w->bool_type = ID(OWN_BOOL));
    PUT(SpvOpTypeStruct, ID(BLOCK), w->word_type);
    PUT(SpvOpTypePointer, ID(TO_BLOCK), SpvStorageClassStorageBuffer, ID(BLOCK));
    PUT(SpvOpTypePointer, ID(TO_WORD), SpvStorageClassStorageBuffer, w->word_type);
    PUT(SpvOpVariable, ID(TO_BLOCK), ID(BUFFER), SpvStorageClassStorageBuffer);
    PUT(SpvOpConstant, w->word_type, ID(ZERO), 0);
    PUT(SpvOpConstant, w->word_type, ID(ONE), 1);
}

/* kernel(); wanted = word; done = 0; do done++; while (done < wanted); if (done != wanted) word = 0; */
static void put_entry(Writer *w) {
    PUT(SpvOpFunction, w->void_type, w->entry, 0, w->entry_type);
    PUT(SpvOpLabel, ID(START));
    PUT(SpvOpFunctionCall, w->void_type, ID(CALL), ID(KERNEL));
    PUT(SpvOpAccessChain, ID(TO_WORD), ID(PLACE), ID(BUFFER), ID(ZERO));
    PUT(SpvOpLoad, w->word_type, ID(WANTED), ID(PLACE));
    PUT(SpvOpBranch, ID(LOOP));
    PUT(SpvOpLabel, ID(LOOP));
    PUT(SpvOpPhi, w->word_type, ID(DONE), ID(ZERO), ID(START), ID(NEXT), ID(LOOP));
    PUT(SpvOpIAdd, w->word_type, ID(NEXT), ID(DONE), ID(ONE));
    PUT(SpvOpULessThan, w->bool_type, ID(GOES_ON), ID(NEXT), ID(WANTED));
    PUT(SpvOpLoopMerge, ID(AFTER), ID(LOOP), SpvLoopControlDontUnrollMask);
    PUT(SpvOpBranchConditional, ID(GOES_ON), ID(LOOP), ID(AFTER));
    PUT(SpvOpLabel, ID(AFTER));
    PUT(SpvOpINotEqual, w->bool_type, ID(IS_SHORT), ID(NEXT), ID(WANTED));
    PUT(SpvOpSelectionMerge, ID(END), 0);
    PUT(SpvOpBranchConditional, ID(IS_SHORT), ID(CLEAR), ID(END));
    PUT(SpvOpLabel, ID(CLEAR));
    PUT(SpvOpStore, ID(PLACE), ID(ZERO));
    PUT(SpvOpBranch, ID(END));
    PUT(SpvOpLabel, ID(END));
    *w->next++ = 1 << SpvWordCountShift | SpvOpReturn;
    *w->next++ = 1 << SpvWordCountShift | SpvOpFunctionEnd;
}

sprat_status shader_watched(const Shader *shader, Bytes *code, sprat_error *err) {
    const uint32_t *words = shader->code.data, *end = words + shader->code.size / 4;
    uint32_t *result = malloc(shader->code.size + MOST_ADDED_WORDS * sizeof *result);
    if (!result) return out_of_memory(err);
    Writer *w = &(Writer){result + HEADER_WORDS, words[BOUND_WORD]};
    memcpy(result, words, HEADER_WORDS * sizeof *words);
    result[BOUND_WORD] += ADDED_IDS;
    bool has_types = false, has_functions = false;
    for (const uint32_t *in = words + HEADER_WORDS; in < end; in += length_of(in)) {
        SpvOp opcode = opcode_of(in);
        uint32_t length = length_of(in);
        if (opcode >= SpvOpTypeVoid && opcode <= SpvOpTypeFunction && !has_types)
            has_types = true, put_decorations(w, shader->binding_count);
        if (opcode == SpvOpFunction && !has_functions) has_functions = true, put_declarations(w);
        uint32_t *out = memcpy(w->next, in, length * sizeof *in);
        w->next += length;
        if (opcode == SpvOpTypeBool && length == 2) w->bool_type = in[1];
        if (opcode == SpvOpTypeInt && length == 4 && in[2] == 32 && !in[3]) w->word_type = in[1];
        if (opcode == SpvOpEntryPoint && length > 3 && !w->entry) {
            w->entry = in[2];
            *out += 1 << SpvWordCountShift;
            *w->next++ = ID(BUFFER);
        }
        if (opcode == SpvOpFunction && length == 5 && in[2] == w->entry)
            w->void_type = in[1], w->entry_type = in[4], out[2] = ID(KERNEL);
    }
    put_entry(w);
    *code = (Bytes){result, (uint64_t)(w->next - result) * sizeof *result};
    return SPRAT_OK;
}

/* ---- The words ---- */

static uint32_t *word_of(const Watch *watch, uint32_t launch) {
    return (uint32_t *)(watch->words->mapped + (size_t)launch * VULKAN_ALIGNMENT);
}

sprat_status watch_start(VulkanQueue *queue, const Plan *plan, Watch *watch, sprat_error *err) {
    *watch = (Watch){plan, .next = queue->watches};
    if (!cuts_loops(&queue->context->hardware)) return SPRAT_OK;
    TRY(allocation_create(queue->context, (uint64_t)plan->launch_count * VULKAN_ALIGNMENT, FOR_THE_HOST, &watch->words,
                          err));
    for (uint32_t i = 0; i < plan->launch_count; i++) *word_of(watch, i) = TRIPS;
    queue->watches = watch;
    return SPRAT_OK;
}

void watch_end(VulkanQueue *queue, Watch *watch) {
    Watch **link = &queue->watches;
    while (*link && *link != watch) link = &(*link)->next;
    if (*link) *link = watch->next;
    allocation_free(queue->context, watch->words);
}

Resource watch_resource(const Watch *watch, uint32_t launch) {
    return watch->words ? resource_in(watch->words, (uint64_t)launch * VULKAN_ALIGNMENT, 1) : (Resource){0};
}

static void blame(const Launch *launch, sprat_error *err) {
    const char *node = launch->origins && *launch->origins ? launch->origins : launch->symbol;
    error_set(err, SPRAT_UNSUPPORTED,
              "node '%.*s' (%s): a thread's loops take over 65,535 trips, where this version of lavapipe ends them",
              (int)strcspn(node, "\n"), node, launch->summary);
}

sprat_status watches_report(VulkanQueue *queue, sprat_error *err) {
    for (const Watch *watch = queue->watches; watch; watch = watch->next)
        for (uint32_t i = 0; i < watch->plan->launch_count; i++) {
            if (*word_of(watch, i) != TRIPS && !queue->unheard.status)
                blame(&watch->plan->launches[i], &queue->unheard);
            *word_of(watch, i) = TRIPS;
        }
    sprat_status status = queue->unheard.status;
    if (status && err) *err = queue->unheard, queue->unheard.status = SPRAT_OK;
    return status;
}
