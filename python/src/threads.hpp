// Which threads run a call. The extension links no OpenMP, so that a process never holds two.
#pragma once

#include "posenc/core/executor.hpp"

namespace binding {

/// Runs on up to `threads` threads, the caller among them. Make it while holding the GIL.
posenc::Executor executor_of(posenc::Index threads);

}  // namespace binding
