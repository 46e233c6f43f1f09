#include "download/fetch.h"
#include "commands/commands.h"
#include "support/json.h"

static void print_path(Job *job, void *context) {
    const Arguments *arguments = context;
    const char *path = fetch(job, arguments->operands.items[0]);
    if (flag_value(arguments, FLAG_JSON))
        json_print(stdout, json_pack("{so}", "path", json_text(path)));
    else
        puts(path);
}

void command_fetch(Job *job, Arguments *arguments) {
    const char *url = arguments->operands.items[0];
    if (!is_url(url)) MISUSE(job, arguments, "'%s' starts with none of https://, http:// and hf://", url);
    sprat_error err;
    if (flag_value(arguments, FLAG_FORGET)) {
        fetch_forget(job, url);
    } else if (attempt(print_path, arguments, &err)) {
        if (flag_value(arguments, FLAG_JSON))
            json_print(stdout, json_pack("{siso}", "status", err.status, "message", json_text(err.message)));
        job_raise(job, &err);
    }
}
