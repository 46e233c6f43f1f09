/* The Hugging Face hub's addresses and settings, as huggingface_hub has them. */
#pragma once

#include "support/pool.h"

/* Ends in one slash. */
const char *hub_endpoint(Pool *pool);

/* NULL if there is none. */
const char *hub_token(Pool *pool);
bool hub_is_offline(void);

/* From what follows hf://. Any revision but a commit's hash can move. */
bool hub_resolve(Pool *pool, const char *name, const char **url, bool *can_move, sprat_error *err);

/* With %XX for all but letters, digits and the characters in `kept`. */
char *percent_encode(Pool *pool, const char *text, size_t length, const char *kept);
