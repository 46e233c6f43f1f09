/* The two kernels around an armed step. The gate holds the step back until the host opens it, or until its patience
 * ends, so it never needs the host in order to finish. The bell tells the host that the step is over. Both speak
 * through words of host memory, so that neither starting nor waiting calls the driver. */
#include "device/cuda/state.h"
#include <stdatomic.h>
#include <string.h>

typedef enum { UNDECIDED, PASSED, GAVE_UP } Verdict;

/* The kernels know these offsets. The host writes the first cache line, and the GPU the second. */
struct GateWords {
    _Atomic uint32_t is_open, patience_us;
    _Alignas(64) _Atomic uint32_t verdict;
    _Atomic uint32_t rings;
};
_Static_assert(offsetof(GateWords, verdict) == 64 && offsetof(GateWords, rings) == 68, "as in the PTX");

/* The runtime has no compiler, so this is PTX. */
// clang-format off
#define GATE_PTX(header, before_waiting, when_decided, before_ringing) \
    header "\n.address_size 64\n" \
    ".visible .entry gate(.param .u64 address) {\n" \
    "    .reg .u64 words, now, end;\n" \
    "    .reg .u32 word;\n" \
    "    .reg .pred is_open, is_late, is_over;\n" \
    before_waiting \
    "    ld.param.u64 words, [address];\n" \
    "    ld.volatile.global.u32 word, [words + 4];\n" \
    "    mov.u64 now, %globaltimer;\n" \
    "    mad.wide.u32 end, word, 1000, now;\n" \
    "again:\n" \
    "    ld.volatile.global.u32 word, [words];\n" \
    "    mov.u64 now, %globaltimer;\n" \
    "    setp.ne.u32 is_open, word, 0;\n" \
    "    setp.ge.u64 is_late, now, end;\n" \
    "    or.pred is_over, is_open, is_late;\n" \
    "    @!is_over bra again;\n" \
    when_decided \
    "    selp.u32 word, 1, 2, is_open;\n" \
    "    st.volatile.global.u32 [words + 64], word;\n" \
    "}\n" \
    ".visible .entry bell(.param .u64 address) {\n" \
    "    .reg .u64 words;\n" \
    "    .reg .u32 rings;\n" \
    "    ld.param.u64 words, [address];\n" \
    "    ld.volatile.global.u32 rings, [words + 68];\n" \
    "    add.u32 rings, rings, 1;\n" \
    before_ringing \
    "    membar.sys;\n" \
    "    st.volatile.global.u32 [words + 68], rings;\n" \
    "}\n"
// clang-format on
#define SM_90 ".version 7.8\n.target sm_90"
#define LET_NEXT_START "griddepcontrol.launch_dependents;\n"
#define WAIT "griddepcontrol.wait;\n"

/* Blocks that start behind a closed gate have their weights ready, but keep other work off the multiprocessors. */
static const char *gate_source(const CudaQueue *queue) {
    if (!queue->gpu->starts_early) return GATE_PTX(".version 6.0\n.target sm_50", "", "", "");
    return queue->is_exclusive ? GATE_PTX(SM_90, LET_NEXT_START, "", WAIT) : GATE_PTX(SM_90, "", LET_NEXT_START, WAIT);
}

static sprat_status build_gate(CudaQueue *queue, sprat_error *err) {
    const Cuda *cu = &queue->gpu->cu;
    Gate *gate = &queue->gate;
    TRY(CUDA(cuModuleLoadDataEx, &gate->module, gate_source(queue), 0, NULL, NULL));
    TRY(CUDA(cuModuleGetFunction, &gate->kernels[KERNEL_GATE], gate->module, "gate"));
    TRY(CUDA(cuModuleGetFunction, &gate->kernels[KERNEL_BELL], gate->module, "bell"));

    /* Or its multiprocessor could take no block that needs much shared memory. */
    TRY(CUDA(cuFuncSetAttribute, gate->kernels[KERNEL_GATE], CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100));
    TRY(CUDA(cuMemHostAlloc, (void **)&gate->words, sizeof(GateWords), CU_MEMHOSTALLOC_DEVICEMAP));
    memset(gate->words, 0, sizeof(GateWords));
    return CUDA(cuMemHostGetDevicePointer_v2, &gate->address, gate->words, 0);
}

sprat_status gate_prepare(CudaQueue *queue, sprat_error *err) {
    sprat_status status = queue->gate.module ? SPRAT_OK : build_gate(queue, err);
    if (status) gate_destroy(queue);
    return status;
}

void gate_destroy(CudaQueue *queue) {
    const Cuda *cu = &queue->gpu->cu;
    if (queue->gate.words) cu->cuMemFreeHost(queue->gate.words);
    if (queue->gate.module) cu->cuModuleUnload(queue->gate.module);
    queue->gate = (Gate){0};
}

sprat_status gate_issue(const CudaQueue *queue, GateKernel kernel, bool follows_kernel, sprat_error *err) {
    CudaLaunchConfig config = {{1, 1, 1}, {1, 1, 1}, 0, queue->own_stream};
    void *parameters[] = {(void *)&queue->gate.address};
    return cuda_launch(queue->gpu, config, queue->gate.kernels[kernel], parameters, follows_kernel, err);
}

sprat_status gate_arm(CudaQueue *queue, void *executable, int64_t patience_us, sprat_error *err) {
    const Cuda *cu = &queue->gpu->cu;
    Gate *gate = &queue->gate;
    gate->words->is_open = false;
    gate->words->verdict = UNDECIDED;
    gate->words->patience_us = (uint32_t)patience_us;
    TRY(CUDA(cuGraphLaunch, executable, queue->stream));
    gate->armed = executable;
    gate->rings_due++;
    gate->ends_queue = false;
    return SPRAT_OK;
}

/* Spins while the word is `value`, or else until it is. Now and then it asks whether the GPU has failed. */
static sprat_status spin(const CudaQueue *queue, const _Atomic uint32_t *word, bool until, uint32_t value,
                         sprat_error *err) {
    enum { SPINS_BETWEEN_QUESTIONS = 1 << 20 };
    for (uint32_t spins = 1; (*word == value) != until; spins++) {
        if (spins % SPINS_BETWEEN_QUESTIONS) continue;
        ENTER(queue->gpu);
        int result = cu->cuStreamQuery(queue->stream);
        if (result != CUDA_ERROR_NOT_READY) return cuda_check(cu, result, "cuStreamQuery", err);
    }
    return SPRAT_OK;
}

sprat_status gate_open(CudaQueue *queue, bool *passed, sprat_error *err) {
    Gate *gate = &queue->gate;
    gate->armed = NULL;
    gate->words->is_open = true;
    TRY(spin(queue, &gate->words->verdict, false, UNDECIDED, err));
    gate->ends_queue = *passed = gate->words->verdict == PASSED;
    return SPRAT_OK;
}

sprat_status gate_await_bell(CudaQueue *queue, sprat_error *err) {
    return spin(queue, &queue->gate.words->rings, true, queue->gate.rings_due, err);
}

void gate_disarm(CudaQueue *queue) {
    Gate *gate = &queue->gate;
    if (gate->armed) {
        gate->armed = NULL;
        gate->words->is_open = true;
        gate_await_bell(queue, NULL); /* a failure lasts, so the next wait reports it */
    }
    gate->ends_queue = false;
}
