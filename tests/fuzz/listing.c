/* Fuzzes the reader of kernels as text. Nothing is compiled or run. */
#include "kernel/listing.h"

#include <stdlib.h>
#include <string.h>

static void read_text(void *context) {
    static const char data[4096];
    void **job_and_text = context;
    listing_function(job_and_text[0], &(Listing){job_and_text[1], data, sizeof data});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Job *job = job_create();
    char *text = strndup((const char *)data, size);
    if (job && text) job_try(job, read_text, (void *[]){job, text}, NULL);
    free(text);
    job_destroy(job);
    return 0;
}
