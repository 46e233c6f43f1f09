/* What differs between systems. The rest of the source is written for Linux, and on macOS the build puts this header
 * before every file, so that the same names serve there. */
#pragma once

#ifdef __APPLE__
#include "base/system/macos.h"
#else
#include "base/system/linux.h"
#endif
