// Defines all that the public headers only declare.
#pragma once

#include "posenc/impl/backward/driver.hpp"
#include "posenc/impl/base/copy_matrix.hpp"
#include "posenc/impl/cache/handle.hpp"
#include "posenc/impl/encode/convolution.hpp"
#include "posenc/impl/encode/driver.hpp"
#include "posenc/impl/forward/cached.hpp"
#include "posenc/impl/forward/merge.hpp"
#include "posenc/impl/reference/driver.hpp"
#include "posenc/impl/simd/dispatch.hpp"
#include "posenc/impl/terms/bias_forms.hpp"
#include "posenc/impl/terms/counts.hpp"
#include "posenc/impl/terms/key_content.hpp"
#include "posenc/impl/terms/ramps.hpp"
#include "posenc/impl/terms/slots.hpp"
#include "posenc/impl/weights/driver.hpp"
