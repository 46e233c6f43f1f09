#include "support/http.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The part of libcurl's stable binary interface that is used here. Building sprat needs none of its files. */
enum {
    CURLOPT_LOW_SPEED_LIMIT = 19,
    CURLOPT_LOW_SPEED_TIME = 20,
    CURLOPT_NOPROGRESS = 43,
    CURLOPT_CONNECTTIMEOUT = 78,
    CURLOPT_NOSIGNAL = 99,
    CURLOPT_WRITEDATA = 10001,
    CURLOPT_URL = 10002,
    CURLOPT_ERRORBUFFER = 10010,
    CURLOPT_USERAGENT = 10018,
    CURLOPT_HTTPHEADER = 10023,
    CURLOPT_XFERINFODATA = 10057,
    CURLOPT_CAINFO = 10065,
    CURLOPT_WRITEFUNCTION = 20011,
    CURLOPT_XFERINFOFUNCTION = 20219,
    CURLINFO_CONTENT_TYPE = 0x100012,
    CURLINFO_REDIRECT_URL = 0x10001f,
    CURLINFO_RESPONSE_CODE = 0x200002,
    CURL_GLOBAL_DEFAULT = 3,
    CURL_ERROR_SIZE = 256
};

#define CURL_FUNCTIONS(X)                                 \
    X(int, global_init, (long flags))                     \
    X(void *, easy_init, (void))                          \
    X(int, easy_setopt, (void *easy, int option, ...))    \
    X(int, easy_perform, (void *easy))                    \
    X(int, easy_getinfo, (void *easy, int info, ...))     \
    X(const char *, easy_strerror, (int code))            \
    X(void, easy_cleanup, (void *easy))                   \
    X(void *, slist_append, (void *list, const char *to)) \
    X(void, slist_free_all, (void *list))

#define CURL_FIELD(Result, name, parameters) Result(*name) parameters;
#define CURL_BIND(Result, name, parameters)                          \
    curl.name = (Result(*) parameters)dlsym(library, "curl_" #name); \
    if (!curl.name) return;

static struct {
    CURL_FUNCTIONS(CURL_FIELD)
    bool is_ready;
} curl;

enum { MOST_REDIRECTS = 10, PATIENCE_SECONDS = 30 };

static void open_curl(void) {
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    if (!library) library = dlopen("libcurl-gnutls.so.4", RTLD_NOW | RTLD_LOCAL);
    if (!library) return;
    CURL_FUNCTIONS(CURL_BIND)
    curl.is_ready = curl.global_init(CURL_GLOBAL_DEFAULT) == 0;
}

typedef struct {
    const Request *request;
    void *easy, *authorization;
    FILE *stream;
    char message[CURL_ERROR_SIZE];
} Transfer;

static long response_code(const Transfer *transfer) {
    long code = 0;
    curl.easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static size_t on_data(char *data, size_t size, size_t count, void *context) {
    const Transfer *transfer = context;
    return response_code(transfer) == 200 ? fwrite(data, size, count, transfer->stream) : count;
}

static int on_progress(void *context, int64_t total, int64_t done, int64_t upload_total, int64_t uploaded) {
    (void)upload_total, (void)uploaded;
    const Transfer *transfer = context;
    bool is_file = response_code(transfer) == 200;
    return !transfer->request->progress(transfer->request->context, is_file ? done : 0, is_file ? total : 0);
}

static void configure(Transfer *transfer) {
    void *easy = transfer->easy;
    curl.easy_setopt(easy, CURLOPT_USERAGENT, "sprat/" SPRAT_VERSION);
    curl.easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->message);
    curl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, (long)PATIENCE_SECONDS);
    curl.easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl.easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, (long)PATIENCE_SECONDS);
    curl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_data);
    curl.easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    curl.easy_setopt(easy, CURLOPT_NOPROGRESS, 0L);
    curl.easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl.easy_setopt(easy, CURLOPT_XFERINFODATA, transfer);
    const char *certificates = getenv("CURL_CA_BUNDLE");
    if (!certificates) certificates = getenv("SSL_CERT_FILE");
    if (certificates && *certificates) curl.easy_setopt(easy, CURLOPT_CAINFO, certificates);
}

static bool starts_with(const char *text, const char *prefix) { return strncasecmp(text, prefix, strlen(prefix)) == 0; }

static bool check_response(const Transfer *transfer, sprat_error *err) {
    long code = response_code(transfer);
    bool may_be_private = (code == 401 || code == 403) && !transfer->request->token &&
                          starts_with(transfer->request->url, transfer->request->token_prefix);
    if (code != 200)
        return FAIL(err, SPRAT_IO, "the server answered HTTP %ld%s", code,
                    may_be_private ? "; a private repository needs HF_TOKEN" : "");
    const char *type = NULL;
    curl.easy_getinfo(transfer->easy, CURLINFO_CONTENT_TYPE, &type);
    if (type && starts_with(type, "text/html"))
        return FAIL(err, SPRAT_DAMAGED, "the server sent an HTML page; use the address of the file itself");
    return ftell(transfer->stream) > 0 || FAIL(err, SPRAT_DAMAGED, "the download is empty");
}

/* Redirects are followed here, not by libcurl, whose older versions pass a token on to other ports of a host. */
static bool follow(Transfer *transfer, sprat_error *err) {
    const char *url = transfer->request->url;
    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
        bool is_secure = starts_with(url, "https://"), is_trusted = starts_with(url, transfer->request->token_prefix);
        curl.easy_setopt(transfer->easy, CURLOPT_HTTPHEADER, is_trusted ? transfer->authorization : NULL);
        int code = curl.easy_setopt(transfer->easy, CURLOPT_URL, url);
        if (code == 0) code = curl.easy_perform(transfer->easy);
        if (code != 0)
            return FAIL(err, SPRAT_IO, "the download failed: %s",
                        transfer->message[0] ? transfer->message : curl.easy_strerror(code));
        curl.easy_getinfo(transfer->easy, CURLINFO_REDIRECT_URL, &url);
        if (!url || response_code(transfer) / 100 != 3) return check_response(transfer, err);
        if (!starts_with(url, "https://") && (is_secure || !starts_with(url, "http://")))
            return FAIL(err, SPRAT_IO, "refused a redirect to %s, which is not HTTPS", url);
    }
    return FAIL(err, SPRAT_IO, "more than %d redirects", MOST_REDIRECTS);
}

static bool authorize(Transfer *transfer) {
    const char *token = transfer->request->token;
    char *header;
    if (!token) return true;
    if (asprintf(&header, "Authorization: Bearer %.*s", (int)strcspn(token, "\r\n"), token) < 0) return false;
    transfer->authorization = curl.slist_append(NULL, header);
    free(header);
    return transfer->authorization;
}

bool http_get(const Request *request, FILE *stream, sprat_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_curl);
    if (!curl.is_ready) return FAIL(err, SPRAT_UNAVAILABLE, "downloading needs libcurl.so.4, in the package libcurl4");
    Transfer transfer = {.request = request, .easy = curl.easy_init(), .stream = stream};
    bool ok = (transfer.easy && authorize(&transfer)) || FAIL(err, SPRAT_NO_MEMORY, "out of memory");
    if (ok) configure(&transfer);
    ok = ok && follow(&transfer, err);
    curl.easy_cleanup(transfer.easy);
    curl.slist_free_all(transfer.authorization);
    return ok;
}
