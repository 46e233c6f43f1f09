#include "commands/commands.h"
#include "model.h"
#include "support/console.h"

bool command_export(Pool *pool, Arguments *arguments, sprat_error *err) {
    const char *source = arguments->operands[0], *folder = flag_value(arguments, FLAG_FOLDER), *path;
    const char *name = flag_value(arguments, FLAG_NAME) ? flag_value(arguments, FLAG_NAME) : "model";
    if (!folder) return MISUSE(arguments, err, "-o DIR is missing");
    sprat_options *options;
    if (!make_options(pool, arguments, NULL, &options, err) || !locate_model(pool, source, &path, err)) return false;
    if (sprat_export(path, folder, name, options, err)) return reject_model(pool, source, err);
    progress_clear();
    printf("wrote %s/%s.h and its sources; the header says how to build them\n", folder, name);
    return true;
}
