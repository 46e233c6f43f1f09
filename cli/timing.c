#include "timing.h"
#include "inputs.h"
#include "support/console.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

enum { FEWEST_STEPS = 5, MOST_STEPS = 1 << 20, PATIENCE_US = 1000000 };

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double percentile(double *times, int count, double share) {
    qsort(times, (size_t)count, sizeof *times, ascending);
    return round(times[(int)ceil(share * count) - 1] * 1e3) / 1e3; /* the clock counts nanoseconds */
}

static void sleep_until(double microseconds) {
    struct timespec until = {(time_t)(microseconds / 1e6), (long)(fmod(microseconds, 1e6) * 1e3)};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) continue;
}

Timing time_steps(Job *job, const Runner *runner, Schedule schedule) {
    sprat_session *session = runner->session;
    const sprat_tensor *states = states_note(job, runner);
    double warm_until = now_microseconds() + schedule.seconds * 1e5;
    do {
        MUST(job, sprat_session_run, session);
        states_restore(job, runner, states);
    } while (now_microseconds() < warm_until);

    int most = schedule.steps ? schedule.steps : MOST_STEPS, count = 0;
    double *enqueues = NEW(job, double, most), *steps = NEW(job, double, most);
    for (double first = now_microseconds(), end = first; count < most; count++) {
        if (!schedule.steps && count >= FEWEST_STEPS && end - first >= schedule.seconds * 1e6) break;
        if (schedule.is_armed) MUST(job, sprat_session_arm, session, PATIENCE_US);
        if (schedule.rate > 0) sleep_until(first + (count + 1) * 1e6 / schedule.rate);
        double start = now_microseconds();
        MUST(job, sprat_session_enqueue, session);
        double enqueued = now_microseconds();
        MUST(job, sprat_session_wait, session);
        end = now_microseconds();
        enqueues[count] = enqueued - start;
        steps[count] = end - start;
        states_restore(job, runner, states);
    }
    return (Timing){.steps = count,
                    .enqueue = percentile(enqueues, count, 0.5),
                    .p50 = percentile(steps, count, 0.5),
                    .p99 = percentile(steps, count, 0.99),
                    .max = percentile(steps, count, 1)};
}
