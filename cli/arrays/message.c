#include "arrays/message.h"
#include "support/pool.h"

#include <stdlib.h>

FILE *message_begin(Message *message) {
    message->stream = or_exit(open_memstream(&message->data, &message->size));
    return message->stream;
}

void message_end(Message *message, FILE *parent, int field) {
    bool failed = ferror(message->stream) | fclose(message->stream);
    wire_begin_bytes(parent, field, message->size);
    fwrite(or_exit(failed ? NULL : message->data), 1, message->size, parent);
    free(message->data);
}
