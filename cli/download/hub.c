#include "download/hub.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum { COMMIT_HASH_LENGTH = 40 };

char *percent_encode(Job *job, const char *text, size_t length, const char *kept) {
    char *encoded = job_alloc(job, 3 * length + 1, 1), *end = encoded;
    for (const unsigned char *c = (const unsigned char *)text; length--; c++)
        end += sprintf(end, isalnum(*c) || strchr(kept, *c) ? "%c" : "%%%02X", *c);
    return encoded;
}

static bool is_set(const char *name) {
    const char *value = setting(name);
    return value &&
           (!strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") || !strcasecmp(value, "true"));
}

bool hub_is_offline(void) { return is_set("HF_HUB_OFFLINE") || is_set("TRANSFORMERS_OFFLINE"); }

const char *hub_endpoint(Job *job) {
    const char *endpoint = setting("HF_ENDPOINT") ? setting("HF_ENDPOINT") : "https://huggingface.co";
    int length = (int)strlen(endpoint);
    while (length > 0 && endpoint[length - 1] == '/') length--;
    return job_format(job, "%.*s/", length, endpoint);
}

/* What `hf auth login` saved, or NULL. */
static const char *saved_token(Job *job) {
    static const char *const places[][2] = {{"HF_TOKEN_PATH", ""},
                                            {"HF_HOME", "/token"},
                                            {"XDG_CACHE_HOME", "/huggingface/token"},
                                            {"HOME", "/.cache/huggingface/token"}};
    for (int i = 0; i < COUNT(places); i++)
        if (setting(places[i][0])) return read_text(job, job_format(job, "%s%s", setting(places[i][0]), places[i][1]));
    return NULL;
}

const char *hub_token(Job *job) {
    const char *token = setting("HF_TOKEN") ? setting("HF_TOKEN") : setting("HUGGING_FACE_HUB_TOKEN");
    if (!token) token = saved_token(job);
    if (!token || is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return NULL;
    token += strspn(token, " \t\r\n");
    return *token ? job_format(job, "%.*s", (int)strcspn(token, " \t\r\n"), token) : NULL;
}

/* The slash or the NUL that ends the first `count` parts of a path. */
static const char *after_parts(const char *path, int count) {
    const char *end = strchrnul(path, '/');
    return count > 1 && *end ? after_parts(end + 1, count - 1) : end;
}

const char *hub_resolve(Job *job, const char *name, bool *can_move) {
    if (has_prefix(name, "models/")) name += strlen("models/");
    const char *file = after_parts(name, has_prefix(name, "datasets/") || has_prefix(name, "spaces/") ? 3 : 2);
    const char *at = memchr(name, '@', (size_t)(file - name)), *repo_end = at ? at : file;
    if (at && (has_prefix(at, "@refs/pr/") || has_prefix(at, "@refs/convert/"))) file = after_parts(at, 3);
    if (!*file || !file[1] || strchr("/@", *name) || repo_end[-1] == '/' || (at && at + 1 == file))
        job_fail(job, SPRAT_INVALID, "the form is hf://[datasets/]owner/repo[@revision]/file");
    const char *revision = at ? percent_encode(job, at + 1, (size_t)(file - at - 1), "._-~%") : "main";
    *can_move = strlen(revision) != COMMIT_HASH_LENGTH || revision[strspn(revision, "0123456789abcdef")];
    if (!has_prefix(hub_endpoint(job), "https://") && !has_prefix(hub_endpoint(job), "http://"))
        job_fail(job, SPRAT_INVALID, "HF_ENDPOINT must start with https:// or http://");
    return job_format(job, "%s%s/resolve/%s%s", hub_endpoint(job),
                      percent_encode(job, name, (size_t)(repo_end - name), "/._-~"), revision,
                      percent_encode(job, file, strlen(file), "/._-~"));
}
