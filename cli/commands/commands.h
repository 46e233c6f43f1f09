/* A function for each command. */
#pragma once

#include "arguments.h"

#define COMMAND_DECLARATION(id, name, ...) bool command_##name(Pool *pool, Arguments *arguments, sprat_error *err);
COMMANDS(COMMAND_DECLARATION)
