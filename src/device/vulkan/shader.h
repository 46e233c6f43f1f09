/* What a SPIR-V module asks of a device and of its launches. It is read from the module, so that a user's kernel is
 * checked as ours are, and a launch's barriers follow from what its code may write. */
#pragma once

#include "artifact/plan.h"
#include "base/error.h"

enum { MOST_BINDINGS = 256, MOST_CAPABILITIES = 48, MOST_CONSTANT_BYTES = 128 };

typedef enum { UNBOUND, READ_BUFFER, WRITTEN_BUFFER, SAMPLED_IMAGE, STORED_IMAGE } Binding;

typedef struct {
    Bytes code;
    uint32_t capabilities[MOST_CAPABILITIES];
    int capability_count;
    uint32_t binding_count;          /* one past the highest */
    uint8_t bindings[MOST_BINDINGS]; /* each a Binding; a launch's arguments have them in order */
    uint64_t shared_bytes, constant_bytes;
    uint32_t keeps_specials, rounds_to_nearest; /* the widths of the floats that it asks this for, as flags */
} Shader;

sprat_status shader_read(Bytes code, Shader *shader, sprat_error *err);
bool shader_has(const Shader *shader, uint32_t capability);
uint32_t shader_count(const Shader *shader, Binding kind);

static inline bool binding_writes(Binding binding) { return binding == WRITTEN_BUFFER || binding == STORED_IMAGE; }
static inline bool binding_is_image(Binding binding) { return binding == SAMPLED_IMAGE || binding == STORED_IMAGE; }
