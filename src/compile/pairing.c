#include "compile/pairing.h"

#include <ctype.h>
#include <string.h>

static bool begins_with(const char *name, const char *prefix) { return !strncmp(name, prefix, strlen(prefix)); }

/* The ending ".0.key" is that of "past_key_values.0.key", and the ending "0" is not that of "past10". */
static bool is_partner(const char *input, const char *prefix, const char *ending) {
    if (!begins_with(input, prefix) || strlen(input) < strlen(prefix) + strlen(ending)) return false;
    const char *tail = input + strlen(input) - strlen(ending);
    return !strcmp(tail, ending) && !(isdigit((unsigned char)*tail) && isdigit((unsigned char)tail[-1]));
}

/* The input that has just the prefix before the ending, or else the only one that has both. */
static const char *find_partner(Job *job, const OnnxSummary *model, const Option *state, const char *output) {
    const char *ending = output + strlen(state->text), *found = NULL, *rival = NULL;
    for (int i = 0; i < model->inputs.count; i++) {
        const char *input = model->inputs.items[i].name;
        if (!is_partner(input, state->second, ending)) continue;
        if (strlen(input) == strlen(state->second) + strlen(ending)) return input;
        rival = found;
        found = input;
    }
    if (rival)
        job_fail(job, SPRAT_INVALID, "state %s=%s: output '%s' could feed input '%s' or '%s'; name each pair",
                 state->text, state->second, output, rival, found);
    return found;
}

static bool has_port(const OnnxPort *ports, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (!strcmp(ports[i].name, name)) return true;
    return false;
}

/* Returns how many pairs there were. */
static int append_pairs(sprat_options *options, const OnnxSummary *model, const Option *state) {
    if (has_port(model->outputs.items, model->outputs.count, state->text) ||
        has_port(model->inputs.items, model->inputs.count, state->second))
        return 0;
    int pairs = 0;
    for (int i = 0; i < model->outputs.count; i++) {
        const char *output = model->outputs.items[i].name;
        const char *input = begins_with(output, state->text) ? find_partner(options->job, model, state, output) : NULL;
        if (input) options_append(options, &(Option){.key = OPTION_STATE, .text = output, .second = input});
        pairs += input != NULL;
    }
    return pairs;
}

const sprat_options *pair_states(Job *job, const OnnxSummary *model, const sprat_options *options) {
    sprat_options *paired = options_copy(job, options, (uint64_t)1 << OPTION_STATE);
    FOR_OPTIONS (option, options)
        if (option->key == OPTION_STATE && !append_pairs(paired, model, option)) options_append(paired, option);
    return paired;
}
