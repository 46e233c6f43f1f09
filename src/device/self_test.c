#include "device/self_test.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum { THREADS = 256, SHARED_BYTES = 4096, SIDE = 16, MOST_REMEMBERED = 64 };

/* ---- The answers ---- */

static float input(int i) { return (float)((i * i + i / 7) % 17 - 8); }

static double through_shared_memory(int i) { return input(255 - i / 4 * 4); }
static double shuffled(int i) { return 2 * input(i); }
static double as_a_half(int i) { return 2 * rint((2100 + input(i)) / 2.0) - 2100; }
static double not_finite(int i) { return input(i) < -4 ? NAN : input(i) < 0 ? 0 : input(i) < 4 ? 1 : INFINITY; }

static double functions(int i) {
    double x = input(i);
    return exp(x / 8) + log(x + 9) + sin(x) + erf(x / 4) + pow(x / 8, 3) / 2;
}

static double rounded_product(int i) { return -4 * rint(input(i) * input(i) / 4.0); }

static double dot_products(int i) {
    uint32_t bytes = (uint32_t)i * 0x01030507U, others = (uint32_t)(int32_t)input(i) * 0x0b0d1113U;
    int sum = i;
    for (int at = 0; at < 32; at += 8)
        sum += ((uint8_t)(bytes >> at) + (int8_t)(others >> at)) * (int8_t)(others >> at);
    return sum;
}

static double product(int i, int down, int along) {
    double sum = 0;
    for (int k = 0; k < SIDE; k++) sum += input(i / SIDE * down + k * along) * input(255 - k * down - i % SIDE * along);
    return sum;
}

static double product_by_rows(int i) { return product(i, SIDE, 1); }
static double product_by_columns(int i) { return product(i, 1, SIDE); }

static const struct {
    const char *subject;
    double (*answer)(int thread);
} checks[] = {{"shared memory", through_shared_memory},
              {"shuffles", shuffled},
              {"rounding to float16", as_a_half},
              {"NaN and infinity", not_finite},
              {"math functions", functions},
              {"products that must not be fused", rounded_product},
              {"dot products of bytes", dot_products},
              {"matrix instructions", product_by_rows},
              {"matrix instructions on transposed operands", product_by_columns}};

enum { INPUT_BYTES = THREADS * sizeof(float), RESULT_BYTES = COUNT(checks) * INPUT_BYTES };

static sprat_status judge(const float *results, sprat_error *err) {
    for (int c = 0; c < COUNT(checks); c++)
        for (int i = 0; i < THREADS; i++) {
            double got = results[c * THREADS + i], want = checks[c].answer(i);
            if (got == want || fabs(got - want) < 1e-5 || (isnan(got) && isnan(want))) continue;
            return error_set(err, SPRAT_DEVICE_FAILED, "%s gave %g in thread %d, where %g is right", checks[c].subject,
                             got, i, want);
        }
    return SPRAT_OK;
}

/* ---- Running it, as a model's step is run ---- */

typedef struct {
    Plan plan;
    void *code, *queue, *step;
    DeviceBuffer buffers[3]; /* the input, and two for the output */
} Trial;

static sprat_status run(Device *device, Trial *t, sprat_error *err) {
    const DeviceOps *ops = device->ops;
    TRY(ops->load(device, &t->plan, &t->code, err));
    TRY(ops->queue_create(device, &(QueueSettings){.mapped_bytes = RESULT_BYTES}, &t->queue, err));
    TRY(ops->step_create(t->queue, t->code, (Weights){0}, &t->step, err));
    for (int i = 0; i < COUNT(t->buffers); i++)
        TRY(ops->allocate(t->queue, RESULT_BYTES, SPRAT_HOST, &t->buffers[i], err));
    for (int i = 0; i < THREADS; i++) ((float *)t->buffers[0].host)[i] = input(i);
    for (const DeviceBuffer *output = t->buffers + 1; output < t->buffers + COUNT(t->buffers); output++) {
        Ports ports = {t->buffers, output, 1, 1};
        TRY(ops->bind(t->step, &ports, err));
        TRY(queue_finish(ops, t->queue, ops->enqueue(t->step, &ports, 0, err), err));
        TRY(judge(output->host, err));
    }
    return SPRAT_OK;
}

static sprat_status try_module(Device *device, const char *target, const Module *module, sprat_error *err) {
    static const Argument arguments[] = {{SPACE_INPUT, .size = INPUT_BYTES},
                                         {SPACE_SCRATCH, .size = RESULT_BYTES},
                                         {SPACE_OUTPUT, .size = RESULT_BYTES}};
    static const Launch launches[] = {
        {"self_test", 0, {1, 1, 1}, {THREADS, 1, 1}, SHARED_BYTES, false, 2, arguments, "the checks"},
        {"self_test_result", 0, {COUNT(checks), 1, 1}, {THREADS, 1, 1}, 0, false, 2, arguments + 1, "their results"}};
    const DeviceOps *ops = device->ops;
    Trial t = {{ops->kind, target, .module_count = 1, .launch_count = COUNT(launches), .modules = module,
                .launches = launches, .scratch_bytes = RESULT_BYTES}};
    sprat_status status = run(device, &t, err);
    ops->step_destroy(t.step);
    for (int i = 0; i < COUNT(t.buffers); i++)
        if (t.buffers[i].size) ops->release(t.queue, &t.buffers[i]);
    ops->queue_destroy(t.queue);
    ops->unload(device, t.code);
    return status;
}

static sprat_status self_test(Device *device, const Plan *plan, sprat_error *err) {
    static _Atomic uint64_t passed[MOST_REMEMBERED];
    if (!plan->module_count) return error_set(err, SPRAT_DAMAGED, "the plan has no self-test");
    const Module *module = &plan->modules[plan->module_count - 1];
    Bytes code = module->binary.size ? module->binary : module->portable;
    uint64_t key =
        XXH3_64bits_withSeed(code.data, code.size, XXH3_64bits(device->facts.name, strlen(device->facts.name)));
    if (passed[key % MOST_REMEMBERED] == key) return SPRAT_OK;
    sprat_status status = try_module(device, plan->target, module, err);
    if (status) return error_prefix(err, status, "%s failed its self-test", device->facts.name);
    passed[key % MOST_REMEMBERED] = key;
    return SPRAT_OK;
}

sprat_status load_after_self_test(Device *device, const Plan *plan, void **code, sprat_error *err) {
    if (device->ops->tests_itself) TRY(self_test(device, plan, err));
    return device->ops->load(device, plan, code, err);
}
