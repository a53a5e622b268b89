// A part of posenc::compiled: the encodings of a config's layers.
#pragma once

#include "posenc/compiled/hold.hpp"

#include "posenc/impl/hf/make_layer.hpp"

namespace posenc {

template AnyEncoding<float> hf::Config::encoding(Index, Position, AnyEncoding<float>*,
                                                 AnyEncoding<float>*) const;
template AnyEncoding<double> hf::Config::encoding(Index, Position, AnyEncoding<double>*,
                                                  AnyEncoding<double>*) const;

}  // namespace posenc
