/* Instructions that a warp's lanes run together. The matrix layouts are those of NVIDIA's PTX manual and of AMD's
 * instruction set manuals. */
#include "emulator/emulator.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    unsigned long long given, taken;
    int lane;
} Exchange;

static void shuffle(void *const *operands, int lanes) {
    for (int i = 0; i < lanes; i++) {
        Exchange *own = operands[i];
        if (own->lane < 0 || own->lane >= lanes) emulator_fault("a shuffle reads a lane that the warp lacks");
        own->taken = ((Exchange *)operands[own->lane])->given;
    }
}

unsigned long long emulator_shuffle(unsigned long long value, int lane) {
    Exchange exchange = {.given = value, .lane = lane};
    emulator_in_warp(shuffle, &exchange);
    return exchange.taken;
}

static void ballot(void *const *operands, int lanes) {
    unsigned long long votes = 0;
    for (int i = 0; i < lanes; i++) votes |= ((Exchange *)operands[i])->given << i;
    for (int i = 0; i < lanes; i++) ((Exchange *)operands[i])->taken = votes;
}

unsigned long long emulator_ballot(bool vote) {
    Exchange exchange = {.given = vote};
    emulator_in_warp(ballot, &exchange);
    return exchange.taken;
}

/* ---- Matrices ---- */

enum { LONGEST_SIDE = 16, DEEPEST = 32 };

typedef struct {
    MatrixForm form;
    const void *left, *right;
    void *sums;
} Product;

/* Of an operand: its row or column, and its depth. Of a sum: its row and its column. */
typedef struct {
    int side, other;
} Place;

static bool is_byte(Element type) { return type == OF_I8 || type == OF_U8; }

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float widen_half(uint32_t bits) {
    uint32_t moved = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
    return (bits & 0x7c00) == 0x7c00 ? float_of(moved | 0x7f800000) : float_of(moved) * 0x1p112F;
}

static float element_at(Element type, const void *registers, int i) {
    switch (type) {
    case OF_F16: return widen_half(((const uint16_t *)registers)[i]);
    case OF_BF16: return float_of((uint32_t)((const uint16_t *)registers)[i] << 16);
    case OF_TF32: return float_of(((const uint32_t *)registers)[i] & ~0x1fffU);
    case OF_I8: return ((const int8_t *)registers)[i];
    case OF_U8: return ((const uint8_t *)registers)[i];
    }
    return NAN;
}

/* NVIDIA's registers each hold a piece of 8 lines by 16 bytes, and the pieces go down the side first. */
static Place operand_place(const MatrixForm *form, bool is_left, int side, int lane, int i) {
    int in_a_word = is_byte(form->left) ? 4 : form->left == OF_TF32 ? 1 : 2, word = i / in_a_word, down = side / 8;
    switch (form->layout) {
    case NVIDIA_MMA:
        return (Place){lane / 4 + word % down * 8, (word / down * 4 + lane % 4) * in_a_word + i % in_a_word};
    case RDNA3_WMMA: return (Place){lane % 16, i};
    case RDNA4_WMMA: return (Place){lane % 16, i / 4 * 8 + lane / 16 * 4 + i % 4};
    case CDNA_MFMA: return (Place){lane % 16, lane / 16 * 4 + i};
    case APPLE_SIMDGROUP: return is_left ? (Place){lane / 4, lane % 4 * 2 + i} : (Place){lane % 4 * 2 + i, lane / 4};
    }
    return (Place){0};
}

static Place sum_place(Layout layout, int lane, int i) {
    switch (layout) {
    case APPLE_SIMDGROUP:
    case NVIDIA_MMA: return (Place){lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2};
    case RDNA3_WMMA: return (Place){2 * i + lane / 16, lane % 16};
    case RDNA4_WMMA: return (Place){lane / 16 * 8 + i, lane % 16};
    case CDNA_MFMA: return (Place){lane / 16 * 4 + i, lane % 16};
    }
    return (Place){0};
}

/* On RDNA3 each half of the wave has the whole operand. */
static void gather(float matrix[][DEEPEST], void *const *operands, int lanes, bool is_left) {
    const MatrixForm *form = &((const Product *)operands[0])->form;
    int side = is_left ? form->rows : form->columns, holders = form->layout == RDNA3_WMMA ? 16 : lanes;
    for (int lane = 0; lane < lanes; lane++) {
        const Product *own = operands[lane];
        for (int i = 0; i < side * form->depth / holders; i++) {
            Place at = operand_place(form, is_left, side, lane, i);
            float value = is_left ? element_at(form->left, own->left, i) : element_at(form->right, own->right, i),
                  *held = &matrix[at.side][at.other];
            if (lane >= holders && *held != value && !(isnan(*held) && isnan(value)))
                emulator_fault("the halves of a wave give WMMA different operands");
            *held = value;
        }
    }
}

static void multiply(void *const *operands, int lanes) {
    const MatrixForm *form = &((const Product *)operands[0])->form;
    if (lanes != (form->layout == CDNA_MFMA ? 64 : 32)) emulator_fault("a matrix instruction needs a whole warp");
    float left[LONGEST_SIDE][DEEPEST] = {0}, right[LONGEST_SIDE][DEEPEST] = {0};
    gather(left, operands, lanes, true);
    gather(right, operands, lanes, false);
    for (int lane = 0; lane < lanes; lane++)
        for (int i = 0; i < form->rows * form->columns / lanes; i++) {
            Place at = sum_place(form->layout, lane, i);
            void *sums = ((Product *)operands[lane])->sums;
            double sum = 0;
            for (int k = 0; k < form->depth; k++) sum += (double)left[at.side][k] * right[at.other][k];
            if (is_byte(form->left))
                ((uint32_t *)sums)[i] += (uint32_t)(int32_t)sum;
            else
                ((float *)sums)[i] = (float)(((float *)sums)[i] + sum);
        }
}

void emulator_multiply(MatrixForm form, const void *left, const void *right, void *sums) {
    emulator_in_warp(multiply, &(Product){form, left, right, sums});
}
