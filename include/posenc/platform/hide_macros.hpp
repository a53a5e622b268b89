// <windows.h> and Qt define these names as macros. The headers that users include hide them until
// restore_macros.hpp. Their other macros are names that posenc avoids.
#include "posenc/platform/standard.hpp"

#pragma push_macro("min")
#pragma push_macro("max")
#pragma push_macro("slots")
#undef min
#undef max
#undef slots
