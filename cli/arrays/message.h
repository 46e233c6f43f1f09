/* Builds a Protocol Buffers message in memory, to learn its size. */
#pragma once

#include "support/wire.h"

typedef struct {
    FILE *stream;
    char *data;
    size_t size;
} Message;

/* Returns message->stream. */
FILE *message_begin(Message *message);

/* Writes the message as a field of another, and frees it. */
void message_end(Message *message, FILE *parent, int field);
