#include "download/fetch.h"
#include "commands/commands.h"
#include "support/json.h"

bool command_fetch(Pool *pool, Arguments *arguments, sprat_error *err) {
    const char *url = arguments->operands[0], *path = NULL;
    if (!is_url(url)) return MISUSE(arguments, err, "'%s' starts with none of https://, http:// and hf://", url);
    if (flag_value(arguments, FLAG_FORGET)) {
        fetch_forget(pool, url);
        return true;
    }
    bool ok = fetch(pool, url, &path, err);
    if (flag_value(arguments, FLAG_JSON))
        json_print(stdout, ok ? json_pack("{so}", "path", json_text(path))
                              : json_pack("{siso}", "status", err->status, "message", json_text(err->message)));
    else if (ok)
        puts(path);
    return ok;
}
