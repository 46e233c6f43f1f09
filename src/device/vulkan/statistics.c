/* What the driver's compiler says of a kernel: registers, spills, waves. Each driver has its own names for them. */
#include "device/vulkan/state.h"
#include <stdio.h>
#include <string.h>

enum { MOST_STATISTICS = 64 };

static void append(char *text, size_t size, const VkPipelineExecutableStatisticKHR *statistic) {
    size_t used = strlen(text);
    double value = statistic->format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR ? statistic->value.b32
                   : statistic->format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR
                       ? statistic->value.f64
                       : (double)statistic->value.i64;
    snprintf(text + used, size - used, "%s%s = %.10g", used ? "; " : "", statistic->name, value);
}

/* A driver keeps them only for a pipeline that was built to have them. */
sprat_status vulkan_statistics(Device *device, void *code, uint32_t module, char *text, size_t size, sprat_error *err) {
    const Context *context = context_of(device);
    if (!context->hardware.features.statistics.pipelineExecutableInfo)
        return error_set(err, SPRAT_UNSUPPORTED, "the driver keeps no statistics");
    Pipeline copy = ((const VulkanCode *)code)->pipelines[module];
    copy.pipeline = VK_NULL_HANDLE;
    TRY(pipeline_build(context, &copy, VK_NULL_HANDLE, VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR, err));
    VkPipelineExecutableStatisticKHR all[MOST_STATISTICS];
    uint32_t count = MOST_STATISTICS;
    for (uint32_t i = 0; i < count; i++)
        all[i] = (VkPipelineExecutableStatisticKHR){VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
    VkPipelineExecutableInfoKHR first = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, .pipeline = copy.pipeline};
    sprat_status status = VK(vkGetPipelineExecutableStatisticsKHR, context->device, &first, &count, all);
    *text = 0;
    for (uint32_t i = 0; !status && i < count; i++) append(text, size, &all[i]);
    vulkan.vkDestroyPipeline(context->device, copy.pipeline, NULL);
    return status;
}
