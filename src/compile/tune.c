/* Each round compiles the whole function with every kernel on its next candidate and in a launch of its own, so one
 * compile times a candidate for each kernel. The winners are kept only if the whole step gains. */
#include "compile/tune.h"

#include "base/pages.h"
#include "compile/build.h"
#include "compile/choices.h"
#include "compile/compare.h"
#include "compile/trials.h"
#include "device/cpu/host.h"
#include <math.h>
#include <string.h>

#define WINNING_RATIO 0.98 /* a smaller gain may be noise */
enum { PROFILE_NS = 150000000, RACE_NS = 400000000, LARGE_PORT = 1 << 20 };

/* One choice, for all the kernels that compute one thing. */
typedef struct {
    Ranking ranking;
    int stored, best; /* ranks */
    double best_us;
    int next;  /* the first rank that no round has tried */
    int round; /* the last that it was in, */
    int rank;  /* its rank there, */
    double us; /* and its kernels' time */
} Contest;

typedef struct {
    Contest *contest;
    int launch;
} Entry;

/* A plan on the device. */
typedef struct {
    Bytes file;
    sprat_model *model;
    sprat_session *session;
} Trial;

typedef struct {
    Job *job;
    const Function *function;
    TargetOptions target;
    const sprat_options *options;
    const char *device; /* its maker's name; NULL if it is not here */
    Choices choices;
    LIST(Contest *) contests;
    LIST(Entry) entries; /* of the plan that was compiled last */
    int round;
    bool explores; /* this round is to try new candidates */
    int news;      /* how many it does */
    Trial first, latest;
    const sprat_tensor *inputs;
    sprat_tensor *answers; /* of the first plan */
    sprat_error err;
} Tuner;

static Contest *contest_for(Tuner *t, const Question *question) {
    for (int i = 0; i < t->contests.count; i++) {
        const Ranking *ranking = &t->contests.items[i]->ranking;
        if (ranking->count == question->today.count && !strcmp(ranking->kernel, question->today.kernel))
            return t->contests.items[i];
    }
    int stored = choices_rank(&t->choices, t->device, question);
    Contest contest = {question->today, .stored = stored, .best = stored, .best_us = INFINITY};
    PUSH(t->job, t->contests, job_copy(t->job, &contest, sizeof contest));
    return t->contests.items[t->contests.count - 1];
}

/* A kernel changes one choice a round: its template first, and then the tile of the template that won. */
static int choose(void *context, const Question *question) {
    Tuner *t = context;
    Contest *contest = contest_for(t, question);
    const Entry *last = t->entries.count ? &t->entries.items[t->entries.count - 1] : NULL;
    bool is_changed = last && last->launch == question->launch && last->contest->rank != last->contest->best;
    if (contest->round != t->round) {
        contest->next += contest->next == contest->stored;
        bool is_new = t->explores && !is_changed && contest->next < contest->ranking.count;
        contest->round = t->round;
        contest->rank = is_new ? contest->next++ : contest->best;
        t->news += is_new;
    }
    PUSH(t->job, t->entries, (Entry){contest, question->launch});
    return contest->rank;
}

typedef enum { BEST_AS_A_STEP, BEST_ALONE, NEXT_ALONE } Round;

static const Plan *compile_round(Tuner *t, Round round) {
    t->round++;
    t->explores = round == NEXT_ALONE;
    t->target.launches_alone = round != BEST_AS_A_STEP;
    t->entries.count = t->news = 0;
    return target_compile(t->function, &t->target);
}

static void must(Tuner *t, sprat_status status) {
    if (status != SPRAT_OK) job_raise(t->job, &t->err);
}

static void end_trial(Trial *trial) {
    sprat_session_free(trial->session);
    sprat_model_free(trial->model);
    pages_free((void *)trial->file.data, trial->file.size);
    *trial = (Trial){0};
}

/* The first plan's outputs are the answers. Every later one must give them too. */
static void check_outputs(Tuner *t, const Trial *trial) {
    double tolerance = usual_tolerance(t->function, t->options);
    for (int i = 0; i < t->function->outputs.count; i++) {
        sprat_tensor output;
        must(t, sprat_session_output(trial->session, i, &output, &t->err));
        if (trial == &t->first) {
            t->answers[i] = output;
            t->answers[i].data = job_copy(t->job, output.data, sprat_tensor_bytes(&output));
        }
        double distance = tensor_distance(&output, &t->answers[i]);
        if (distance > tolerance)
            job_fail(t->job, SPRAT_MISMATCH, "output '%s' is off by %.2g", t->function->outputs.items[i].name,
                     distance);
    }
}

static void start_trial(Tuner *t, Trial *trial, const Plan *plan) {
    end_trial(trial);
    Artifact artifact = {0};
    PUSH(t->job, artifact.executables, executable_of(t->function, 0, plan));
    trial->file = artifact_encode(t->job, &artifact);
    must(t, sprat_model_load_memory(trial->file.data, trial->file.size, t->options, &trial->model, &t->err));
    must(t, sprat_session_create(trial->model, NULL, &trial->session, &t->err));
    if (!t->inputs) {
        const sprat_plan *shapes = trial_shapes(t->job, model_plan_from(trial->model, 0, true), NULL, true, 1);
        if (!shapes) job_fail(t->job, SPRAT_UNSUPPORTED, "tuning found no sizes that the model takes");
        t->inputs = random_inputs(t->job, shapes, t->function->inputs.count, 1);
    }
    for (int i = 0; i < t->function->inputs.count; i++)
        must(t, sprat_session_set_input(trial->session, i, &t->inputs[i], &t->err));
    must(t, sprat_session_run(trial->session, &t->err));
    check_outputs(t, trial);
}

static int64_t time_step(Tuner *t, const Trial *trial) {
    int64_t start = now_ns();
    must(t, sprat_session_run(trial->session, &t->err));
    return max64(now_ns() - start, 1);
}

/* A kernel's work may go on into the launches after its first, which then have the same origins. */
static double time_from(const sprat_session *session, int launch) {
    const sprat_kernel *first = sprat_session_kernel(session, launch), *next = first;
    double us = 0;
    for (; next && (next == first || (*first->origins && !strcmp(next->origins, first->origins)));
         next = sprat_session_kernel(session, ++launch))
        us += next->microseconds;
    return us;
}

static void judge(Tuner *t, const Trial *trial) {
    must(t, sprat_session_profile(trial->session, (int)clamp64(PROFILE_NS / time_step(t, trial), 5, 101), &t->err));
    for (int i = 0; i < t->contests.count; i++) t->contests.items[i]->us = 0;
    for (int i = 0; i < t->entries.count; i++)
        t->entries.items[i].contest->us += time_from(trial->session, t->entries.items[i].launch);
    for (int i = 0; i < t->contests.count; i++) {
        Contest *contest = t->contests.items[i];
        double to_beat = contest->best_us * (contest->rank == contest->best ? 1 : WINNING_RATIO);
        if (contest->us <= 0 || contest->us >= to_beat) continue;
        contest->best_us = contest->us;
        contest->best = contest->rank;
    }
}

static void play_round(void *context) {
    Tuner *t = context;
    const Plan *plan = compile_round(t, NEXT_ALONE);
    if (!t->news) return;
    start_trial(t, &t->latest, plan);
    judge(t, &t->latest);
}

/* Copying a large port takes longer than the kernels, and varies more than they differ. */
static void keep_large_ports_on_device(Tuner *t, sprat_session *session) {
    const sprat_plan *plan = sprat_session_plan(session);
    for (int i = 0; i < t->function->inputs.count; i++)
        if (!plan->inputs[i].data && sprat_tensor_bytes(&plan->inputs[i]) > LARGE_PORT)
            must(t, sprat_session_input(session, i, SPRAT_DEVICE, &(sprat_tensor){0}, &t->err));
    for (int i = 0; i < t->function->outputs.count; i++)
        if (sprat_tensor_bytes(&plan->outputs[i]) > LARGE_PORT)
            must(t, sprat_session_bind_output(session, i, &(sprat_tensor){.memory = SPRAT_DEVICE}, &t->err));
}

/* The two take turns, so that a change in the machine's speed favours neither. */
static void race_winners(void *context) {
    Tuner *t = context;
    start_trial(t, &t->latest, compile_round(t, BEST_AS_A_STEP));
    const Trial *trials[] = {&t->first, &t->latest};
    for (int i = 0; i < 2; i++) keep_large_ports_on_device(t, trials[i]->session);
    int lead = 0;
    for (int64_t turn = 0, end = now_ns() + RACE_NS; turn < 5 || now_ns() < end; turn++) {
        int64_t fastest[2] = {INT64_MAX, INT64_MAX};
        for (int i = 0; i < 2 * 3; i++) fastest[i / 3] = min64(fastest[i / 3], time_step(t, trials[i / 3]));
        lead += fastest[1] < fastest[0] ? 1 : -1;
    }
    if (lead <= 0) job_fail(t->job, SPRAT_MISMATCH, "the tiles that were faster alone did not make the step faster");
}

static bool has_new_winner(const Tuner *t) {
    for (int i = 0; i < t->contests.count; i++)
        if (t->contests.items[i]->best != t->contests.items[i]->stored) return true;
    return false;
}

/* Reads the file again, since another process may have added to it while we tuned. */
static void keep_winners(Tuner *t) {
    t->choices = choices_read(t->job, t->choices.folder, t->choices.target);
    for (int i = 0; i < t->contests.count; i++) {
        const Contest *contest = t->contests.items[i];
        choices_set(&t->choices, (Choice){t->device, contest->ranking.kernel, contest->ranking.names[contest->best]});
    }
    if (choices_write(&t->choices, &t->err)) options_log(t->options, "not keeping the tuned tiles: %s", t->err.message);
}

static void tune(void *context) {
    Tuner *t = context;
    int64_t start = now_ns(), seconds = min64(option_number(t->options, OPTION_TUNE, 0), 1000000);
    report_stage(t->options, "tuning", 0, (int)seconds);
    const Plan *plan = compile_round(t, BEST_AS_A_STEP);
    if (!t->contests.count) {
        options_log(t->options, "not tuning for %s, where no kernel has a choice of tiles", t->target.name);
        return;
    }
    t->answers = NEW(t->job, sprat_tensor, t->function->outputs.count);
    start_trial(t, &t->first, plan);
    start_trial(t, &t->latest, compile_round(t, BEST_ALONE));
    judge(t, &t->latest);

    int played = 0;
    do {
        int64_t spent = now_ns() - start, each = spent / (played + 2);
        if (played && spent + 2 * each > seconds * 1000000000) break; /* the race takes about a round too */
        report_stage(t->options, "tuning", (int)min64(spent / 1000000000, seconds), (int)seconds);
        if (job_try(t->job, play_round, t, &t->err))
            options_log(t->options, "tuning passed over the tiles of round %d: %s", played + 1, t->err.message);
        played += t->news > 0;
    } while (t->news);
    if (!has_new_winner(t))
        options_log(t->options, "tuning found no faster tile in %d rounds", played);
    else if (job_try(t->job, race_winners, t, &t->err))
        options_log(t->options, "tuning changed nothing: %s", t->err.message);
    else
        keep_winners(t);
    report_stage(t->options, "tuning", (int)seconds, (int)seconds);
}

const Plan *compile_tuned(const Function *function, TargetOptions target, const DeviceRequest *request,
                          const sprat_options *options) {
    Job *job = function->graph->job;
    Tuner t = {.job = job, .function = function, .choices = choices_read(job, target.cache_dir, target.name)};
    bool tunes = option_number(options, OPTION_TUNE, 0) > 0;
    if (!tunes && !t.choices.list.count) return target_compile(function, &target);

    DeviceFacts facts = {0};
    if (request->ops->describe(request, &facts, NULL) == SPRAT_OK && request->ops->rank(&facts, target.name))
        t.device = facts.description;
    target.choose = choose;
    target.choose_context = &t;
    if (tunes && !t.device) options_log(options, "not tuning for %s, which cannot run here", target.name);
    if (tunes && t.device) {
        sprat_options *on_device = options_copy(job, options, 1U << OPTION_DEVICE);
        options_append(on_device, &(Option){.key = OPTION_DEVICE, .text = facts.name});
        t.options = on_device;
        t.target = target;
        t.target.dump_dir = NULL;
        t.target.progress = NULL;
        sprat_error err;
        sprat_status status = job_try(job, tune, &t, &err);
        end_trial(&t.first);
        end_trial(&t.latest);
        if (status != SPRAT_OK) job_raise(job, &err);
        t.contests.count = 0; /* only what was kept counts now */
    }
    t.target = target;
    return compile_round(&t, BEST_AS_A_STEP);
}
