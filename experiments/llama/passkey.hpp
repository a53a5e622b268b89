// Whether a model repeats a key from far back in its prompt, under a way of stretching RoPE.
#pragma once

#include <string>
#include <vector>

#include "experiments/support/progress.hpp"
#include "experiments/support/safetensors.hpp"
#include "methods.hpp"

namespace llama {

// How many of the text's last `answer` tokens are the likeliest after those before them. If all
// are, greedy decoding gives that answer.
Index tokens_recalled(const Model& model, Tokens text, Index answer, const Method& method,
                      support::Progress& progress);

// The tokens are texts end to end. The file has each one's length in 'lengths', its answer's in
// 'answers' and its key's distance in 'distances'. Prints a row of CSV for each method and text.
// Long texts take minutes, so a method stops after a length at which it gets most tokens wrong.
void print_passkey(const Model& model, Tokens tokens, const support::Safetensors& file,
                   const std::vector<std::string>& methods, double headroom);

}  // namespace llama
