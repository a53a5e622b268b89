// All of RoPE's built-in scalings.
//
//   pe::Rope<float>(128, pe::Pairing::halves, {.scaling = pe::scaling::Ntk{.factor = 8}});
#pragma once

#include "posenc/encodings/scalings/linear.hpp"
#include "posenc/encodings/scalings/llama3.hpp"
#include "posenc/encodings/scalings/long_rope.hpp"
#include "posenc/encodings/scalings/ntk.hpp"
#include "posenc/encodings/scalings/power.hpp"
#include "posenc/encodings/scalings/proportional.hpp"
#include "posenc/encodings/scalings/truncated.hpp"
#include "posenc/encodings/scalings/yarn.hpp"
