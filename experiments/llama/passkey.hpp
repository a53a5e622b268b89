// Whether a model repeats keys from far back in its prompt, under a way of stretching RoPE.
#pragma once

#include <vector>

#include "methods.hpp"

namespace llama {

// The tokens are a text and then its questions, of the sizes in `questions`. Question i ends in its
// answer, of answers[i] tokens. Returns how many of those are the likeliest after the tokens before
// them. If all are, greedy decoding gives that answer.
std::vector<Index> tokens_recalled(const Model& model, Tokens tokens, Sizes questions,
                                   Sizes answers, const Method& method);

}  // namespace llama
