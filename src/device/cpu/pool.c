/* Each launch is cut into one contiguous share for each thread, the same way every time, so that a thread finds its
 * part of the weights and of the last layer's results in its own cache. An owner takes tasks from the front of its
 * share; a thread that has run out takes them from the back of another's. */
#include "device/cpu/pool.h"

#include "base/pages.h"
#include "base/system.h"
#include "device/cpu/host.h"
#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum {
    LINE = 128,           /* two cache lines, since processors fetch them in pairs */
    NEIGHBOURS = 3,       /* shares that a worker tries after its own; the caller tries them all */
    SPINS_PER_YIELD = 512 /* some 10 to 20 us: after that, the thread that we wait for may need our core */
};

typedef struct {
    alignas(LINE) _Atomic uint64_t range; /* the tasks that nobody has taken: first | end << 32 */
    const Work *work;                     /* read only by a thread that has taken some, so it cannot be stale */
    Pool *pool;
    pthread_t thread;
} Share;

struct Pool {
    int threads, started;
    int64_t spin_ns;
    pid_t owner;
    int callers_cpu;                    /* when the pool was made; -1 if the workers are pinned */
    alignas(LINE) atomic_uint finished; /* tasks that workers have ever done */
    alignas(LINE) atomic_uint phase;    /* odd during a step; workers sleep on it */
    atomic_int sleepers;
    atomic_bool closing;
    Share shares[];
};

static size_t pool_size(int threads) { return sizeof(Pool) + (size_t)threads * sizeof(Share); }
static uint64_t range_of(uint32_t first, uint32_t end) { return first | (uint64_t)end << 32; }
static bool is_empty(uint64_t range) { return (uint32_t)range == range >> 32; }

static bool has_tasks(Share *share) { return !is_empty(atomic_load_explicit(&share->range, memory_order_relaxed)); }

/* Runs half of what is left in a share, until nothing is. Returns how many tasks that came to. */
static uint32_t drain(Share *share, int thread, bool from_front) {
    uint32_t done = 0;
    for (uint64_t range; !is_empty(range = atomic_load_explicit(&share->range, memory_order_relaxed));) {
        uint32_t first = (uint32_t)range, end = (uint32_t)(range >> 32), count = (end - first + 1) / 2;
        uint64_t rest = from_front ? range_of(first + count, end) : range_of(first, end - count);
        if (!atomic_compare_exchange_weak_explicit(&share->range, &range, rest, memory_order_acquire,
                                                   memory_order_relaxed))
            continue;
        const Work *work = share->work;
        int32_t start = (int32_t)(from_front ? first : end - count);
        char *workspace = work->workspaces + (size_t)thread * work->workspace_stride;
        if (!done && work->workspace_stride) memset(workspace, 0, sizeof(int32_t)); /* as CpuKernel promises */
        work->kernel(work->arguments, start, start + (int32_t)count, workspace);
        done += count;
    }
    return done;
}

static void relax(unsigned spins) {
    if (spins % SPINS_PER_YIELD)
        spin_pause();
    else
        sched_yield();
}

/* Returns false when the pool is closing. */
static bool await_tasks(Pool *pool, Share *own) {
    unsigned idle_phase = 1;
    int64_t idle_since = 0;
    for (unsigned spins = 1; !has_tasks(own); spins++) {
        relax(spins);
        if (spins % 64) continue;
        unsigned phase = pool->phase;
        if (pool->closing) return false;
        if (phase % 2) continue;
        if (phase != idle_phase) idle_phase = phase, idle_since = now_ns();
        if (now_ns() - idle_since < pool->spin_ns) continue;
        pool->sleepers++;
        sleep_while(&pool->phase, phase);
        pool->sleepers--;
    }
    return true;
}

/* The scheduler may start a worker on the caller's core and, since it spins, leave it there for many milliseconds. */
static void step_aside(int cpu) {
    cpu_set_t allowed;
    if (cpu < 0 || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    cpu_set_t others = allowed;
    CPU_CLR(cpu, &others);
    if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *work_until_closed(void *share) {
    Share *own = share;
    Pool *pool = own->pool;
    int self = (int)(own - pool->shares), reach = (int)min64(NEIGHBOURS, pool->threads - 1);
    float_mode_swap(KERNEL_FLOAT_MODE);
    step_aside(pool->callers_cpu);
    while (await_tasks(pool, own))
        for (int i = 0; i <= reach && (i == 0 || !has_tasks(own)); i++) {
            uint32_t done = drain(&pool->shares[(self + i) % pool->threads], self, i == 0);
            if (done) atomic_fetch_add_explicit(&pool->finished, done, memory_order_release);
        }
    return NULL;
}

void pool_run(Pool *pool, const Work *work) {
    uint64_t tasks = (uint64_t)work->task_count;
    uint32_t threads = (uint32_t)min64(pool->threads, work->task_count);
    unsigned goal = atomic_load_explicit(&pool->finished, memory_order_relaxed) + (unsigned)tasks;
    for (uint32_t i = threads; i-- > 0;) { /* ours last, since we come to it first */
        pool->shares[i].work = work;
        atomic_store_explicit(&pool->shares[i].range,
                              range_of((uint32_t)(tasks * i / threads), (uint32_t)(tasks * (i + 1) / threads)),
                              memory_order_release);
    }
    goal -= drain(&pool->shares[0], 0, true);
    for (uint32_t i = 1; i < threads; i++) __builtin_prefetch(&pool->shares[i]);
    for (uint32_t i = 1; i < threads; i++) goal -= drain(&pool->shares[i], 0, false);
    for (unsigned spins = 1; atomic_load_explicit(&pool->finished, memory_order_acquire) != goal; spins++) relax(spins);
}

static void advance_and_wake(Pool *pool) {
    pool->phase++;
    if (pool->sleepers) wake_all(&pool->phase);
}

void pool_begin(Pool *pool) { advance_and_wake(pool); }
void pool_end(Pool *pool) { pool->phase++; }

static int next_cpu(const cpu_set_t *cpus, int cpu) {
    do cpu = (cpu + 1) % CPU_SETSIZE;
    while (!CPU_ISSET(cpu, cpus));
    return cpu;
}

static sprat_status start_workers(Pool *pool, const cpu_set_t *pinned_cpus, sprat_error *err) {
    for (int i = 1, cpu = -1; i < pool->threads; i++) {
        Share *share = &pool->shares[i];
        share->pool = pool;
        int failure = pthread_create(&share->thread, NULL, work_until_closed, share);
        if (failure) return error_set(err, SPRAT_NO_MEMORY, "cannot start a worker thread: %s", strerror(failure));
        pool->started++;
        pthread_setname_np(share->thread, "sprat-worker");
        if (!CPU_COUNT(pinned_cpus)) continue;
        cpu_set_t one;
        CPU_ZERO(&one);
        cpu = next_cpu(pinned_cpus, cpu);
        CPU_SET(cpu, &one);
        if ((failure = pthread_setaffinity_np(share->thread, sizeof one, &one)))
            return error_set(err, SPRAT_INVALID, "cannot pin a worker to CPU %d: %s", cpu, strerror(failure));
    }
    return SPRAT_OK;
}

sprat_status pool_create(int threads, const cpu_set_t *pinned_cpus, int64_t spin_us, Pool **result, sprat_error *err) {
    *result = NULL;
    Pool *pool = pages_allocate(pool_size(threads));
    if (!pool) return out_of_memory(err);
    pool->threads = threads;
    pool->spin_ns = spin_us * 1000;
    pool->owner = getpid();
    pool->callers_cpu = CPU_COUNT(pinned_cpus) ? -1 : sched_getcpu();

    sigset_t all, before; /* workers inherit this mask, and so leave the program's signals to its own threads */
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGPROF);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    sprat_status status = start_workers(pool, pinned_cpus, err);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status == SPRAT_OK)
        *result = pool;
    else
        pool_destroy(pool);
    return status;
}

void pool_destroy(Pool *pool) {
    if (!pool) return;
    pool->closing = true;
    advance_and_wake(pool);
    if (pool->owner == getpid()) /* a forked child has no workers; its caller has done all of their tasks */
        for (int i = 1; i <= pool->started; i++) pthread_join(pool->shares[i].thread, NULL);
    pages_free(pool, pool_size(pool->threads));
}
