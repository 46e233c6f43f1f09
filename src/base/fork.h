/* A forked child has only the thread that forked. Whatever another was changing stays half changed there, and its locks
 * stay locked, so such changes make fork wait. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Until the matching end, a fork on another thread waits. These nest. */
void fork_delay_begin(void);
void fork_delay_end(void);

/* A mutex that is taken only through these is never found locked by a child. */
void lock_delaying_forks(pthread_mutex_t *lock);
bool try_lock_delaying_forks(pthread_mutex_t *lock);
void unlock_delaying_forks(pthread_mutex_t *lock);

/* The thread that waits to fork may hold what a caller's function needs, such as Python's interpreter lock. So this
 * makes the call only once this thread delays forks no longer. */
void fork_call_when_free(void (*function)(void *context, const char *line), void *context, const char *line);

/* How many forks lie between the process that first asked and this one. */
unsigned fork_generation(void);
