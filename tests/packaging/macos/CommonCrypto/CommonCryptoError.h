/* zig's macOS headers lack this one. This is all that mimalloc uses of it. */
#pragma once

enum { kCCSuccess = 0 };
