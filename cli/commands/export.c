#include "commands/commands.h"
#include "model.h"
#include "support/console.h"

void command_export(Job *job, Arguments *arguments) {
    const char *source = arguments->operands.items[0], *folder = flag_value(arguments, FLAG_FOLDER);
    const char *name = flag_value(arguments, FLAG_NAME) ? flag_value(arguments, FLAG_NAME) : "model";
    if (!folder) MISUSE(job, arguments, "-o DIR is missing");
    const sprat_options *options = make_options(job, arguments, NULL);
    sprat_error err;
    if (sprat_export(locate_model(job, source), folder, name, options, &err)) reject_model(job, source, &err);
    progress_clear();
    printf("wrote %s/%s.h and its sources; the header says how to build them\n", folder, name);
}
