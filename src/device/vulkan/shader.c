#include "device/vulkan/shader.h"

#include "device/vulkan/spirv.h"
#include <stdlib.h>

enum { MOST_IDS = 1 << 22 };

/* What is known of one id. SPIR-V gives decorations first, and a type before any use of it. */
typedef struct {
    uint64_t value;                      /* of a constant, or a type's size in bytes */
    uint32_t binding, read_only_members; /* `binding` counts from 1 */
    uint32_t last_offset;                /* of a structure's members */
    Binding kind;                        /* that a variable of this type has */
    bool in_another_set;
} Id;

typedef struct {
    Shader *shader;
    Id *ids;
    uint32_t id_count;
    const uint32_t *words; /* of the present instruction */
    uint32_t length;
} Reader;

/* A word or an id that is not there reads as 0, which no module uses as an id. */
static uint32_t word(const Reader *r, uint32_t i) { return i < r->length ? r->words[i] : 0; }
static Id *id(const Reader *r, uint32_t i) { return &r->ids[word(r, i) < r->id_count ? word(r, i) : 0]; }

static void read_structure(const Reader *r) {
    Id *structure = id(r, 1);
    for (uint32_t i = 2; i < r->length; i++) structure->value += id(r, i)->value;
    if (structure->last_offset) structure->value = structure->last_offset + id(r, r->length - 1)->value;
    structure->kind = structure->read_only_members + 2 >= r->length ? READ_BUFFER : WRITTEN_BUFFER;
}

static sprat_status read_variable(const Reader *r, sprat_error *err) {
    Shader *shader = r->shader;
    const Id *type = id(r, 1), *variable = id(r, 2);
    if (word(r, 3) == SpvStorageClassWorkgroup) shader->shared_bytes += type->value;
    if (word(r, 3) == SpvStorageClassPushConstant) shader->constant_bytes = type->value;
    if (!variable->binding) return SPRAT_OK;
    if (variable->in_another_set || variable->binding > MOST_BINDINGS || type->kind == UNBOUND ||
        word(r, 3) == SpvStorageClassUniform)
        return error_set(err, SPRAT_UNSUPPORTED, "binding %u is not one of the first %d storage buffers of set 0",
                         variable->binding - 1, MOST_BINDINGS);
    uint8_t *binding = &shader->bindings[variable->binding - 1];
    if (*binding != WRITTEN_BUFFER) *binding = (uint8_t)type->kind;
    if (variable->binding > shader->binding_count) shader->binding_count = variable->binding;
    return SPRAT_OK;
}

static sprat_status read_instruction(const Reader *r, sprat_error *err) {
    Shader *shader = r->shader;
    switch (opcode_of(r->words)) {
    case SpvOpCapability:
        if (shader->capability_count == MOST_CAPABILITIES)
            return error_set(err, SPRAT_UNSUPPORTED, "it needs too many capabilities");
        shader->capabilities[shader->capability_count++] = word(r, 1);
        break;
    case SpvOpExecutionMode:
        if (word(r, 2) == SpvExecutionModeSignedZeroInfNanPreserve) shader->keeps_specials |= word(r, 3);
        if (word(r, 2) == SpvExecutionModeRoundingModeRTE) shader->rounds_to_nearest |= word(r, 3);
        break;
    case SpvOpDecorate:
        if (word(r, 2) == SpvDecorationBinding) id(r, 1)->binding = word(r, 3) + 1;
        if (word(r, 2) == SpvDecorationDescriptorSet) id(r, 1)->in_another_set = word(r, 3);
        break;
    case SpvOpMemberDecorate:
        id(r, 1)->read_only_members += word(r, 3) == SpvDecorationNonWritable;
        if (word(r, 3) == SpvDecorationOffset) id(r, 1)->last_offset = word(r, 4);
        break;
    case SpvOpConstant: id(r, 2)->value = word(r, 3); break;
    case SpvOpTypeBool: id(r, 1)->value = 4; break;
    case SpvOpTypeInt:
    case SpvOpTypeFloat: id(r, 1)->value = word(r, 2) / 8; break;
    case SpvOpTypeVector:
    case SpvOpTypeMatrix: id(r, 1)->value = id(r, 2)->value * word(r, 3); break;
    case SpvOpTypeArray: id(r, 1)->value = id(r, 2)->value * id(r, 3)->value; break;
    case SpvOpTypeStruct: read_structure(r); break;
    case SpvOpTypeImage: id(r, 1)->kind = word(r, 7) == 2 ? STORED_IMAGE : UNBOUND; break;
    case SpvOpTypeSampledImage: id(r, 1)->kind = SAMPLED_IMAGE; break;
    case SpvOpTypePointer: *id(r, 1) = *id(r, 3); break;
    case SpvOpVariable: return read_variable(r, err);
    default: break;
    }
    return SPRAT_OK;
}

sprat_status shader_read(Bytes code, Shader *shader, sprat_error *err) {
    const uint32_t *words = code.data;
    uint64_t count = code.size / 4;
    *shader = (Shader){code};
    if (count <= HEADER_WORDS || code.size % 4 || (uintptr_t)words % 4 || words[0] != SpvMagicNumber ||
        words[BOUND_WORD] > MOST_IDS)
        return error_set(err, SPRAT_DAMAGED, "its code is not SPIR-V");
    Reader r = {shader, calloc(words[BOUND_WORD] + 1, sizeof(Id)), words[BOUND_WORD]};
    if (!r.ids) return out_of_memory(err);
    sprat_status status = SPRAT_OK;
    for (uint64_t at = HEADER_WORDS; !status && at < count; at += r.length) {
        r.words = words + at;
        r.length = length_of(r.words);
        status = r.length && r.length <= count - at ? read_instruction(&r, err)
                                                    : error_set(err, SPRAT_DAMAGED, "its SPIR-V is cut short");
    }
    free(r.ids);
    return status;
}

bool shader_has(const Shader *shader, uint32_t capability) {
    for (int i = 0; i < shader->capability_count; i++)
        if (shader->capabilities[i] == capability) return true;
    return false;
}

uint32_t shader_count(const Shader *shader, Binding kind) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < shader->binding_count; i++) count += shader->bindings[i] == kind;
    return count;
}
