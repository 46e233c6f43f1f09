#include "artifact/steering.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static int64_t combine(FormulaKind kind, int64_t a, int64_t b) {
    switch (kind) {
    case FORMULA_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case FORMULA_MULTIPLY: return (int64_t)((uint64_t)a * (uint64_t)b);
    case FORMULA_DIVIDE: return b == 0 ? 0 : b == -1 ? (int64_t) - (uint64_t)a : a / b;
    case FORMULA_MIN: return min64(a, b);
    case FORMULA_MAX: return max64(a, b);
    case FORMULA_LESS: return a < b;
    default: return a == b;
    }
}

void steering_evaluate(const Steering *steering, const Shape *inputs, int64_t step, int64_t *values) {
    for (uint32_t i = 0; i < steering->formula_count; i++) {
        const int64_t *operands = steering->formulas[i].operands;
        switch (steering->formulas[i].kind) {
        case FORMULA_CONSTANT: values[i] = operands[0]; break;
        case FORMULA_SIZE: values[i] = inputs[operands[0]].dims[operands[1]]; break;
        case FORMULA_STEP: values[i] = step; break;
        case FORMULA_SELECT: values[i] = values[operands[values[operands[0]] ? 1 : 2]]; break;
        default: values[i] = combine(steering->formulas[i].kind, values[operands[0]], values[operands[1]]);
        }
    }
}

const Check *steering_failed_check(const Steering *steering, bool before, const int64_t *words) {
    for (uint32_t i = 0; i < steering->check_count; i++) {
        const Check *check = &steering->checks[i];
        if ((check->kind == CHECK_BEFORE) == before && words[check->failed]) return check;
    }
    return NULL;
}

sprat_status check_explain(const Check *check, const int64_t *words, sprat_error *err) {
    enum { LONGEST_NUMBER = 21 };
    sprat_status status = check->kind == CHECK_ROOM ? SPRAT_LIMIT : SPRAT_INVALID;
    if (!err) return status;
    char text[sizeof err->message], *end = text;
    for (const char *c = check->message; *c && end + LONGEST_NUMBER < text + sizeof text;) {
        if (strncmp(c, "{1}", 3) != 0 && strncmp(c, "{2}", 3) != 0) {
            *end++ = *c++;
            continue;
        }
        end += snprintf(end, LONGEST_NUMBER, "%" PRId64, words[c[1] == '1' ? check->first : check->second]);
        c += 3;
    }
    return error_set(err, status, "%.*s", (int)(end - text), text);
}
