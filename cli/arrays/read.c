#include "arrays/read.h"

#include <errno.h>
#include <string.h>
#include <zip.h>

#define DAMAGED_NPZ "%s: the .npz archive is cut off or damaged"

typedef struct {
    Job *job;
    const char *name; /* for the next arrays, in place of their own; or NULL */
    Arrays arrays;
} Keeper;

static void keep(void *context, const char *name, const sprat_tensor *tensor, const char *unusable) {
    Keeper *keeper = context;
    Job *job = keeper->job;
    PUSH(job, keeper->arrays,
         {keeper->name ? keeper->name : job_format(job, "%s", name),
          tensor ? tensor_copy(job, *tensor) : (sprat_tensor){0}, tensor ? NULL : job_format(job, "%s", unusable)});
}

static void read_member(Keeper *keeper, const char *path, zip_t *zip, const zip_stat_t *member) {
    Job *job = keeper->job;
    const char *place = job_format(job, "%s: %s", path, member->name);
    if (has_suffix(member->name, ".pkl"))
        job_fail(job, SPRAT_DAMAGED, "%s: this is a PyTorch file; save the tensor with numpy.save", place);
    if (!has_suffix(member->name, ".npy")) job_fail(job, SPRAT_DAMAGED, "%s: this member is no .npy file", place);
    char *contents = job_borrow(job, member->size + 1);
    zip_file_t *file = zip_fopen_index(zip, member->index, 0);
    if (!file) job_fail(job, SPRAT_DAMAGED, "%s: %s", place, zip_strerror(zip));
    bool is_whole = zip_fread(file, contents, member->size) == (zip_int64_t)member->size &&
                    zip_fread(file, contents + member->size, 1) == 0; /* the checksum is compared at the end */
    zip_fclose(file);
    if (!is_whole) job_fail(job, SPRAT_DAMAGED, DAMAGED_NPZ, place);
    keeper->name = job_format(job, "%.*s", (int)strlen(member->name) - 4, member->name);
    MUST_IN(job, place, sprat_read_tensors, contents, member->size, 0, keep, keeper);
    job_return(job, contents);
}

static void discard_zip(void *zip) { zip_discard(zip); }

/* A ZIP archive of .npy files. Members that overlap or lie could make a small one fill any amount of memory. */
static void read_npz(Keeper *keeper, const char *path, Span file) {
    enum { MOST_DEFLATE_RATIO = 1032 };
    zip_source_t *source = or_exit(zip_source_buffer_create(file.data, file.size, 0, NULL));
    zip_t *zip = zip_open_from_source(source, ZIP_RDONLY, NULL);
    if (!zip) zip_source_free(source), job_fail(keeper->job, SPRAT_DAMAGED, DAMAGED_NPZ, path);
    job_defer(keeper->job, discard_zip, zip);
    zip_stat_t member;
    for (uint64_t i = 0, room = MOST_DEFLATE_RATIO * file.size; !zip_stat_index(zip, i, 0, &member); i++) {
        if (member.size > room) job_fail(keeper->job, SPRAT_DAMAGED, DAMAGED_NPZ, path);
        read_member(keeper, path, zip, &member);
        room -= member.size;
    }
}

Arrays arrays_parse(Job *job, const char *path, Span file, int container) {
    Keeper keeper = {.job = job};
    if (file.size >= 4 && (!memcmp(file.data, "PK\3\4", 4) || !memcmp(file.data, "PK\5\6", 4)))
        read_npz(&keeper, path, file);
    else
        MUST_IN(job, path, sprat_read_tensors, file.data, file.size, container, keep, &keeper);
    return keeper.arrays;
}

const char *element_name(Job *job, const sprat_declared *declared, int index) {
    const char *name = declared->port->name;
    return declared->container & SPRAT_SEQUENCE ? job_format(job, "%s.%d", name, index) : name;
}

Arrays arrays_read(Job *job, const char *path, const sprat_declared *declared) {
    Span file = read_file(job, path);
    if (!file.data) job_fail(job, SPRAT_IO, "cannot read %s: %s", path, strerror(errno));
    Arrays arrays = arrays_parse(job, path, file, declared ? declared->container : 0);
    job_return(job, (void *)file.data);
    for (int i = 0; declared && i < arrays.count; i++) arrays.items[i].name = element_name(job, declared, i);
    return arrays;
}

Arrays arrays_read_numbered(Job *job, const char *folder, const char *kind, const sprat_declared *const *declared) {
    if (!is_folder(folder)) job_fail(job, SPRAT_IO, "%s: no such folder", folder);
    Arrays all = {0};
    for (int i = 0;; i++) {
        const char *path = job_format(job, "%s/%s_%d.pb", folder, kind, i);
        if (!path_exists(path)) path = job_format(job, "%s/%s_%d.npy", folder, kind, i);
        if (!path_exists(path)) return all;
        Arrays arrays = arrays_read(job, path, declared && *declared ? *declared++ : NULL);
        for (int j = 0; j < arrays.count; j++)
            PUSH(job, all, {arrays.items[j].name, *array_tensor(job, path, &arrays.items[j])});
    }
}
