/* The CPU's worker threads. */
#include "base/file.h"
#include "device/cpu/host.h"
#include "device/cpu/pool.h"
#include "support/sample.h"
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_TASKS = 97, MOST_THREADS = 9, STRIDE = 64 };
static sprat_error err;
static char workspaces[MOST_THREADS * STRIDE];

static Pool *create(int threads, int64_t spin_us) {
    Pool *pool;
    OK(pool_create(threads, &(cpu_set_t){0}, spin_us, &pool, &err));
    return pool;
}

/* Reads what another task wrote in the launch before, so that a missing barrier shows. */
static void add_neighbour(void *const *arguments, int32_t first, int32_t end, void *workspace) {
    const int *before = arguments[0], count = *(const int *)arguments[2];
    int *after = arguments[1];
    ++*(char *)workspace;
    for (int i = first; i < end; i++) after[i] += before[count - 1 - i] + 1;
}

static void run_chain(Pool *pool, int launches) {
    for (int count = 1; count <= MOST_TASKS; count += 1 + count / 4) {
        int values[2][MOST_TASKS] = {0};
        pool_begin(pool);
        for (int i = 0; i < launches; i++) {
            for (int t = 0; t < count; t++) values[!(i % 2)][t] = 0;
            pool_run(pool, &(Work){add_neighbour, (void *[]){values[i % 2], values[!(i % 2)], &count}, count,
                                   workspaces, STRIDE});
        }
        pool_end(pool);
        for (int t = 0; t < count; t++) assert_int_equal(values[launches % 2][t], launches);
    }
}

static void each_task_runs_once_and_launches_stay_in_order(UNUSED void **state) {
    for (int threads = 2; threads <= MOST_THREADS; threads += threads - 1) {
        Pool *pool = create(threads, threads % 2 * 100);
        run_chain(pool, 500);
        pool_destroy(pool);
    }
}

/* Neither task ends until both have started, so they must run on two threads. Each notes its CPU. */
static void meet(void *const *arguments, int32_t first, UNUSED int32_t end, UNUSED void *workspace) {
    atomic_int *arrived = arguments[0];
    ((int *)arguments[1])[first] = sched_getcpu();
    ++*arrived;
    for (int64_t limit = now_ns() + 20000000000; *arrived < 2 && now_ns() < limit;) sched_yield();
    if (*arrived < 2) abort();
}

static int workers_cpu(Pool *pool) {
    atomic_int arrived = 0;
    int cpus[2];
    pool_begin(pool);
    pool_run(pool, &(Work){meet, (void *[]){&arrived, cpus}, 2, workspaces, STRIDE});
    pool_end(pool);
    return cpus[1];
}

static int64_t process_cpu_ns(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * 1000000000LL + used.tv_nsec;
}

static void idle_workers_sleep_and_wake(UNUSED void **state) {
    Pool *pool = create(2, 100);
    workers_cpu(pool);
    int64_t before = process_cpu_ns();
    usleep(200000);
    assert_in_range(process_cpu_ns() - before, 0, 40000000);
    workers_cpu(pool);
    pool_destroy(pool);
}

static void workers_can_be_pinned(UNUSED void **state) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    int cpu = sched_getcpu();
    CPU_SET(cpu, &cpus);
    Pool *pool;
    OK(pool_create(2, &cpus, 0, &pool, &err));
    for (int i = 0; i < 10; i++) assert_int_equal(workers_cpu(pool), cpu);
    pool_destroy(pool);
    CPU_ZERO(&cpus);
    CPU_SET(CPU_SETSIZE - 1, &cpus);
    FAILS(pool_create(2, &cpus, 0, &pool, &err), SPRAT_INVALID, "cannot pin");
}

static void a_forked_child_does_its_workers_share(UNUSED void **state) {
    Pool *pool = create(3, 0);
    pid_t child = fork();
    if (!child) {
        alarm(30);
        run_chain(pool, 3);
        pool_destroy(pool);
        _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    pool_destroy(pool);
}

GRAPH_TEST(the_tightest_cgroup_quota_counts) {
    char root[] = "/tmp/sprat-test-XXXXXX";
    assert_non_null(mkdtemp(root));
    const char *const files[][2] = {
        {"a/b/cpu.max", "max 100000\n"},
        {"a/cpu.max", "350000 100000\n"},
        {"cpu.max", "800000 100000\n"},
        {"cpu/cpu.cfs_quota_us", "50000\n"},
        {"cpu/cpu.cfs_period_us", "100000\n"},
        {"two", "0::/a/b\n"},
        {"one", "5:cpuset:/a\n4:cpu,cpuacct:/docker/x\n"},
        {"neither", "5:cpuset:/\nnonsense"},
    };
    const char *const folders[] = {"a/b", "a", "cpu", ""};
    for (int i = 0; i < COUNT(folders); i++) OK(make_directories(job_format(g->job, "%s/%s", root, folders[i]), &err));
    for (int i = 0; i < COUNT(files); i++)
        OK(file_write(job_format(g->job, "%s/%s", root, files[i][0]), files[i][1], strlen(files[i][1]), &err));
    assert_int_equal(cgroup_cores(job_format(g->job, "%s/two", root), root), 3);
    assert_int_equal(cgroup_cores(job_format(g->job, "%s/one", root), root), 1);
    assert_int_equal(cgroup_cores(job_format(g->job, "%s/neither", root), root), 0);
    for (int i = 0; i < COUNT(files); i++) remove(job_format(g->job, "%s/%s", root, files[i][0]));
    for (int i = 0; i < COUNT(folders); i++) remove(job_format(g->job, "%s/%s", root, folders[i]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once_and_launches_stay_in_order),
        cmocka_unit_test(idle_workers_sleep_and_wake),
        cmocka_unit_test(workers_can_be_pinned),
        cmocka_unit_test(a_forked_child_does_its_workers_share),
        cmocka_unit_test(the_tightest_cgroup_quota_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
