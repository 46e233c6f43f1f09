/* Two things cannot be said in the GLSL that older compilers take, so they are written into the SPIR-V: that floats
 * keep infinity and NaN and round to nearest, and the types of cooperative matrices. Names are dropped on the way. */
#include "backend/vulkan/vulkan.h"

#include "device/vulkan/spirv.h"
#include <string.h>

/* The numbers that matrix types need. The first three are their uses: left, right and sum. */
enum { USES = 3, SCOPE = USES, ROWS, COLUMNS, DEPTH, CONSTANT_COUNT };

typedef struct {
    Job *job;
    LIST(uint32_t) words;
    uint32_t entry, word_type; /* ids */
    uint32_t float_types[3];   /* of 16, 32 and 64 bits, or 0 */
    bool has_matrices;
    uint32_t first_constant;
} Amended;

static void put_words(Amended *a, const uint32_t *words, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) PUSH(a->job, a->words, words[i]);
}

static void put_instruction(Amended *a, uint32_t opcode, const uint32_t *operands, uint32_t count) {
    PUSH(a->job, a->words, (count + 1) << SpvWordCountShift | opcode);
    put_words(a, operands, count);
}
#define PUT(a, opcode, ...) put_instruction(a, opcode, (uint32_t[]){__VA_ARGS__}, COUNT(((uint32_t[]){__VA_ARGS__})))

static void survey(Amended *a, const uint32_t *in) {
    if (opcode_of(in) == SpvOpEntryPoint) a->entry = in[2];
    if (opcode_of(in) == SpvOpTypeFloat) a->float_types[in[2] / 32] = in[1];
    if (opcode_of(in) == SpvOpTypeInt && in[2] == 32 && !in[3]) a->word_type = in[1];
    if (opcode_of(in) == SpvOpCapability && in[1] == MATRIX_CAPABILITY) a->has_matrices = true;
}

static void put_modes(Amended *a) {
    for (uint32_t i = 0; i < COUNT(a->float_types); i++)
        if (a->float_types[i]) PUT(a, SpvOpExecutionMode, a->entry, SpvExecutionModeSignedZeroInfNanPreserve, 16U << i);
    if (a->float_types[0]) PUT(a, SpvOpExecutionMode, a->entry, SpvExecutionModeRoundingModeRTE, 16);
}

static void put_constants(Amended *a, const int64_t *limits) {
    const int64_t values[CONSTANT_COUNT] = {
        0, 1, 2, SpvScopeSubgroup, limits[VULKAN_ROWS], limits[VULKAN_COLUMNS], limits[VULKAN_DEPTH]};
    a->first_constant = a->words.items[BOUND_WORD];
    a->words.items[BOUND_WORD] += CONSTANT_COUNT;
    PUT(a, SpvOpTypeInt, a->word_type, 32, 0);
    for (uint32_t i = 0; i < CONSTANT_COUNT; i++)
        PUT(a, SpvOpConstant, a->word_type, a->first_constant + i, (uint32_t)values[i]);
}

/* matrices.glsl has plain matrices of two, three and four columns stand for the three uses. */
static void put_matrix(Amended *a, const uint32_t *in) {
    static const uint32_t sides[USES][2] = {{ROWS, DEPTH}, {DEPTH, COLUMNS}, {ROWS, COLUMNS}};
    uint32_t use = in[3] - 2, first = a->first_constant;
    PUT(a, MATRIX_TYPE_OPCODE, in[1], a->float_types[use == USES - 1], first + SCOPE, first + sides[use][0],
        first + sides[use][1], first + use);
}

static bool is_dropped(const Amended *a, const uint32_t *in) {
    SpvOp opcode = opcode_of(in);
    return opcode == SpvOpName || opcode == SpvOpMemberName || opcode == SpvOpSourceExtension ||
           (opcode == SpvOpTypeInt && in[1] == a->word_type && a->has_matrices);
}

Bytes spirv_amend(Job *job, Bytes module, const VulkanTarget *target) {
    const uint32_t *words = module.data, *end = words + module.size / 4;
    Amended a = {job};
    for (const uint32_t *in = words + HEADER_WORDS; in < end; in += length_of(in)) survey(&a, in);
    put_words(&a, words, HEADER_WORDS);
    PUT(&a, SpvOpCapability, SpvCapabilitySignedZeroInfNanPreserve);
    if (a.float_types[0]) PUT(&a, SpvOpCapability, SpvCapabilityRoundingModeRTE);
    for (const uint32_t *in = words + HEADER_WORDS; in < end; in += length_of(in)) {
        if (opcode_of(in) == SpvOpTypeMatrix)
            put_matrix(&a, in);
        else if (!is_dropped(&a, in))
            put_words(&a, in, length_of(in));
        if (opcode_of(in) == SpvOpEntryPoint) put_modes(&a);
        if (opcode_of(in) == SpvOpTypeVoid && a.has_matrices) put_constants(&a, target->limits);
    }
    return (Bytes){a.words.items, 4 * (uint64_t)a.words.count};
}
