/* The loader and its one instance, which last as long as the process. */
#include "base/fork.h"
#include "device/driver.h"
#include "device/vulkan/hardware.h"
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

VulkanFunctions vulkan;

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static VkInstance instance;
static atomic_uint drivers_generation; /* that of the process which started the loader, plus 1; or 0 */

static const char *meaning_of(VkResult result) {
    switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "out of host memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "out of device memory";
    case VK_ERROR_INITIALIZATION_FAILED: return "the driver could not start";
    case VK_ERROR_DEVICE_LOST: return "the device was lost";
    case VK_ERROR_MEMORY_MAP_FAILED: return "the memory cannot be mapped";
    case VK_ERROR_EXTENSION_NOT_PRESENT:
    case VK_ERROR_FEATURE_NOT_PRESENT: return "the driver lacks a feature";
    case VK_ERROR_LAYER_NOT_PRESENT: return "a layer is missing";
    case VK_ERROR_INCOMPATIBLE_DRIVER: return "no Vulkan driver is installed";
    case VK_ERROR_TOO_MANY_OBJECTS: return "the driver allows no more of them";
    case VK_ERROR_INVALID_EXTERNAL_HANDLE: return "the driver cannot import that memory";
    case VK_ERROR_NOT_PERMITTED_KHR: return "this process may not have that priority";
    default: return "an error";
    }
}

sprat_status vulkan_check(VkResult result, const char *call, sprat_error *err) {
    if (result >= 0) return SPRAT_OK;
    bool no_memory = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
    sprat_status status = no_memory ? SPRAT_NO_MEMORY : SPRAT_DEVICE_FAILED;
    error_set(err, status, "%s failed: %s (Vulkan error %d)", call, meaning_of(result), result);
    return status;
}

bool vulkan_is_forked(void) { return drivers_generation && drivers_generation != fork_generation() + 1; }

sprat_status vulkan_refuse_fork(sprat_error *err) {
    error_set(err, SPRAT_UNAVAILABLE,
              "Vulkan was started before this process was forked, and cannot work in it; fork earlier, or spawn");
    return SPRAT_UNAVAILABLE;
}

static sprat_status bind_functions(PFN_vkGetInstanceProcAddr find, VkInstance made, sprat_error *err) {
#define VULKAN_SLOT(name) {#name, offsetof(VulkanFunctions, name)},
    static const SymbolSlot needed[] = {VULKAN_FUNCTIONS(VULKAN_SLOT)},
                            optional[] = {VULKAN_EXTENSION_FUNCTIONS(VULKAN_SLOT)};
    for (int i = 0; i < COUNT(needed) + COUNT(optional); i++) {
        const SymbolSlot *slot = i < COUNT(needed) ? &needed[i] : &optional[i - COUNT(needed)];
        PFN_vkVoidFunction function = find(made, slot->name);
        memcpy((char *)&vulkan + slot->offset, &function, sizeof function);
        if (!function && i < COUNT(needed))
            return error_set(err, SPRAT_UNAVAILABLE, "the Vulkan loader is older than 1.2: it has no %s", slot->name);
    }
    return SPRAT_OK;
}

static sprat_status start(void *library, sprat_error *err) {
    PFN_vkGetInstanceProcAddr find = (PFN_vkGetInstanceProcAddr)dlsym(library, "vkGetInstanceProcAddr");
    PFN_vkCreateInstance create = find ? (PFN_vkCreateInstance)find(NULL, "vkCreateInstance") : NULL;
    if (!create) return error_set(err, SPRAT_UNAVAILABLE, "the Vulkan loader has no vkCreateInstance");
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "sprat",
                                     .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    VkInstance made;
    drivers_generation = fork_generation() + 1;
    VkResult result = create(&info, NULL, &made);
    if (result < 0) return error_set(err, SPRAT_UNAVAILABLE, "%s (Vulkan error %d)", meaning_of(result), result);
    TRY(bind_functions(find, made, err));
    instance = made;
    return SPRAT_OK;
}

sprat_status vulkan_list(VkPhysicalDevice *devices, uint32_t *count, bool *installed, sprat_error *err) {
    void *library;
    TRY(driver_open((const char *const[]){"libvulkan.so.1", "libvulkan.so", NULL}, "Vulkan", &library, err));
    *installed = true;
    if (vulkan_is_forked()) return vulkan_refuse_fork(err);
    lock_delaying_forks(&starting);
    sprat_status status = instance ? SPRAT_OK : start(library, err);
    *count = MOST_VULKAN_DEVICES;
    if (!status && (vulkan.vkEnumeratePhysicalDevices(instance, count, devices) < 0 || !*count))
        status = error_set(err, SPRAT_UNAVAILABLE, "no Vulkan driver has a device");
    unlock_delaying_forks(&starting);
    return status;
}
