/* What the host works out before a step and decides during it, for a plan whose sizes or control flow vary.
 *
 * Such a plan has up to two ports besides the model's, both of int64 words in host memory. If it has formulas, their
 * values are one more input, after the last. If it has report words, kernels write them to one more output, after all
 * the true shapes. */
#pragma once

#include "base/error.h"
#include "base/shape.h"

/* Arithmetic wraps. DIVIDE truncates, and gives 0 for a divisor of 0. Comparisons give 0 or 1. */
typedef enum {
    FORMULA_CONSTANT, /* operands[0] */
    FORMULA_SIZE,     /* of input operands[0], on axis operands[1] */
    FORMULA_STEP,     /* how many steps have run since the session began or was reset */
    FORMULA_ADD,      /* from here on, the operands number earlier formulas */
    FORMULA_MULTIPLY,
    FORMULA_DIVIDE,
    FORMULA_MIN,
    FORMULA_MAX,
    FORMULA_LESS,
    FORMULA_EQUAL,
    FORMULA_SELECT, /* operands[1] if operands[0] is not 0, and else operands[2] */
    FORMULA_KINDS
} FormulaKind;

/* A number that follows from the shapes of the inputs. */
typedef struct {
    FormulaKind kind;
    int64_t operands[3];
} Formula;

typedef enum {
    CHECK_BEFORE, /* made before the step, on formulas */
    CHECK_DURING, /* made by a kernel, in report words, which are 0 if it has not run */
    CHECK_ROOM    /* the same; it fails when a size, `first`, outgrows the room, `second`, that the plan has for it.
                   * A plan with one only appends to a state in place, so that the step can be run again. */
} CheckKind;

/* Something that must hold of the sizes. A step that breaks it touches no memory but its own, and its results are
 * worthless. */
typedef struct {
    CheckKind kind;
    uint32_t failed, first, second; /* the formulas or words that say whether it failed, and what to tell the user */
    const char *message;            /* names the node; "{1}" and "{2}" stand for `first` and `second` */
} Check;

typedef enum {
    BLOCK_LAUNCHES, /* the `count` launches from `operand` on */
    BLOCK_IF,       /* the others govern the next `count` blocks; this runs them if report word `operand` is not 0 */
    BLOCK_UNLESS,   /* if it is 0 */
    BLOCK_WHILE,    /* for as long as it is not 0; the word is read before each trip */
    BLOCK_REPEAT,   /* as many times as formula `operand` says, with no need to wait for the device */
    BLOCK_KINDS
} BlockKind;

/* A plan's blocks are listed outermost first, and each launch is in one. A failed check ends the step as soon as the
 * host sees it, which is whenever it reads the report. */
typedef struct {
    BlockKind kind;
    uint32_t operand, count;
} Block;

/* Zero is a plan that needs none of this. With no blocks, a step is every launch in order. */
typedef struct {
    uint32_t formula_count, check_count, block_count, report_words;
    const Formula *formulas;
    const Check *checks;
    const Block *blocks;
} Steering;

enum { DEEPEST_BLOCK = 256 };

/* Fills in one value for each formula. */
void steering_evaluate(const Steering *steering, const Shape *inputs, int64_t step, int64_t *values);

/* The first check that has failed, or NULL. `words` are the formulas' values `before` a step, and else the report. */
const Check *steering_failed_check(const Steering *steering, bool before, const int64_t *words);

/* SPRAT_LIMIT for a lack of room, and else SPRAT_INVALID. */
sprat_status check_explain(const Check *check, const int64_t *words, sprat_error *err);
