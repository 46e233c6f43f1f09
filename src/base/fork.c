#include "base/fork.h"

#include <stdlib.h>
#include <string.h>

typedef struct Call {
    struct Call *next;
    void (*function)(void *context, const char *line);
    void *context;
    char line[];
} Call;

static pthread_rwlock_t gate; /* threads that delay forks read it, and the one that forks writes it */
static unsigned generation;
static _Thread_local int delays;
static _Thread_local Call *waiting_calls;

static void open_gate(void) {
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
#ifdef __GLIBC__ /* musl offers no choice */
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
#endif
    pthread_rwlock_init(&gate, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

/* A progress function may itself fork, and cannot wait for its own thread. */
static void before_fork(void) {
    if (!delays) pthread_rwlock_wrlock(&gate);
}

static void in_parent(void) {
    if (!delays) pthread_rwlock_unlock(&gate);
}

static void in_child(void) {
    generation++;
    open_gate();
    if (delays) pthread_rwlock_rdlock(&gate);
}

static void start_watching(void) {
    open_gate();
    pthread_atfork(before_fork, in_parent, in_child);
}

static void watch_forks(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_watching);
}

void fork_delay_begin(void) {
    watch_forks();
    if (!delays++) pthread_rwlock_rdlock(&gate);
}

void fork_delay_end(void) {
    if (--delays) return;
    pthread_rwlock_unlock(&gate);
    for (Call *call; (call = waiting_calls); free(call)) {
        waiting_calls = call->next;
        call->function(call->context, call->line);
    }
}

void lock_delaying_forks(pthread_mutex_t *lock) {
    fork_delay_begin();
    pthread_mutex_lock(lock);
}

bool try_lock_delaying_forks(pthread_mutex_t *lock) {
    fork_delay_begin();
    if (!pthread_mutex_trylock(lock)) return true;
    fork_delay_end();
    return false;
}

void unlock_delaying_forks(pthread_mutex_t *lock) {
    pthread_mutex_unlock(lock);
    fork_delay_end();
}

void fork_call_when_free(void (*function)(void *, const char *), void *context, const char *line) {
    size_t size = strlen(line) + 1;
    Call *call = delays ? malloc(sizeof *call + size) : NULL, **last = &waiting_calls;
    if (!call) {
        function(context, line);
        return;
    }
    *call = (Call){NULL, function, context};
    memcpy(call->line, line, size);
    while (*last) last = &(*last)->next;
    *last = call;
}

unsigned fork_generation(void) {
    watch_forks();
    return generation;
}
