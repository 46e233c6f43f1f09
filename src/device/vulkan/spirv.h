/* How a SPIR-V module lies in its words. */
#pragma once

#include "device/vulkan/api.h"

enum { HEADER_WORDS = 5, BOUND_WORD = 3 };

static inline SpvOp opcode_of(const uint32_t *instruction) { return (SpvOp)(*instruction & SpvOpCodeMask); }
static inline uint32_t length_of(const uint32_t *instruction) { return *instruction >> SpvWordCountShift; }
