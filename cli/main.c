#include "commands/commands.h"
#include "sprat/runtime.h"
#include "support/console.h"
#include "support/temporary.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_MISUSE = 2 };

#define COMMAND_FUNCTION(id, name, ...) command_##name,
static bool (*const functions[])(Pool *, Arguments *, sprat_error *) = {COMMANDS(COMMAND_FUNCTION)};

static bool dispatch(Pool *pool, Arguments *arguments, sprat_error *err) {
    if (arguments->wants_version)
        printf("sprat %s\n", sprat_version());
    else if (arguments->wants_help)
        arguments_print_help(stdout, arguments->command);
    else if (!functions[arguments->command](pool, arguments, err))
        return false;
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           FAIL(err, SPRAT_IO, "cannot write the results: %s", strerror(errno));
}

int main(int argc, char **argv) {
    setvbuf(stderr, NULL, _IOLBF, 0);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then an error like a full disk */
    temporary_begin();
    Pool pool = {0};
    Arguments arguments;
    sprat_error err = {0};
    bool ok = arguments_parse(&pool, argc, argv, &arguments, &err) && dispatch(&pool, &arguments, &err);
    progress_clear();
    pool_clear(&pool);
    temporary_end();
    if (ok) return EXIT_SUCCESS;
    notice("%s", err.message);
    if (!arguments.is_misused) return EXIT_FAILURE;
    if (arguments.command == COMMAND_COUNT)
        arguments_print_help(stderr, COMMAND_COUNT);
    else
        fprintf(stderr, "`sprat %s --help` lists the options.\n", command_name(arguments.command));
    return EXIT_MISUSE;
}
