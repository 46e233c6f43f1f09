#include "compile/export_steering.h"

#include <inttypes.h>

typedef struct {
    Text *text;
    const Plan *plan;
    LaunchPrinter *print_launch;
    const void *context;
} Printer;

static void print_formula(Text *text, const Executable *executable, const Formula *formula) {
    static const char *const signs[FORMULA_KINDS] = {
        [FORMULA_ADD] = "+", [FORMULA_MULTIPLY] = "*", [FORMULA_MIN] = "<",
        [FORMULA_MAX] = ">", [FORMULA_LESS] = "<",     [FORMULA_EQUAL] = "=="};
    const int64_t *operands = formula->operands;
    const char *a = job_format(text->job, "f[%" PRId64 "]", operands[0]),
               *b = job_format(text->job, "f[%" PRId64 "]", operands[1]), *sign = signs[formula->kind];
    switch (formula->kind) {
    case FORMULA_CONSTANT: text_printf(text, "(int64_t)%" PRIu64 "u", (uint64_t)operands[0]); break;
    case FORMULA_SIZE:
        text_printf(text, "%" PRId64, executable->inputs.items[operands[0]].shape.dims[operands[1]]);
        break;
    case FORMULA_STEP: text_append(text, "context->steps"); break;
    case FORMULA_ADD:
    case FORMULA_MULTIPLY: text_printf(text, "(int64_t)((uint64_t)%s %s (uint64_t)%s)", a, sign, b); break;
    case FORMULA_DIVIDE:
        text_printf(text, "!%s ? 0 : %s == -1 ? (int64_t)-(uint64_t)%s : %s / %s", b, b, a, a, b);
        break;
    case FORMULA_MIN:
    case FORMULA_MAX: text_printf(text, "%s %s %s ? %s : %s", a, sign, b, a, b); break;
    case FORMULA_SELECT: text_printf(text, "%s ? %s : f[%" PRId64 "]", a, b, operands[2]); break;
    default: text_printf(text, "%s %s %s", a, sign, b);
    }
}

/* A message has the model's names in it, so all but plain characters are escaped. */
static void print_string(Text *text, const char *string) {
    text_append(text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++)
        text_printf(text, *c < ' ' || *c > '~' || *c == '"' || *c == '\\' || *c == '?' ? "\\%03o" : "%c", *c);
    text_append(text, "\"");
}

static void print_checks(const Printer *p, bool before, int depth) {
    const char *words = before ? "f" : "context->report";
    for (uint32_t i = 0; i < p->plan->steering.check_count; i++) {
        const Check *check = &p->plan->steering.checks[i];
        if ((check->kind == CHECK_BEFORE) != before) continue;
        text_printf(p->text, "%*sif (%s[%u]) return context->failure[0] = %s[%u], context->failure[1] = %s[%u], ",
                    4 * depth, "", words, check->failed, words, check->first, words, check->second);
        print_string(p->text, check->message);
        text_append(p->text, ";\n");
    }
}

static void print_blocks(const Printer *p, uint32_t first, uint32_t end, int depth) {
    for (uint32_t at = first; at < end; at++) {
        Block block = plan_block(p->plan, at);
        if (block.kind == BLOCK_LAUNCHES) {
            for (uint32_t i = block.operand; i < block.operand + block.count; i++)
                p->print_launch(p->context, p->text, &p->plan->launches[i], depth);
            continue;
        }
        if (block.kind != BLOCK_REPEAT) print_checks(p, false, depth);
        text_printf(p->text, "\n%*s", 4 * depth, "");
        if (block.kind == BLOCK_REPEAT)
            text_printf(p->text, "for (int64_t trip%u = 0; trip%u < f[%u]; trip%u++) {", at, at, block.operand, at);
        else
            text_printf(p->text, "%s (%scontext->report[%u]) {", block.kind == BLOCK_WHILE ? "while" : "if",
                        block.kind == BLOCK_UNLESS ? "!" : "", block.operand);
        print_blocks(p, at + 1, at + 1 + block.count, depth + 1);
        if (block.kind == BLOCK_WHILE) print_checks(p, false, depth + 1);
        text_printf(p->text, "%*s}\n", 4 * depth, "");
        at += block.count;
    }
}

void print_steered_step(Text *text, const Executable *executable, LaunchPrinter *print_launch, const void *context) {
    const Printer p = {text, executable->plan, print_launch, context};
    const Steering *steering = &p.plan->steering;
    if (steering->formula_count) text_append(text, "    int64_t *f = context->formulas;\n");
    for (uint32_t i = 0; i < steering->formula_count; i++) {
        text_printf(text, "    f[%u] = ", i);
        print_formula(text, executable, &steering->formulas[i]);
        text_append(text, ";\n");
    }
    print_checks(&p, true, 1);
    if (steering->report_words) text_append(text, "    memset(context->report, 0, sizeof context->report);\n");
    print_blocks(&p, 0, plan_block_count(p.plan), 1);
    print_checks(&p, false, 1);
    if (steering->formula_count) text_append(text, "    context->steps++;\n");
}
