/* A block's threads are fibers. Each runs as far ahead of the others as it may, and each warp too, so a missing barrier
 * reads what is not yet written, or overwrites what is not yet read. Blocks take turns to start from either end. */
#undef _FORTIFY_SOURCE /* its longjmp will not change stacks */
#include "emulator/emulator.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, WIDEST_WARP = 64, STACK_BYTES = 512 << 10 };

typedef enum { IN_WARP, AT_BARRIER, ENDED } State;

typedef struct {
    jmp_buf place;
    bool exists, vote;
    State state;
    Extents index;
    WarpInstruction *instruction;
    void *operands;
} Fiber;

Running running;

static pthread_mutex_t one_launch = PTHREAD_MUTEX_INITIALIZER;
static Fiber fibers[MOST_THREADS], *current;
static jmp_buf scheduler, launcher;
static const EmulatedKernel *launched;
static void **launched_with;
static bool any_voted;

void emulator_fault(const char *what) {
    fprintf(stderr, "emulator: in block %u, %s\n", running.block.x, what);
    _longjmp(launcher, 1);
}

static void yield(State state) {
    current->state = state;
    if (!_setjmp(current->place)) _longjmp(scheduler, 1);
}

static void live(void) {
    for (;;) {
        launched->run(launched_with);
        yield(ENDED);
    }
}

/* setcontext calls the system, so it serves only to get onto a new stack. */
static void start(Fiber *fiber) {
    static void *stacks[MOST_THREADS];
    void **stack = &stacks[fiber - fibers];
    ucontext_t context;
    if (!*stack && !(*stack = emulator_reserve(STACK_BYTES))) emulator_fault("there is no memory for a stack");
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = *stack, .ss_size = STACK_BYTES};
    makecontext(&context, live, 0);
    fiber->exists = true;
    setcontext(&context);
}

static void resume(Fiber *fiber, int lane) {
    current = fiber;
    running.thread = fiber->index;
    running.lane = lane;
    if (_setjmp(scheduler)) return;
    if (!current->exists) start(current);
    _longjmp(current->place, 1);
}

static int in_turn(int i, int count, bool backwards) { return backwards ? count - 1 - i : i; }

/* Until all its threads are at a barrier, or have ended. */
static void run_warp(Fiber *warp, int lanes, bool backwards) {
    for (;;) {
        for (int i = 0; i < lanes; i++) resume(&warp[in_turn(i, lanes, backwards)], in_turn(i, lanes, backwards));
        void *operands[WIDEST_WARP];
        for (int i = 0; i < lanes; i++) {
            if (warp[i].state != warp->state || (warp->state == IN_WARP && warp[i].instruction != warp->instruction))
                emulator_fault("only some of a warp's threads reached a barrier or a warp's instruction");
            operands[i] = warp[i].operands;
        }
        if (warp->state != IN_WARP) return;
        warp->instruction(operands, lanes);
    }
}

static void run_block(int threads, bool backwards) {
    int width = running.warp, warps = (threads + width - 1) / width;
    do {
        for (int i = 0; i < warps; i++) {
            int first = in_turn(i, warps, backwards) * width;
            run_warp(&fibers[first], threads - first < width ? threads - first : width, backwards);
        }
        any_voted = false;
        for (int i = 0; i < threads; i++) {
            if (fibers[i].state != fibers->state) emulator_fault("only some of the warps reached a barrier");
            any_voted |= fibers[i].vote;
        }
    } while (fibers->state == AT_BARRIER);
}

static Extents index_in(Extents all, size_t number) {
    return (Extents){number % all.x, number / all.x % all.y, number / all.x / all.y};
}

static void run_grid(size_t shared_bytes) {
    static size_t launches;
    size_t blocks = (size_t)running.blocks.x * running.blocks.y * running.blocks.z;
    size_t threads = (size_t)running.threads.x * running.threads.y * running.threads.z;
    if (!threads || threads > MOST_THREADS) emulator_fault("a block cannot have that many threads");
    for (size_t i = 0; i < threads; i++) fibers[i].index = index_in(running.threads, i);
    launches++;
    for (size_t i = 0; i < blocks; i++) {
        running.block = index_in(running.blocks, launches % 2 ? i : blocks - 1 - i);
        memset(running.shared, 0xff, shared_bytes);
        run_block((int)threads, (launches + i) % 2);
    }
}

static bool runs_to_its_end(size_t shared_bytes) {
    if (_setjmp(launcher)) {
        for (int i = 0; i < MOST_THREADS; i++) fibers[i].exists = false;
        return false;
    }
    run_grid(shared_bytes);
    return true;
}

bool emulator_launch(const EmulatedKernel *kernel, Extents grid, Extents block, size_t shared_bytes,
                     void **parameters) {
    char *shared = emulator_allocate(shared_bytes);
    if (!shared) return false;
    pthread_mutex_lock(&one_launch);
    running = (Running){.threads = block, .blocks = grid, .warp = kernel->warp, .shared = shared};
    launched = kernel;
    launched_with = parameters;
    bool ended = runs_to_its_end(shared_bytes);
    pthread_mutex_unlock(&one_launch);
    emulator_free(shared);
    return ended;
}

bool emulator_barrier(bool vote) {
    current->vote = vote;
    yield(AT_BARRIER);
    return any_voted;
}

void emulator_in_warp(WarpInstruction *instruction, void *operands) {
    current->instruction = instruction;
    current->operands = operands;
    yield(IN_WARP);
}
