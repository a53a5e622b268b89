// The C++ half of check.py. Each line of its input is a request in JSON, with a config's `text`,
// and maybe a `part` and a `plan`. It answers in a line: a refusal, or what posenc makes of it.
#include <iostream>

#include "tools/check_configs/config_facts.hpp"

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    const auto request = nlohmann::json::parse(line);
    nlohmann::json answer;
    try {
      posenc::hf::Config config = posenc::hf::parse_config(request["text"].get<std::string>(), "");
      answer["parts"] = config.parts();
      if (request.contains("part")) config = config.part(request["part"].get<std::string>());
      answer["summary"] = support::summary(config);
      if (request.contains("plan"))
        answer["facts"] = support::ConfigFacts(config, request["plan"]).all();
    } catch (const posenc::Error& error) {
      answer["refusal"] = error.what();
    }
    std::cout << answer << std::endl;
  }
}
