// From a Hugging Face config.json to each layer's encoding and options. Needs nlohmann/json.
//
//   auto layer = hf::read_config("models/llama").layer<float>(index, tokens_in_use);
//   attention(q, k, v, out, layer.encoding, layer.options);
//
// Nothing is guessed: what is unknown, missing or ill-typed is an Error naming the file and key.
#pragma once

#include "posenc/platform/hide_macros.hpp"

#include "posenc/hf/config.hpp"
#include "posenc/posenc.hpp"

// CMake defines the second where posenc::compiled was built without nlohmann/json.
#if !defined(POSENC_COMPILED) || defined(POSENC_COMPILED_WITHOUT_CONFIGS)
#include "posenc/impl/hf/config.hpp"
#endif

#include "posenc/platform/restore_macros.hpp"
