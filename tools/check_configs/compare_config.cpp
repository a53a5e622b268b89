// The C++ half of check.py. Reads a config, and from standard input transformers' record of it (or
// null). Prints JSON: the reason for a refusal, or the differences.
#include <iostream>

#include "support/config_record.hpp"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: compare_config CONFIG < RECORD\n";
    return 2;
  }
  const auto record = nlohmann::json::parse(std::cin);
  nlohmann::json result = nlohmann::json::object();
  try {
    const posenc::hf::Config config = posenc::hf::read_config(argv[1]);
    if (!record.is_null()) {
      const support::ConfigComparison comparison(config, record);
      result = {{"differences", comparison.differences()}, {"error", comparison.largest_error()}};
    }
  } catch (const posenc::Error& error) {
    result["refusal"] = error.what();
  }
  std::cout << result << '\n';
}
