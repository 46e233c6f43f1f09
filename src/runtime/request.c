#include "runtime/request.h"

#include <stdlib.h>
#include <string.h>

#define DEVICE_OPS(kind, name, number) &name##_device,
static const DeviceOps *const back_ends[] = {BACK_ENDS(DEVICE_OPS)};

const DeviceOps *back_end_named(const char *name, size_t length) {
    for (int i = 0; i < COUNT(back_ends); i++)
        if (strlen(back_ends[i]->name) == length && !strncmp(back_ends[i]->name, name, length)) return back_ends[i];
    return NULL;
}

static bool is_number(const char *text) {
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits < 5 && !text[digits];
}

const char *next_member(const char *name) {
    while ((name = strchr(name, '+'))) {
        name++;
        if (back_end_named(name, strcspn(name, ":+"))) return name;
    }
    return NULL;
}

bool request_members(const DeviceRequest *pipeline, Members *members) {
    members->count = 0;
    if (strlen(pipeline->members) >= sizeof members->names) return false;
    memcpy(members->names, pipeline->members, strlen(pipeline->members) + 1);
    for (char *name = members->names, *next; name; name = next, members->count++) {
        if ((next = (char *)next_member(name))) next[-1] = 0;
        DeviceRequest *member = &members->items[members->count];
        if (members->count == MOST_MEMBERS || !request_parse(name, member)) return false;
        int turn = 0;
        for (int i = 0; i < members->count; i++) turn += members->items[i].ops == member->ops;
        if (turn && member->index < 0 && !member->ops->runs_on_host) member->index = turn;
        member->context = pipeline->context;
        member->priority = pipeline->priority;
        member->cache_dir = pipeline->cache_dir;
    }
    return true;
}

bool request_parse(const char *name, DeviceRequest *request) {
    if (next_member(name)) {
        *request = (DeviceRequest){.ops = &pipeline_device, .index = -1, .members = name};
        return request_members(request, &(Members){0});
    }
    size_t length = strcspn(name, ":");
    *request = (DeviceRequest){.ops = back_end_named(name, length), .index = -1};
    if (!request->ops || !name[length]) return request->ops;
    const char *detail = name + length + 1;
    if (is_number(detail)) {
        request->index = (int)strtol(detail, NULL, 10);
        return true;
    }
    request->target = name;
    return request->ops->names_target(name);
}

bool is_device_name(const char *name) {
    return !strcmp(name, "auto") || !strcmp(name, "none") || !strcmp(name, "ref") ||
           request_parse(name, &(DeviceRequest){0});
}

static const char *default_device(void) {
    const char *name = secure_getenv("SPRAT_DEVICE");
    return name && *name ? name : "auto";
}

bool device_is(const sprat_options *options, const char *name) {
    return !strcmp(option_text(options, OPTION_DEVICE, default_device()), name);
}

static void add_requests(Job *job, RequestList *requests, const char *name, bool alone) {
    DeviceRequest request;
    if (request_parse(name, &request)) {
        PUSH(job, *requests, request);
    } else if (!is_device_name(name)) {
        job_fail(job, SPRAT_INVALID, "SPRAT_DEVICE is '%s', which is not the name of a device", name);
    } else if (!alone) {
        job_fail(job, SPRAT_INVALID, "device '%s' cannot be given together with others", name);
    } else if (!strcmp(name, "ref")) {
        job_fail(job, SPRAT_UNSUPPORTED, "device 'ref' evaluates ONNX files; it neither runs nor makes artifacts");
    } else if (!strcmp(name, "auto")) {
        for (int i = 0; i < COUNT(back_ends); i++)
            PUSH(job, *requests,
                 (DeviceRequest){.ops = back_ends[i], .index = -1, .automatic = true, .gpu_only = true});
    }
}

RequestList device_requests(Job *job, const sprat_options *options) {
    LIST(const char *) names = {0};
    FOR_OPTIONS (option, options)
        if (option->key == OPTION_DEVICE) PUSH(job, names, option->text);
    if (!names.count) PUSH(job, names, default_device());

    RequestList requests = {0};
    for (int i = 0; i < names.count; i++) add_requests(job, &requests, names.items[i], names.count == 1);
    const Option *context = option_find(options, OPTION_CL_CONTEXT);
    const char *cache = option_text(options, OPTION_CACHE, default_cache_folder(job));
    for (int i = 0; i < requests.count; i++) {
        requests.items[i].context = context ? context->pointer : NULL;
        requests.items[i].priority = (Priority)option_number(options, OPTION_PRIORITY, PRIORITY_NORMAL);
        requests.items[i].cache_dir = cache && *cache ? cache : NULL;
    }
    return requests;
}

static void visit_back_end(const DeviceOps *ops, void (*visit)(void *, const sprat_device_info *), void *context) {
    sprat_error err;
    int count = 0;
    if (ops->count(&count, &(bool){false}, &err) != SPRAT_OK)
        visit(context, &(sprat_device_info){ops->name, err.message, "", "", "", 0, 0});
    for (int i = 0; i < count; i++) {
        DeviceFacts facts = {0};
        bool usable = ops->describe(&(DeviceRequest){.ops = ops, .index = i}, &facts, &err) == SPRAT_OK;
        visit(context,
              &(sprat_device_info){*facts.name ? facts.name : ops->name, usable ? NULL : err.message, facts.description,
                                   facts.target, facts.abilities, facts.units, facts.memory_bytes});
    }
}

void sprat_devices_visit(void (*visit)(void *context, const sprat_device_info *device), void *context) {
    for (int i = 0; visit && i < COUNT(back_ends); i++) visit_back_end(back_ends[i], visit, context);
}
