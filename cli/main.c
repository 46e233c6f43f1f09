#include "commands/commands.h"
#include "support/console.h"
#include "support/temporary.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_MISUSE = 2 };

#define COMMAND_FUNCTION(id, name, ...) command_##name,
static void (*const functions[])(Job *, Arguments *) = {COMMANDS(COMMAND_FUNCTION)};

static void dispatch(Job *job, void *context) {
    Arguments *arguments = context;
    if (arguments_parse(job, arguments)) functions[arguments->command](job, arguments);
    if (fflush(stdout) || ferror(stdout)) job_fail(job, SPRAT_IO, "cannot write the results: %s", strerror(errno));
}

int main(int argc UNUSED, char **argv) {
    setvbuf(stderr, NULL, _IOLBF, 0);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then an error like a full disk */
    temporary_begin();
    Arguments arguments = {.argv = argv, .command = COMMAND_COUNT};
    sprat_error err;
    sprat_status status = attempt(dispatch, &arguments, &err);
    temporary_end();
    if (status == SPRAT_OK) return EXIT_SUCCESS;
    notice("%s", err.message);
    if (!arguments.is_misused) return EXIT_FAILURE;
    if (arguments.command == COMMAND_COUNT)
        arguments_print_help(stderr, COMMAND_COUNT);
    else
        fprintf(stderr, "`sprat %s --help` lists the options.\n", command_name(arguments.command));
    return EXIT_MISUSE;
}
