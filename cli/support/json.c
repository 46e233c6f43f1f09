#include "support/json.h"
#include "support/failure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The bytes of the character that starts here, or 0 if none does. */
static size_t character_size(const char *text) {
    for (size_t size = 1; size <= strnlen(text, 4); size++) {
        json_t *character = json_stringn(text, size);
        if (character) return json_decref(character), size;
    }
    return 0;
}

json_t *json_text(const char *text) {
    if (!text) return json_null();
    json_t *string = json_string(text);
    if (string) return string;
    char *mended = or_exit(malloc(3 * strlen(text) + 1)), *end = mended;
    for (size_t size; *text; text += size ? size : 1)
        end = (size = character_size(text)) ? mempcpy(end, text, size) : stpcpy(end, "\xef\xbf\xbd");
    string = json_stringn(mended, (size_t)(end - mended));
    free(mended);
    return string;
}

json_t *json_figure(double value) { return isfinite(value) ? json_real(value) : json_null(); }

void json_print(FILE *stream, json_t *value) {
    char *text = or_exit(json_dumps(value, JSON_REAL_PRECISION(10))), *rest = text;
    while (rest) {
        fputs(strsep(&rest, "<"), stream);
        fputs(rest ? "\\u003c" : "\n", stream);
    }
    free(text);
    json_decref(value);
}
