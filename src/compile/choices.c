#include "compile/choices.h"

#include "base/file.h"
#include "base/text.h"
#include <stdlib.h>
#include <string.h>

/* A heading says what the lines after it hold, with tabs between the fields. A later line overrides an earlier, so
 * files can be joined.
 *   1: rank, number of candidates, device, kernel
 *   2: candidate, device, kernel */
static const char *const headings[] = {NULL, "sprat tuning 1, for 0.1.0", "sprat tuning 2"};

static const char *path_of(const Choices *choices) {
    char *name = job_format(choices->job, "%.*s", (int)strcspn(choices->target, "+"), choices->target);
    for (char *colon; (colon = strchr(name, ':'));) *colon = '-';
    return job_format(choices->job, "%s/%s.tuning", choices->folder, name);
}

/* `candidates` is 0 for a choice by name. */
static Choice *find(const Choices *choices, const char *device, const char *kernel, int candidates) {
    for (int i = 0; i < choices->list.count; i++) {
        Choice *choice = &choices->list.items[i];
        if (choice->candidates == candidates && !strcmp(choice->kernel, kernel) &&
            (!device || !strcmp(choice->device, device)))
            return choice;
    }
    return NULL;
}

void choices_set(Choices *choices, Choice choice) {
    Choice *earlier = find(choices, choice.device, choice.kernel, choice.candidates);
    if (earlier)
        *earlier = choice;
    else
        PUSH(choices->job, choices->list, choice);
}

int choices_rank(const Choices *choices, const char *device, const Question *question) {
    const Ranking *today = &question->today, *released = &question->released;
    const Choice *choice = find(choices, device, today->kernel, 0);
    if (!choice && released->count) choice = find(choices, device, released->kernel, released->count);
    for (int rank = 0; choice && rank < today->count; rank++)
        if (!strcmp(today->names[rank], choice->name ? choice->name : released->names[choice->rank])) return rank;
    return 0;
}

static void read_line(Choices *choices, int format, char *line) {
    Choice choice = {0};
    const char *first = strsep(&line, "\t"), *candidates = format == 1 ? strsep(&line, "\t") : NULL;
    choice.device = strsep(&line, "\t");
    if (!(choice.kernel = line)) return;
    if (candidates) {
        choice.rank = (int)strtol(first, NULL, 10);
        choice.candidates = (int)strtol(candidates, NULL, 10);
    } else {
        choice.name = first;
    }
    if (choice.name || (choice.rank >= 0 && choice.rank < choice.candidates)) choices_set(choices, choice);
}

static void unmap(void *file) { file_unmap(file); }

Choices choices_read(Job *job, const char *folder, const char *target) {
    Choices choices = {.job = job, .target = target, .folder = folder};
    MappedFile *file = NEW(job, MappedFile, 1);
    job_defer(job, unmap, file);
    if (!folder || file_map(path_of(&choices), file, NULL) || !file->size) return choices;
    char *rest = memcpy(NEW(job, char, file->size + 1), file->data, file->size);
    for (int format = 0; rest;) {
        char *line = strsep(&rest, "\r\n");
        if (!strncmp(line, "sprat tuning ", strlen("sprat tuning ")))
            for (format = COUNT(headings) - 1; format && strcmp(line, headings[format]) != 0;) format--;
        else if (format)
            read_line(&choices, format, line);
    }
    return choices;
}

/* A rank becomes a name only once its kernel is compiled, so the choices of version 0.1 stay as they are. */
sprat_status choices_write(const Choices *choices, sprat_error *err) {
    if (!choices->folder) return SPRAT_OK;
    Text ranks = {.job = choices->job}, names = ranks, text = ranks;
    for (int i = 0; i < choices->list.count; i++) {
        const Choice *c = &choices->list.items[i];
        if (c->name)
            text_printf(&names, "%s\t%s\t%s\n", c->name, c->device, c->kernel);
        else
            text_printf(&ranks, "%d\t%d\t%s\t%s\n", c->rank, c->candidates, c->device, c->kernel);
    }
    if (ranks.size) text_printf(&text, "%s\n%s", headings[1], text_string(&ranks));
    text_printf(&text, "%s\n%s", headings[2], text_string(&names));
    return file_write(path_of(choices), text.data, text.size, err);
}
