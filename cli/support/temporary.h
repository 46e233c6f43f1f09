/* The program's own temporary folder, which it leaves behind only if it is killed outright. */
#pragma once

/* Makes the folder, and points TMPDIR at it, so that it also takes what the library and the compilers write. A signal
 * that ends the program removes it and the drafts. */
void temporary_begin(void);
void temporary_end(void);

/* NULL if it could not be made. */
const char *temporary_folder(void);
