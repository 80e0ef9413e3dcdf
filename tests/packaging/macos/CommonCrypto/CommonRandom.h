/* zig's macOS headers lack this one. This is all that mimalloc uses of it; the function is in libSystem. */
#pragma once

#include <stddef.h>

int CCRandomGenerateBytes(void *bytes, size_t count);
