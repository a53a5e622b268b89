// The command line. It deals in token ids; scripts/llama downloads, tokenises and calls it.
#include <CLI/CLI.hpp>
#include <cstdio>
#include <iostream>

#include "decode.hpp"
#include "perplexity.hpp"
#include "support/safetensors.hpp"

namespace llama {
namespace {

bool check(const Model& model, Tokens prompt, const support::Safetensors& reference) {
  constexpr double tolerance = 1e-3;
  const Index length = std::ssize(prompt);
  const Matrix expected = reference.matrix<float>("logits", length, model.embedding.rows());
  const Matrix found = logits(model, Decoder(model, length).feed(prompt));
  const double error = (found - expected).cwiseAbs().maxCoeff<Eigen::PropagateNaN>();

  const std::vector<Token> wanted = reference.values<Token>("greedy");
  const std::vector<Token> tokens = greedy(model, prompt, std::ssize(wanted));
  const auto same = std::mismatch(tokens.begin(), tokens.end(), wanted.begin()).first;

  std::printf("Logits of %td tokens differ from transformers' by at most %.1e (limit %.0e).\n",
              length, error, tolerance);
  std::printf("Greedy decoding gives the same tokens for %td of %zu steps.\n",
              same - tokens.begin(), tokens.size());
  return error <= tolerance && same == tokens.end();
}

// A row for each stretch of half the trained length, printed as its method finishes.
void print_perplexity(const Model& model, Tokens tokens, const std::vector<std::string>& methods) {
  pe::require(tokens.size() >= 2, "perplexity needs a text of at least 2 tokens");
  const Index trained = trained_length(model);
  std::puts("method,trained_length,begin,end,perplexity");
  for (const std::string& method : methods) {
    const Eigen::ArrayXd losses = token_losses(model, tokens, method);
    for (Index begin = 0; begin < losses.size(); begin += trained / 2) {
      const Index count = std::min(trained / 2, losses.size() - begin);
      std::printf("%s,%td,%td,%td,%.6g\n", method.c_str(), trained, begin, begin + count,
                  std::exp(losses.segment(begin, count).mean()));
    }
    std::fflush(stdout);
  }
}

int run(int argc, char** argv) {
  std::string folder;
  std::string input;
  Index count = 64;
  std::vector<std::string> methods = method_names();

  CLI::App app("Runs a Llama-architecture model on posenc.");
  app.require_subcommand(1);
  const auto add_command = [&](const char* name, const char* description) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("model", folder, "A folder with config.json and model.safetensors")
        ->required();
    command->add_option("input", input, "A safetensors file with the ids as 'tokens'")->required();
    return command;
  };
  CLI::App* generate = add_command("generate", "Print the ids that greedy decoding adds");
  generate->add_option("--count", count, "Tokens to add")->check(CLI::Range(1, 100000));
  CLI::App* perplexity = add_command("perplexity", "Print perplexity by position, as CSV");
  perplexity->add_option("--methods", methods, "Default: all")->check(CLI::IsMember(methods));
  add_command("check", "Compare with the input's 'logits' and 'greedy', from transformers");
  CLI11_PARSE(app, argc, argv);

  const support::Safetensors file(input);
  const std::vector<Token> tokens = file.values<Token>("tokens");
  const Model model = load(folder);
  if (*generate) {
    for (const Token token : greedy(model, tokens, count)) std::cout << token << '\n';
  } else if (*perplexity) {
    print_perplexity(model, tokens, methods);
  } else if (!check(model, tokens, file)) {
    return 1;
  }
  return 0;
}

}  // namespace
}  // namespace llama

int main(int argc, char** argv) try {
  return llama::run(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "llama: %s\n", error.what());
  return 1;
}
