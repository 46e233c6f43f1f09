/* The Hugging Face hub's addresses and settings, as huggingface_hub has them. */
#pragma once

#include "support/files.h"

/* Ends in one slash. */
const char *hub_endpoint(Job *job);

/* NULL if there is none. */
const char *hub_token(Job *job);
bool hub_is_offline(void);

/* The URL, from what follows hf://. Any revision but a commit's hash can move. */
const char *hub_resolve(Job *job, const char *name, bool *can_move);

/* With %XX for all but letters, digits and the characters in `kept`. */
char *percent_encode(Job *job, const char *text, size_t length, const char *kept);
