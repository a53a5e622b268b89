// compare_builds FIRST.so SECOND.so [flags of the table]: the first module's time over the
// second's, for each workload, with both in one process and taking turns.
#include <dlfcn.h>

#include "benchmarks/builds/workloads.hpp"
#include "benchmarks/targets/table.hpp"

namespace {

const std::vector<bench::Workload>& load(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* list = library ? dlsym(library, "bench_workloads") : nullptr;
  if (!list) throw std::runtime_error(dlerror());
  return *reinterpret_cast<decltype(&bench_workloads)>(list)();
}

}  // namespace

int main(int argc, char** argv) try {
  posenc::require(argc >= 3, "name two modules, or run `scripts/bench builds`");
  const auto& first = load(argv[1]);
  const auto& second = load(argv[2]);
  std::vector<bench::Row> rows;
  for (std::size_t i = 0; i < first.size(); ++i) {
    rows.push_back({first[i].name, "time of first / second", {}, [&, i](const bench::Run& run) {
                      return run.time_ratio(first[i].prepare(run.shrink),
                                            second.at(i).prepare(run.shrink));
                    }});
  }
  argv[2] = argv[0];
  return bench::print_table(rows, argc - 2, argv + 2);
} catch (const std::exception& error) {
  std::fprintf(stderr, "compare_builds: %s\n", error.what());
  return 1;
}
