#include "support/fetch.h"
#include "support/http.h"
#include "support/wire.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_FILE_NAME = 200 };

/* A path or a URL. A `length` past PATH_MAX marks one that did not fit. */
typedef struct {
    char text[PATH_MAX];
    size_t length;
} Address;

FORMATTED(2) static void append(Address *address, const char *format, ...) {
    if (address->length >= PATH_MAX) return;
    va_list arguments;
    va_start(arguments, format);
    address->length +=
        (size_t)vsnprintf(address->text + address->length, PATH_MAX - address->length, format, arguments);
    va_end(arguments);
}

static void append_escaped(Address *address, char c, const char *kept) {
    append(address, (isascii(c) && isalnum(c)) || (c && strchr(kept, c)) ? "%c" : "%%%02X", (unsigned char)c);
}

static void append_url_path(Address *url, const char *path, size_t length) {
    for (size_t i = 0; i < length; i++) append_escaped(url, path[i], "/._-~");
}

/* Different texts give different names, so no URL can stand in for another. A long one spans several folders. */
static void append_file_name(Address *path, const char *text, size_t length) {
    size_t start = path->length;
    for (size_t i = 0; i < length; i++) {
        append_escaped(path, text[i], i == 0 ? "_-" : "._-");
        if (path->length - start < LONGEST_FILE_NAME) continue;
        append(path, "+/+");
        start = path->length;
    }
}

static bool has_scheme(const char *source, const char *scheme) { return strncmp(source, scheme, strlen(scheme)) == 0; }

bool is_url(const char *source) {
    return has_scheme(source, "https://") || has_scheme(source, "http://") || has_scheme(source, "hf://");
}

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Ends in one slash. */
static Address hub_endpoint(void) {
    const char *endpoint = setting("HF_ENDPOINT");
    if (!endpoint) endpoint = "https://huggingface.co";
    int length = (int)strlen(endpoint);
    while (length > 0 && endpoint[length - 1] == '/') length--;
    Address address = {0};
    append(&address, "%.*s/", length, endpoint);
    return address;
}

static bool resolve_hub_name(const char *name, Address *url, sprat_error *err) {
    const char *repo = strchr(name, '/'), *file = repo ? strchr(repo + 1, '/') : NULL;
    if (!file || repo == name || file == repo + 1 || !file[1])
        return FAIL(err, SPRAT_INVALID, "the form is hf://owner/repo/file or hf://owner/repo@revision/file");
    const char *revision = memchr(repo, '@', (size_t)(file - repo));
    *url = hub_endpoint();
    if (!has_scheme(url->text, "https://") && !has_scheme(url->text, "http://"))
        return FAIL(err, SPRAT_INVALID, "HF_ENDPOINT must start with https:// or http://");
    append_url_path(url, name, (size_t)((revision ? revision : file) - name));
    append(url, "/resolve/%s", revision ? "" : "main");
    const char *rest = revision ? revision + 1 : file;
    append_url_path(url, rest, strlen(rest));
    return true;
}

static bool download(Request request, const Address *url, const Address *path, sprat_error *err) {
    if (url->length >= PATH_MAX || path->length >= PATH_MAX) return FAIL(err, SPRAT_LIMIT, "the address is too long");
    if (path_exists(path->text)) return true;
    Draft draft;
    if (!make_parents(path->text, err) || !draft_open(&draft, path->text, err)) return false;
    request.url = url->text;
    if (http_get(&request, draft.stream, err)) return draft_publish(&draft, err);
    if (ferror(draft.stream)) draft_close(&draft, err); /* a full disk says more than a failed transfer */
    draft_discard(&draft);
    return false;
}

/* The file that holds a TensorProto's elements, if that is inside the model's folder. */
static bool external_location(Span tensor, Span *location) {
    enum { EXTERNAL_DATA = 13, KEY = 1, VALUE = 2 };
    for (Span entry; wire_next_field(&tensor, EXTERNAL_DATA, &entry);) {
        if (!span_is(wire_field(entry, KEY), "location")) continue;
        *location = wire_field(entry, VALUE);
        return location->size > 0 && location->size < PATH_MAX && location->data[0] != '/' &&
               !memmem(location->data, location->size, "..", 2);
    }
    return false;
}

static Address folder_of(Address address, size_t length) {
    while (length > 0 && address.text[length - 1] != '/') length--;
    address.text[length] = '\0';
    address.length = length;
    return address;
}

typedef struct {
    Request request;
    const Address *url, *path; /* of the model */
    sprat_error *err;
} Download;

static bool download_data_of(OnnxPart part, Span tensor, void *context) {
    const Download *d = context;
    Span location;
    if (part == ONNX_OPERATOR_NAME || !external_location(tensor, &location)) return true;
    Address url = folder_of(*d->url, strcspn(d->url->text, "?#")), path = folder_of(*d->path, d->path->length);
    append_url_path(&url, (const char *)location.data, location.size);
    append(&path, "%.*s", (int)location.size, (const char *)location.data);
    return download(d->request, &url, &path, d->err) ||
           FAIL_IN(d->err, "external data '%.*s'", (int)location.size, (const char *)location.data);
}

static bool download_external_data(Request request, const Address *url, const Address *path, sprat_error *err) {
    enum { DEEPEST_MESSAGE = 1024 }; /* the importer refuses a model that nests more deeply */
    Span file;
    if (!map_file(path->text, &file)) return true;
    bool ok = wire_walk_model(file, DEEPEST_MESSAGE, download_data_of, &(Download){request, url, path, err});
    unmap_file(file);
    return ok;
}

static bool locate(const char *source, Address *url, Address *path, sprat_error *err) {
    if (!has_scheme(source, "hf://"))
        append(url, "%s", source);
    else if (!resolve_hub_name(source + strlen("hf://"), url, err))
        return false;
    size_t folder_length = folder_of(*url, strcspn(url->text, "?#")).length;
    const char *name = url->text + folder_length;
    if (!*name || folder_length <= strlen("https://")) return FAIL(err, SPRAT_INVALID, "the address names no file");
    if (!cache_path("downloads/", path->text, err)) return false;
    path->length = strlen(path->text);
    append_file_name(path, url->text, folder_length);
    append(path, "/");
    append_file_name(path, name, strlen(name));
    return true;
}

bool fetch(const char *url, char path[PATH_MAX], FetchProgress *progress, void *context, sprat_error *err) {
    Address endpoint = hub_endpoint(), resolved = {0}, cached = {0};
    Request request = {
        .token = setting("HF_TOKEN"), .token_prefix = endpoint.text, .progress = progress, .context = context};
    if (!locate(url, &resolved, &cached, err) || !download(request, &resolved, &cached, err) ||
        !download_external_data(request, &resolved, &cached, err))
        return FAIL_IN(err, "%s", url);
    memcpy(path, cached.text, PATH_MAX);
    return true;
}
