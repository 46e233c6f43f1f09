#include "download/http.h"
#include "support/console.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_REDIRECTS = 10, MOST_RETRIES = 5, PATIENCE_SECONDS = 30, LONGEST_WAIT_SECONDS = 300 };
enum { HTTP_OK = 200, HTTP_NOT_MODIFIED = 304, HTTP_TOO_MANY_REQUESTS = 429 };

typedef struct {
    Job *job;
    const Request *request;
    Response *response;
    CURL *curl;
    FILE *stream;
    char message[CURL_ERROR_SIZE];
} Transfer;

/* The hub gives a large file's tag with the redirect that leads to it. */
static size_t on_header(char *data, size_t size, size_t count, void *context) {
    const Transfer *t = context;
    Response *response = t->response;
    curl_easy_getinfo(t->curl, CURLINFO_RESPONSE_CODE, &response->code);
    char *line = job_format(t->job, "%.*s", (int)(size * count), data);
    line[strcspn(line, "\r\n")] = '\0';
    bool is_tag = has_prefix(line, "x-linked-etag:") || (has_prefix(line, "etag:") && response->code == HTTP_OK);
    if (is_tag && (!response->tag || has_prefix(line, "x-")))
        response->tag = strchr(line, ':') + 1 + strspn(strchr(line, ':') + 1, " ");
    if (*line || !t->request->known_tag) return count;
    response->is_unchanged = response->code == HTTP_NOT_MODIFIED ||
                             (response->code < 400 && response->tag && !strcmp(response->tag, t->request->known_tag));
    return response->is_unchanged ? 0 : count; /* 0 ends the transfer */
}

static size_t on_data(char *data, size_t size, size_t count, void *context) {
    const Transfer *t = context;
    return t->response->code == HTTP_OK ? fwrite(data, size, count, t->stream) : count;
}

static int on_progress(void *context, curl_off_t total, curl_off_t done, curl_off_t due UNUSED,
                       curl_off_t sent UNUSED) {
    if (done && ((Transfer *)context)->response->code == HTTP_OK) progress_show("downloading", done, total, true);
    return 0;
}

static void configure(Transfer *t) {
    curl_easy_setopt(t->curl, CURLOPT_USERAGENT, "sprat/" SPRAT_VERSION);
    curl_easy_setopt(t->curl, CURLOPT_ERRORBUFFER, t->message);
    curl_easy_setopt(t->curl, CURLOPT_CONNECTTIMEOUT, (long)PATIENCE_SECONDS);
    curl_easy_setopt(t->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(t->curl, CURLOPT_LOW_SPEED_TIME, (long)PATIENCE_SECONDS);
    curl_easy_setopt(t->curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(t->curl, CURLOPT_HEADERDATA, t);
    curl_easy_setopt(t->curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(t->curl, CURLOPT_WRITEDATA, t);
    curl_easy_setopt(t->curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(t->curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(t->curl, CURLOPT_XFERINFODATA, t);
    const char *certificates = setting("CURL_CA_BUNDLE") ? setting("CURL_CA_BUNDLE") : setting("SSL_CERT_FILE");
    if (certificates) curl_easy_setopt(t->curl, CURLOPT_CAINFO, certificates);
}

static void ask(Transfer *t, const char *url) {
    const Request *request = t->request;
    struct curl_slist *headers = NULL;
    if (request->token && has_prefix(url, request->token_prefix))
        headers = curl_slist_append(headers, job_format(t->job, "Authorization: Bearer %s", request->token));
    if (request->known_tag)
        headers = curl_slist_append(headers, job_format(t->job, "If-None-Match: %s", request->known_tag));
    curl_easy_setopt(t->curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(t->curl, CURLOPT_URL, url);
    CURLcode code = curl_easy_perform(t->curl);
    curl_slist_free_all(headers);
    if (code != CURLE_OK && !t->response->is_unchanged)
        job_fail(t->job, SPRAT_IO, "the download failed: %s", t->message[0] ? t->message : curl_easy_strerror(code));
}

static void ask_patiently(Transfer *t, const char *url) {
    for (int retries = 0;; retries++) {
        ask(t, url);
        curl_off_t seconds = 0;
        curl_easy_getinfo(t->curl, CURLINFO_RETRY_AFTER, &seconds);
        if (seconds <= 0) seconds = 1 << retries;
        if (t->response->code != HTTP_TOO_MANY_REQUESTS || retries == MOST_RETRIES || seconds > LONGEST_WAIT_SECONDS)
            return;
        notice("the server has too many requests; trying again in %d s", (int)seconds);
        sleep((unsigned)seconds);
    }
}

static void check_response(const Transfer *t) {
    long code = t->response->code;
    bool may_be_private =
        (code == 401 || code == 403) && !t->request->token && has_prefix(t->request->url, t->request->token_prefix);
    if (code != HTTP_OK)
        job_fail(t->job, SPRAT_IO, "the server answered HTTP %ld%s", code,
                 may_be_private ? "; a private repository needs `hf auth login` or HF_TOKEN" : "");
    const char *type = NULL;
    curl_easy_getinfo(t->curl, CURLINFO_CONTENT_TYPE, &type);
    if (type && has_prefix(type, "text/html"))
        job_fail(t->job, SPRAT_DAMAGED, "the server sent an HTML page; use the address of the file itself");
    if (ftell(t->stream) <= 0) job_fail(t->job, SPRAT_DAMAGED, "the download is empty");
}

/* Redirects are followed here, not by libcurl, whose older versions pass a token on to other ports of a host. */
static void follow(Transfer *t) {
    const char *url = t->request->url;
    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
        bool is_secure = has_prefix(url, "https://");
        ask_patiently(t, url);
        curl_easy_getinfo(t->curl, CURLINFO_REDIRECT_URL, &url);
        if (t->response->is_unchanged || !url || t->response->code / 100 != 3) return;
        if (!has_prefix(url, "https://") && (is_secure || !has_prefix(url, "http://")))
            job_fail(t->job, SPRAT_IO, "refused a redirect to %s, which is not HTTPS", url);
        url = job_format(t->job, "%s", url); /* libcurl's lasts until the next request */
    }
    job_fail(t->job, SPRAT_IO, "more than %d redirects", MOST_REDIRECTS);
}

static void transfer(void *context) {
    Transfer *t = context;
    curl_easy_setopt(t->curl, CURLOPT_NOBODY, 1L);
    if (t->request->wants_tag) follow(t);
    curl_easy_setopt(t->curl, CURLOPT_HTTPGET, 1L);
    if (!t->response->is_unchanged) follow(t);
    if (!t->response->is_unchanged) check_response(t);
}

sprat_status http_get(Job *job, const Request *request, FILE *stream, Response *response, sprat_error *err) {
    Transfer t = {job, request, response, or_exit(curl_easy_init()), stream};
    *response = (Response){0};
    configure(&t);
    sprat_status status = job_try(job, transfer, &t, err);
    curl_easy_cleanup(t.curl);
    return status;
}
