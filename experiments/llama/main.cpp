// The command line. It deals in token ids; scripts/llama downloads, tokenises and calls it.
#include <CLI/CLI.hpp>
#include <cstdio>
#include <iostream>

#include "decode.hpp"
#include "divergence.hpp"
#include "experiments/support/safetensors.hpp"
#include "methods.hpp"
#include "passkey.hpp"
#include "perplexity.hpp"
#include "serve.hpp"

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

// A row of CSV for each stretch of half the trained length.
void print_perplexity(const Model& model, Tokens tokens, const std::string& method) {
  pe::require(tokens.size() >= 2, "perplexity needs a text of at least 2 tokens");
  const Index trained = trained_length(model);
  const Eigen::ArrayXd losses = token_losses(model, tokens, method);
  for (Index begin = 0; begin < losses.size(); begin += trained / 2) {
    const Index count = std::min(trained / 2, losses.size() - begin);
    std::printf("%s,%td,%td,%td,%.6g\n", method.c_str(), trained, begin, begin + count,
                std::exp(losses.segment(begin, count).mean()));
  }
}

// Prints each reply on a line. Returns whether each is what its prompt gives alone.
bool print_batch(const Model& model, Tokens tokens, const std::vector<Token>& lengths,
                 Index count) {
  std::vector<Request> requests;
  for (const Index length : lengths) {
    const Tokens prompt = take_tokens(tokens, length);
    requests.push_back({{prompt.begin(), prompt.end()}, count});
  }
  const Served served = serve(model, requests);
  std::size_t same = 0;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    same += served.replies[i] == greedy(model, requests[i].prompt, count);
    for (const Token token : served.replies[i]) std::cout << token << ' ';
    std::cout << '\n';
  }
  std::cerr << served.steps << " steps; " << served.shared_tokens << " prompt tokens were shared; "
            << same << " of " << requests.size() << " replies are what the prompt gives alone.\n";
  return same == requests.size();
}

void print_divergences(const Model& model, Tokens tokens) {
  const std::vector<Divergence> rows = cache_divergences(model, tokens);
  std::puts("| Cache | Mean KL divergence from float | Same likeliest token |\n|---|---|---|");
  for (const Divergence& row : rows)
    std::printf("| %s | %.1e | %.1f%% |\n", row.storage.c_str(), row.mean_kl, 100 * row.same_top);
}

int run(int argc, char** argv) {
  std::string folder;
  std::string input;
  Index count = 64;
  Method method{"rope"};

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
  CLI::App* batch = add_command("batch", "The same for several prompts, of the input's 'lengths'");
  for (CLI::App* command : {generate, batch})
    command->add_option("--count", count, "Tokens to add")->check(CLI::Range(1, 100000));
  CLI::App* caches = add_command("caches", "Print how far narrower caches move the predictions");
  CLI::App* perplexity = add_command("perplexity", "Print perplexity by position, as CSV");
  CLI::App* passkey =
      add_command("passkey", "Print how many tokens of each of the input's 'answers' are recalled");
  for (CLI::App* command : {perplexity, passkey})
    command->add_option("--method", method.name,
                        "One that `methods` prints; passkey has no window");
  passkey->add_option("--headroom", method.headroom,
                      "Multiplies the factors past the trained length");
  const CLI::App* methods = app.add_subcommand("methods", "Print the names of the methods");
  add_command("check", "Compare with the input's 'logits' and 'greedy', from transformers");
  CLI11_PARSE(app, argc, argv);
  if (*methods) {
    for (const std::string& name : perplexity_methods()) std::cout << name << '\n';
    return 0;
  }

  const support::Safetensors file(input);
  const std::vector<Token> tokens = file.values<Token>("tokens");
  const Model model = load(folder);
  if (*generate) {
    for (const Token token : greedy(model, tokens, count)) std::cout << token << '\n';
  } else if (*batch) {
    return print_batch(model, tokens, file.values<Token>("lengths"), count) ? 0 : 1;
  } else if (*caches) {
    print_divergences(model, tokens);
  } else if (*perplexity) {
    print_perplexity(model, tokens, method.name);
  } else if (*passkey) {
    const auto questions = file.values<Token>("questions"), answers = file.values<Token>("answers");
    for (const Index right : tokens_recalled(model, tokens, questions, answers, method))
      std::cout << right << '\n';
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
