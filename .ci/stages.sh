# shellcheck shell=bash disable=SC2154
# The stages of .ci/run, one function each.

compile_flags=(-std=c++20 -Wall -Wextra -Werror -Iinclude -isystem /usr/include/eigen3)
only_tests=(-DPOSENC_BUILD_EXAMPLES=OFF -DPOSENC_BUILD_BENCHMARKS=OFF)
eigen_5=-DEigen3_DIR=$tools/share/eigen3/cmake

# tracked PATHSPEC...: the project's files, committed or not.
tracked() { git ls-files --cached --others --exclude-standard -- "$@"; }

stage_tests() { scripts/test; }

stage_programs() {
  build all
  [[ -x $build_dir/examples/sharded_attention ]] || die "CMake did not find MPI"
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
    ctest --test-dir "$build_dir" --label-exclude unit --no-tests=error --output-on-failure
  scripts/demo
  scripts/bench --smoke
}

# build_subset NAME TARGET COMPILER FLAGS [CMAKE_ARGUMENT...]: one test file, with assertions on.
build_subset() {
  quietly cmake -S . -B "$work/$1" "${only_tests[@]}" -DPOSENC_WERROR=ON -DPOSENC_NATIVE=OFF \
    -DPOSENC_OPENMP=OFF -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER="$3" \
    -DCMAKE_CXX_FLAGS="-O1 $4" "${@:5}"
  quietly cmake --build "$work/$1" --target "$2" --parallel 1
}

# kernels NAME COMPILER FLAGS [CMAKE_ARGUMENT...]
kernels() {
  build_subset "$1" kernels_test "${@:2}"
  "$work/$1/tests/kernels_test" --gtest_brief=1
}

stage_avx2() { kernels avx2 clang++ "-march=x86-64-v3" "$eigen_5" -DPOSENC_OPENMP=ON; }
stage_sse2() { kernels sse2 g++ "-march=x86-64" "$eigen_5"; }
stage_scalar() { kernels scalar g++ "-DEIGEN_DONT_VECTORIZE -fno-exceptions -fno-rtti"; }

# Clang 14's sanitizers cannot start under the widest address randomisation, hence setarch.
stage_sanitizers() {
  build_subset sanitizers kernels_test clang++ \
    "-march=native -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all"
  setarch -R "$work/sanitizers/tests/kernels_test" --gtest_brief=1
}

stage_threads() {
  build_subset threads threads_test clang++ "-gline-tables-only -fsanitize=thread"
  setarch -R "$work/threads/tests/threads_test" --gtest_brief=1
}

# GoogleTest is built for AArch64 through the fetch fallback, pointed at Debian's copy of its source.
stage_neon() {
  build_subset neon kernels_test aarch64-linux-gnu-g++ "" \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON -DFETCHCONTENT_SOURCE_DIR_GTEST=/usr/src/googletest
  qemu-aarch64 -L /usr/aarch64-linux-gnu "$work/neon/tests/kernels_test" --gtest_brief=1
}

# consumer NAME FLAGS CMAKE_ARGUMENT...
consumer() {
  say "Consumer by $1, with $2"
  quietly cmake -S tests/consumer -B "$work/consumers/$1" -DCMAKE_CXX_FLAGS="$2" "${@:3}"
  quietly cmake --build "$work/consumers/$1" --parallel 1
  "$work/consumers/$1/consumer"
}

stage_consumers() {
  local prefix=$work/consumers/prefix
  rm -rf "$work/consumers"
  quietly cmake --preset install
  quietly cmake --install build/install --prefix "$prefix"
  consumer find_package "-O3" -DCMAKE_PREFIX_PATH="$prefix"
  consumer FetchContent "-O3 -march=native" \
    -DPOSENC_GIT_URL="file://$root" -DPOSENC_GIT_TAG="$(git rev-parse HEAD)"
  for flags in "-O2" "-O2 -march=native"; do
    say "Consumer by include path, with $flags"
    # shellcheck disable=SC2086
    g++ "${compile_flags[@]}" $flags tests/consumer/*.cpp -o "$work/consumers/bare"
    "$work/consumers/bare"
  done
}

stage_headers() {
  local header source compile=(clang++ "${compile_flags[@]}" -x c++)
  echo '#include <Eigen/Core>' >"$work/eigen.hpp"
  "${compile[@]}" -x c++-header -fpch-instantiate-templates "$work/eigen.hpp" -o "$work/eigen.pch"
  for header in $(tracked 'include/*.hpp'); do
    source="#include <${header#include/}>"
    # The precompiled Eigen goes only to a header that includes Eigen anyway, so it hides nothing.
    local eigen=()
    if [[ $("${compile[@]}" -M - <<<"$source") == */Eigen/Core* ]]; then
      eigen=(-include-pch "$work/eigen.pch")
    fi
    "${compile[@]}" "${eigen[@]}" -fsyntax-only - <<<"$source"
  done
  echo "$(tracked 'include/*.hpp' | wc -l) headers compile alone"
}

stage_errors() {
  tests/compile_errors/check g++ "${compile_flags[@]}"
  tests/compile_errors/check clang++ "${compile_flags[@]}"
}

stage_docs() { tracked '*.md' | xargs python3 .ci/check_docs.py; }

stage_lint() {
  tracked '*.hpp' '*.cpp' | xargs clang-format --dry-run --Werror
  ruff check .
  ruff format --check .
  # A folder at a time, as scripts import their neighbours by bare names.
  tracked '*.py' ':!tests/' | xargs -n 1 dirname | sort -u | xargs -n 1 mypy
  git grep --untracked -lE '^#(!/usr/bin/env bash| shellcheck shell)' | xargs shellcheck
  "$tools/bin/actionlint"
}

# Eigen dominates each run, so a folder's files that have no entry point share a translation unit.
stage_tidy() {
  local file unit status=0
  rm -rf "$work/tidy"
  mkdir "$work/tidy"
  for file in $(tracked '*.cpp' ':!tests/compile_errors'); do
    unit=${file%/*}.cpp
    if grep -qE '^int main\(|LLVMFuzzerTestOneInput' "$file"; then unit=$file; fi
    echo "#include \"$root/$file\"" >>"$work/tidy/${unit//\//-}"
  done
  for unit in "$work"/tidy/*.cpp; do
    quietly clang-tidy --quiet --config-file=.clang-tidy "$unit" -- -std=c++20 -w -fopenmp \
      -I"$root" -I"$root/include" -isystem /usr/include/eigen3 \
      -isystem "$(mpicxx --showme:incdirs | cut -d' ' -f1)" -DOMPI_SKIP_MPICXX \
      -DPOSENC_FIXTURES='""' -DPOSENC_DEFAULT_TEXT='""' || status=1
  done
  return "$status"
}
