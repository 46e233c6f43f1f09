/* A function for each command. */
#pragma once

#include "arguments.h"

#define COMMAND_DECLARATION(id, name, ...) void command_##name(Job *job, Arguments *arguments);
COMMANDS(COMMAND_DECLARATION)
