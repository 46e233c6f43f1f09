#include "runtime/options.h"

#include "base/fork.h"
#include "runtime/request.h"
#include "runtime/tensor.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    VALUE_TEXT,
    VALUE_FLAG,
    VALUE_COUNT,
    VALUE_BYTES,
    VALUE_DEVICE,
    VALUE_CPUS,
    VALUE_WAIT,
    VALUE_BITS,
    VALUE_PRIORITY,
    VALUE_SHAPE,
    VALUE_DIM,
    VALUE_PAIR,
    VALUE_POINTER,
    VALUE_TENSOR
} ValueKind;

static const char *const expectations[] = {
    [VALUE_FLAG] = "0 or 1",
    [VALUE_COUNT] = "a whole number",
    [VALUE_BYTES] = "a number of bytes, such as 4096, 500M or 6G",
    [VALUE_DEVICE] =
        "auto, cpu, cuda, hip, metal, vulkan, opencl or ref, or such as cuda:1, cuda:sm_90, cpu:x86-64-v3 or cuda+cpu",
    [VALUE_CPUS] = "a list of CPUs such as 2,3 or 4-7",
    [VALUE_WAIT] = "spin or block",
    [VALUE_BITS] = "int8 or int4",
    [VALUE_PRIORITY] = "low, normal, high or realtime",
    [VALUE_SHAPE] = "NAME=1x3x224x224, where a size may be a range such as 32..960",
    [VALUE_DIM] = "NAME=SIZE or NAME=LEAST..MOST",
    [VALUE_PAIR] = "OUTPUT=INPUT",
    [VALUE_POINTER] = "a pointer, through sprat_options_set_pointer",
    [VALUE_TENSOR] = "a tensor",
};

#define OPTION_INFO(name, ...) [OPTION_##name] = {__VA_ARGS__},
static const struct {
    const char *key;
    ValueKind kind;
    bool repeats;
} option_info[OPTION_COUNT] = {OPTIONS(OPTION_INFO)};

sprat_options *sprat_options_create(void) {
    sprat_options *options = calloc(1, sizeof *options);
    if (options && (options->job = job_create())) return options;
    free(options);
    return NULL;
}

void sprat_options_free(sprat_options *options) {
    if (options) job_destroy(options->job);
    free(options);
}

static const char *copy_string(Job *job, const char *string) {
    return string ? job_copy(job, string, strlen(string) + 1) : NULL;
}

void options_append(sprat_options *options, const Option *option) {
    Option *copy = job_copy(options->job, option, sizeof *option), **link = &options->first;
    copy->text = copy_string(options->job, option->text);
    copy->second = copy_string(options->job, option->second);
    if (option->tensor.dtype)
        copy->tensor.data = job_copy(options->job, option->tensor.data, sprat_tensor_bytes(&option->tensor));
    copy->next = NULL;
    while (*link)
        if ((*link)->key == option->key && !option_info[option->key].repeats)
            *link = (*link)->next;
        else
            link = &(*link)->next;
    *link = copy;
}

sprat_options *options_copy(Job *job, const sprat_options *options, uint64_t dropped) {
    sprat_options *copy = options ? job_copy(job, options, sizeof *options) : NEW(job, sprat_options, 1);
    copy->job = job;
    copy->first = NULL;
    FOR_OPTIONS (option, options)
        if (!(dropped >> option->key & 1)) options_append(copy, option);
    return copy;
}

/* Reads digits, whatever the locale. False if there are none, or too many for any use. */
static bool parse_count(const char **text, int64_t *count) {
    size_t digits = strspn(*text, "0123456789");
    *count = 0;
    if (digits == 0 || digits > 15) return false;
    while (digits--) *count = *count * 10 + (*(*text)++ - '0');
    return true;
}

static bool parse_bytes(const char *text, int64_t *bytes) {
    static const char units[] = "KMG";
    if (!parse_count(&text, bytes)) return false;
    if (!*text) return true;
    const char *unit = strchr(units, *text);
    return unit && !text[1] && !__builtin_mul_overflow(*bytes, (int64_t)1024 << 10 * (unit - units), bytes);
}

/* "8" or "1..8" */
static bool parse_range(const char **text, int64_t *least, int64_t *most) {
    if (!parse_count(text, least)) return false;
    *most = *least;
    if (strncmp(*text, "..", 2) != 0) return true;
    *text += 2;
    return parse_count(text, most) && *most >= *least;
}

static bool parse_shape(const char *text, int64_t *least, sprat_tensor *shape) {
    for (; *text; shape->rank++)
        if (shape->rank == SPRAT_MAX_RANK || (shape->rank && *text++ != 'x') ||
            !parse_range(&text, &least[shape->rank], &shape->dims[shape->rank]))
            return false;
    return true;
}

static bool parse_cpus(const char *text, cpu_set_t *cpus) {
    CPU_ZERO(cpus);
    for (bool first = true; *text; first = false) {
        int64_t low, high;
        if ((!first && *text++ != ',') || !parse_count(&text, &low)) return false;
        high = low;
        if (*text == '-' && (text++, !parse_count(&text, &high))) return false;
        if (high < low || high >= CPU_SETSIZE) return false;
        for (int64_t cpu = low; cpu <= high; cpu++) CPU_SET(cpu, cpus);
    }
    return true;
}

static bool parse_priority(const char *text, int64_t *priority) {
    static const char *const names[] = {[PRIORITY_NORMAL] = "normal",
                                        [PRIORITY_LOW] = "low",
                                        [PRIORITY_HIGH] = "high",
                                        [PRIORITY_REALTIME] = "realtime"};
    for (*priority = 0; *priority < COUNT(names); ++*priority)
        if (!strcmp(text, names[*priority])) return true;
    return false;
}

static bool parse_value(Job *job, Option *option) {
    const char *text = option->text, *equals = strrchr(text, '=');
    ValueKind kind = option_info[option->key].kind;
    if (kind == VALUE_SHAPE || kind == VALUE_DIM || kind == VALUE_PAIR) {
        if (!equals || equals == text) return false;
        option->text = job_format(job, "%.*s", (int)(equals - text), text);
        option->second = text = equals + 1;
    }
    switch (kind) {
    case VALUE_TEXT: return true;
    case VALUE_FLAG: return parse_count(&text, &option->number) && !*text && option->number <= 1;
    case VALUE_COUNT: return parse_count(&text, &option->number) && !*text;
    case VALUE_BYTES: return parse_bytes(text, &option->number);
    case VALUE_DIM: return parse_range(&text, option->least, &option->number) && !*text;
    case VALUE_DEVICE: return is_device_name(text);
    case VALUE_CPUS: return parse_cpus(text, &(cpu_set_t){0});
    case VALUE_WAIT: return (option->number = !strcmp(text, "block")) || !strcmp(text, "spin");
    case VALUE_BITS: return (option->number = !strcmp(text, "int8") ? 8 : !strcmp(text, "int4") ? 4 : 0) != 0;
    case VALUE_PRIORITY: return parse_priority(text, &option->number);
    case VALUE_SHAPE: return parse_shape(text, option->least, &option->tensor);
    case VALUE_PAIR: return *text;
    default: return false;
    }
}

typedef struct {
    sprat_options *options;
    Option option;
    bool is_text;
} Setting;

static void add_setting(void *context) {
    Setting *setting = context;
    OptionKey key = setting->option.key;
    const char *value = setting->option.text;
    if (setting->is_text && !parse_value(setting->options->job, &setting->option))
        job_fail(setting->options->job, SPRAT_INVALID, "%s '%s' is not valid: expected %s", option_info[key].key, value,
                 expectations[option_info[key].kind]);
    options_append(setting->options, &setting->option);
}

static sprat_status find_key(const sprat_options *options, const char *key, OptionKey *result, sprat_error *err) {
    if (!options || !key) return error_set(err, SPRAT_INVALID, "the options or the key are NULL");
    for (*result = 0; *result < OPTION_COUNT; ++*result)
        if (!strcmp(option_info[*result].key, key)) return SPRAT_OK;
    return error_set(err, SPRAT_INVALID, "there is no option '%s'", key);
}

sprat_status sprat_options_set(sprat_options *options, const char *key, const char *value, sprat_error *err) {
    Setting setting = {options, {.text = value ? value : ""}, true};
    TRY(find_key(options, key, &setting.option.key, err));
    return job_try(options->job, add_setting, &setting, err);
}

sprat_status sprat_options_set_pointer(sprat_options *options, const char *key, void *value, sprat_error *err) {
    Setting setting = {options, {.pointer = value}, false};
    TRY(find_key(options, key, &setting.option.key, err));
    if (option_info[setting.option.key].kind != VALUE_POINTER)
        return error_set(err, SPRAT_INVALID, "option '%s' does not take a pointer", key);
    return job_try(options->job, add_setting, &setting, err);
}

sprat_status options_set_tensor(sprat_options *options, OptionKey key, const char *name, const sprat_tensor *tensor,
                                sprat_error *err) {
    if (!options || !name) return error_set(err, SPRAT_INVALID, "the options or the name are NULL");
    sprat_status status = tensor_check(tensor, true, err);
    if (status != SPRAT_OK) return error_prefix(err, status, "input '%s'", name);
    return job_try(options->job, add_setting, &(Setting){options, {.key = key, .text = name, .tensor = *tensor}, false},
                   err);
}

void sprat_options_set_log(sprat_options *options, sprat_log_function *log, void *context) {
    if (!options) return;
    options->log = log;
    options->log_context = context;
}

const Option *option_find(const sprat_options *options, OptionKey key) {
    const Option *last = NULL;
    FOR_OPTIONS (option, options)
        if (option->key == key) last = option;
    return last;
}

int64_t option_number(const sprat_options *options, OptionKey key, int64_t fallback) {
    const Option *option = option_find(options, key);
    return option ? option->number : fallback;
}

const char *option_text(const sprat_options *options, OptionKey key, const char *fallback) {
    const Option *option = option_find(options, key);
    return option ? option->text : fallback;
}

void options_apply(const sprat_options *options, QueueSettings *settings) {
    settings->threads = (int)min64(option_number(options, OPTION_THREADS, settings->threads), CPU_SETSIZE);
    settings->spin_us = option_number(options, OPTION_SPIN_US, settings->spin_us);
    settings->mapped_bytes = option_number(options, OPTION_MAPPED_BYTES, settings->mapped_bytes);
    settings->blocks = option_number(options, OPTION_WAIT, settings->blocks);
    settings->is_exclusive = option_number(options, OPTION_EXCLUSIVE, settings->is_exclusive);
    const Option *cpus = option_find(options, OPTION_PINNED_CPUS), *stream = option_find(options, OPTION_STREAM);
    if (cpus) parse_cpus(cpus->text, &settings->pinned_cpus);
    if (stream) {
        settings->has_stream = true;
        settings->stream = stream->pointer;
    }
}

void options_log(const sprat_options *options, const char *format, ...) {
    if (!options || !options->log) return;
    char line[sizeof(sprat_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    line[strcspn(line, "\n")] = 0;
    fork_call_when_free(options->log, options->log_context, line);
}
