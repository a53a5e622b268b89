// The targets of a build that is held to AVX2.
#include "benchmarks/targets/peak_share.hpp"

int main(int argc, char** argv) {
  using bench::at_least, bench::peak_share;
  return bench::print_table({peak_share(2048, 128, at_least(0.75)),
                             peak_share(8192, 128, at_least(0.75)), peak_share(2048, 64, {})},
                            argc, argv);
}
