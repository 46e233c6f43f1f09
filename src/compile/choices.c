#include "compile/choices.h"

#include "base/file.h"
#include "base/text.h"
#include <stdlib.h>
#include <string.h>

/* A rank means a tile only to the version whose estimates ranked them. Each line after this one has four fields with
 * tabs between: rank, candidates, device and kernel. A later line overrides an earlier, so files can be joined. */
static const char heading[] = "sprat tuning 1, for " SPRAT_VERSION "\n";

static const char *path_of(const Choices *choices) {
    char *name = job_format(choices->job, "%s", choices->target);
    for (char *colon; (colon = strchr(name, ':'));) *colon = '-';
    return job_format(choices->job, "%s/%s.tuning", choices->folder, name);
}

static bool is_about(const Choice *choice, const char *device, const char *kernel, int candidates) {
    return choice->candidates == candidates && !strcmp(choice->kernel, kernel) &&
           (!device || !strcmp(choice->device, device));
}

void choices_set(Choices *choices, Choice choice) {
    int at = 0;
    while (at < choices->list.count &&
           !is_about(&choices->list.items[at], choice.device, choice.kernel, choice.candidates))
        at++;
    if (at == choices->list.count) PUSH(choices->job, choices->list, choice);
    choices->list.items[at] = choice;
}

int choices_rank(const Choices *choices, const char *device, const char *kernel, int candidates) {
    for (int i = 0; i < choices->list.count; i++)
        if (is_about(&choices->list.items[i], device, kernel, candidates)) return choices->list.items[i].rank;
    return 0;
}

static void read_line(Choices *choices, char *line) {
    const char *rank = strsep(&line, "\t"), *candidates = strsep(&line, "\t"), *device = strsep(&line, "\t");
    if (!line) return;
    Choice choice = {device, line, (int)strtol(candidates, NULL, 10), (int)strtol(rank, NULL, 10)};
    if (choice.rank >= 0 && choice.rank < choice.candidates) choices_set(choices, choice);
}

static void unmap(void *file) { file_unmap(file); }

Choices choices_read(Job *job, const char *folder, const char *target) {
    Choices choices = {.job = job, .target = target, .folder = folder};
    MappedFile *file = NEW(job, MappedFile, 1);
    job_defer(job, unmap, file);
    if (!folder || file_map(path_of(&choices), file, NULL) || file->size < sizeof heading ||
        memcmp(file->data, heading, sizeof heading - 1) != 0)
        return choices;
    char *rest = memcpy(NEW(job, char, file->size + 1), file->data, file->size);
    while (rest) read_line(&choices, strsep(&rest, "\n"));
    return choices;
}

sprat_status choices_write(const Choices *choices, sprat_error *err) {
    if (!choices->folder) return SPRAT_OK;
    Text text = {.job = choices->job};
    text_append(&text, heading);
    for (int i = 0; i < choices->list.count; i++) {
        const Choice *choice = &choices->list.items[i];
        text_printf(&text, "%d\t%d\t%s\t%s\n", choice->rank, choice->candidates, choice->device, choice->kernel);
    }
    return file_write(path_of(choices), text.data, text.size, err);
}
