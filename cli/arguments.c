#include "arguments.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define COMMAND_ROW(id, name, ...) {#name, __VA_ARGS__},
static const struct {
    const char *name;
    int most_operands;
    const char *usage, *purpose;
} commands[] = {COMMANDS(COMMAND_ROW)};

#define FLAG_ROW(id, ...) {__VA_ARGS__},
static const struct {
    const char *spelling, *value_name, *library_key;
    int commands;
    const char *help;
} flags[] = {FLAGS(FLAG_ROW)};

enum { HELP_COLUMN = 26, HELP_WIDTH = 100 };

const char *command_name(Command command) { return commands[command].name; }
const char *flag_spelling(Flag flag) { return flags[flag].spelling; }
const char *flag_library_key(Flag flag) { return flags[flag].library_key; }

const char *flag_value(const Arguments *arguments, Flag flag) {
    for (int i = arguments->settings.count - 1; i >= 0; i--)
        if (arguments->settings.items[i].flag == flag) return arguments->settings.items[i].value;
    return NULL;
}

double flag_number(const Arguments *arguments, Flag flag, double otherwise) {
    const char *value = flag_value(arguments, flag);
    return value ? strtod(value, NULL) : otherwise;
}

int flag_count(const Arguments *arguments, Flag flag) {
    int count = 0;
    for (int i = 0; i < arguments->settings.count; i++) count += arguments->settings.items[i].flag == flag;
    return count;
}

static bool is_one_of(const char *value, const char *choices) {
    for (size_t length; *choices; choices += length + (choices[length] == '|')) {
        length = strcspn(choices, "|");
        if (strlen(value) == length && strncmp(value, choices, length) == 0) return true;
    }
    return false;
}

/* What a flag's value should have been, or NULL if it is good. The library checks the values of its own keys. */
static const char *expected_value(Flag flag, const char *value) {
    char *end;
    double number = strtod(value, &end);
    bool is_positive = !*end && number > 0 && number <= INT_MAX;
    switch (flag) {
    case FLAG_STEPS: return is_positive && number == floor(number) ? NULL : "a whole number above 0";
    case FLAG_SECONDS:
    case FLAG_RATE:
    case FLAG_TOLERANCE: return is_positive ? NULL : "a number above 0";
    case FLAG_FORMAT:
    case FLAG_COMPARE: return is_one_of(value, flags[flag].value_name) ? NULL : flags[flag].value_name;
    case FLAG_CONST:
    case FLAG_SET: return strchr(value, '=') ? NULL : flags[flag].value_name;
    default: return *value ? NULL : flags[flag].value_name;
    }
}

static Flag find_flag(Command command, const char *spelling) {
    Flag flag = 0;
    while (flag < FLAG_COUNT && !(flags[flag].commands & 1 << command && !strcmp(flags[flag].spelling, spelling)))
        flag++;
    return flag;
}

/* Leaves *words at the last word that the flag takes. */
static void parse_flag(Job *job, char ***words, Arguments *arguments) {
    const char *word = **words;
    int length = (int)strcspn(word, "=");
    Flag flag = find_flag(arguments->command, job_format(job, "%.*s", length, word));
    if (flag == FLAG_COUNT) MISUSE(job, arguments, "unknown option '%.*s'", length, word);
    const char *value = word[length] ? word + length + 1 : NULL, *value_name = flags[flag].value_name;
    if (!value_name && value) MISUSE(job, arguments, "%s takes no value", flags[flag].spelling);
    if (!value) value = value_name ? *++*words : "1";
    if (!value) MISUSE(job, arguments, "%s needs a value: %s", word, value_name);
    const char *expected = expected_value(flag, value);
    if (expected) MISUSE(job, arguments, "%s takes %s, not '%s'", flags[flag].spelling, expected, value);
    PUSH(job, arguments->settings, {flag, value});
}

static void check_operands(Job *job, Arguments *arguments) {
    const char *usage = commands[arguments->command].usage;
    int most = commands[arguments->command].most_operands;
    if (arguments->operands.count > most)
        MISUSE(job, arguments, "unexpected argument '%s'", arguments->operands.items[most]);
    if (most > 0 && arguments->operands.count == 0)
        MISUSE(job, arguments, "%.*s is missing", (int)strcspn(usage, ". "), usage);
}

static bool is_help(const char *word) { return is_one_of(word, "--help|-h"); }

bool arguments_parse(Job *job, Arguments *arguments) {
    char **argv = arguments->argv;
    if (!argv[0] || !argv[1]) MISUSE(job, arguments, "a command is missing");
    char **words = argv + 1;
    if (strcmp(*words, "--version") == 0) return puts("sprat " SPRAT_VERSION), false;
    bool wants_help = is_help(*words) || strcmp(*words, "help") == 0;
    if (wants_help && !*++words) return arguments_print_help(stdout, COMMAND_COUNT), false;

    for (Command command = 0; command < COMMAND_COUNT; command++)
        if (strcmp(*words, commands[command].name) == 0) arguments->command = command;
    if (arguments->command == COMMAND_COUNT) MISUSE(job, arguments, "unknown command '%s'", *words);
    for (char **word = ++words; *word && strcmp(*word, "--") != 0; word++) wants_help |= is_help(*word);
    if (wants_help) return arguments_print_help(stdout, arguments->command), false;

    for (bool flags_ended = false; *words; words++) {
        if (flags_ended || **words != '-')
            PUSH(job, arguments->operands, *words);
        else if (strcmp(*words, "--") == 0)
            flags_ended = true;
        else
            parse_flag(job, &words, arguments);
    }
    check_operands(job, arguments);
    return true;
}

static void print_row(FILE *stream, const char *name, const char *value_name, const char *help) {
    int column = fprintf(stream, "  %s %s", name, value_name ? value_name : "");
    while (*help) {
        int length = (int)strlen(help);
        if (length > HELP_WIDTH - HELP_COLUMN)
            for (length = HELP_WIDTH - HELP_COLUMN; help[length] != ' ';) length--;
        fprintf(stream, "%*s%.*s\n", HELP_COLUMN - column, "", length, help);
        help += length + (help[length] == ' ');
        column = 0;
    }
}

void arguments_print_help(FILE *stream, Command command) {
    if (command == COMMAND_COUNT) {
        fputs("Usage: sprat COMMAND [options]\n\nCompiles neural networks and runs them.\n\nCommands:\n", stream);
        for (int i = 0; i < COMMAND_COUNT; i++) fprintf(stream, "  %-10s%s\n", commands[i].name, commands[i].purpose);
        fputs("\nMODEL is an .onnx or .sprat file, an https:// URL, or hf://owner/repo/file.\n"
              "`sprat COMMAND --help` lists a command's options, and `sprat --version` gives the version.\n",
              stream);
        return;
    }
    const char *usage = commands[command].usage;
    fprintf(stream, "Usage: sprat %s %s%s[options]\n\n%s.\n\nOptions:\n", commands[command].name, usage,
            *usage ? " " : "", commands[command].purpose);
    for (Flag flag = 0; flag < FLAG_COUNT; flag++)
        if (flags[flag].commands & 1 << command)
            print_row(stream, flags[flag].spelling, flags[flag].value_name, flags[flag].help);
    print_row(stream, "--help", NULL, "show this text");
}
