// posenc after the macros of Qt and <windows.h>, which it must leave as they were.
#include <algorithm>
#include <complex>
#include <iostream>
#include <limits>
#include <vector>

#define slots
#define signals public
#define emit
#define foreach for
#define forever for (;;)
#ifdef _WIN32
#include <windows.h>
#else
#define small char
#define hyper long long
#define interface struct
#define pascal
#define near
#define far
#define IN
#define OUT
#endif
#define min(a, b) (((a) < (b)) ? (a) : (b))
#define max(a, b) (((a) > (b)) ? (a) : (b))

#include <posenc/hf_config.hpp>

#include "every_encoding.cpp"  // NOLINT(bugprone-suspicious-include)

static_assert(min(1, 2) == 1 && max(1, 2) == 2);
