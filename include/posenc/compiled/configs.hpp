// A part of posenc::compiled: the reader of configs, which needs nlohmann/json.
#pragma once

#include "posenc/compiled/hold.hpp"

#include "posenc/impl/hf/config.hpp"
