/* Nothing here takes the GIL: a thread that has it may be waiting for the model that is compiling. */
#include "core.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 2 };

static atomic_uintptr_t compilations, under_way; /* the number of the one that is, or 0 */
static atomic_bool has_spoken;

static void *speak_later(void *compilation) {
    sleep(PATIENCE_SECONDS);
    if (under_way == (uintptr_t)compilation && !atomic_exchange(&has_spoken, true))
        dprintf(STDERR_FILENO, "sprat: compiling the model's kernels; later runs take them from the cache\n");
    return NULL;
}

void patience_end(void) { under_way = 0; }

void patience_on_progress(void *context, const char *stage, int done, int total) {
    (void)context;
    pthread_t thread;
    if (strcmp(stage, "compiling kernels") != 0) return;
    if (done == total) patience_end();
    if (done == total || under_way || has_spoken || !isatty(STDERR_FILENO)) return;
    uintptr_t compilation = atomic_fetch_add(&compilations, 1) + 1;
    under_way = compilation;
    if (!pthread_create(&thread, NULL, speak_later, (void *)compilation)) pthread_detach(thread);
}
