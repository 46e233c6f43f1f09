/* Copies from one GPU to another. */
#include "device/cuda/state.h"

static sprat_status create_event(CudaQueue *queue, sprat_error *err) {
    ENTER(queue->gpu);
    return queue->sent ? SPRAT_OK : CUDA(cuEventCreate, &queue->sent, CU_EVENT_DISABLE_TIMING);
}

/* Where the GPUs cannot reach each other, the driver's copies pass through the host by themselves. */
static void allow_access(const CudaDevice *gpu, const CudaDevice *peer) {
    ENTER(gpu);
    if (gpu->context != peer->context) cu->cuCtxEnablePeerAccess(peer->context, 0);
}

sprat_status cuda_connect(void *handle, void *source_handle, sprat_error *err) {
    CudaQueue *queue = handle, *source = source_handle;
    allow_access(queue->gpu, source->gpu);
    allow_access(source->gpu, queue->gpu);
    return create_event(source, err);
}

static sprat_status note_sent(const CudaQueue *queue, sprat_error *err) {
    ENTER(queue->gpu);
    return CUDA(cuEventRecord, queue->sent, queue->stream);
}

sprat_status cuda_copy(void *handle, void *to, void *source_handle, const void *from, size_t size, sprat_error *err) {
    const CudaQueue *queue = handle, *source = source_handle;
    TRY(note_sent(source, err));
    ENTER(queue->gpu);
    TRY(CUDA(cuStreamWaitEvent, queue->stream, source->sent, 0));
    return CUDA(cuMemcpyPeerAsync, (uint64_t)to, queue->gpu->context, (uint64_t)from, source->gpu->context, size,
                queue->stream);
}
