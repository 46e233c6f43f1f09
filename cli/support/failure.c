#include "support/failure.h"
#include "support/console.h"

#include <stdlib.h>

void fail_in(Job *job, const char *subject, const sprat_error *err) {
    job_fail(job, err->status, "%s%s%s", subject ? subject : "", subject ? ": " : "", err->message);
}

sprat_status attempt(void (*body)(Job *job, void *context), void *context, sprat_error *err) {
    Job *job = or_exit(job_create());
    jmp_buf escape;
    job_escape_to(job, &escape);
    if (setjmp(escape)) {
        *err = *job_error(job);
    } else {
        body(job, context);
        err->status = SPRAT_OK;
    }
    progress_clear();
    job_destroy(job);
    return err->status;
}

void *or_exit(void *memory) {
    if (memory) return memory;
    notice("out of memory");
    exit(EXIT_FAILURE);
}
