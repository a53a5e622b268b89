// <windows.h> defines min and max as macros. The headers that users include hide them until
// restore_macros.hpp. Other headers' macros, such as Qt's slots, are names that posenc avoids.
#include "posenc/platform/standard.hpp"

#pragma push_macro("min")
#pragma push_macro("max")
#undef min
#undef max
