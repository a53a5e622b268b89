# shellcheck shell=bash disable=SC2154
# The stages of .ci/run, one function each. Those that run the kernel tests on another platform are
# in platforms.sh.

compile_flags=(-std=c++20 -Wall -Wextra -Werror -Iinclude -isystem /usr/include/eigen3)

# tracked PATHSPEC...: the project's files, committed or not.
tracked() { git ls-files --cached --others --exclude-standard -- "$@"; }

stage_tests() { scripts/test; }

# run_examples BUILD_FOLDER
run_examples() {
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
    ctest --test-dir "$1" --label-exclude unit --no-tests=error --output-on-failure
}

stage_programs() {
  build all
  [[ -x $build_dir/examples/sharded_attention ]] || die "CMake did not find MPI"
  run_examples "$build_dir"
  scripts/demo
  scripts/bench --smoke
}

# The whole suite again, on the tiers below the machine's best.
stage_tiers() {
  build posenc_tests
  local cap
  for cap in "${tiers[@]:0:${#tiers[@]}-1}"; do
    POSENC_MAX_ISA=$cap "$build_dir/tests/posenc_tests" --gtest_brief=1
  done
  # These two differ from the others only in their products of integers.
  for cap in avxvnni avx512bw; do
    POSENC_MAX_ISA=$cap "$build_dir/tests/posenc_tests" --gtest_brief=1 \
      --gtest_filter='Int8.*:Int16.*:Centres.*:Layout.*'
  done
}

# consumer NAME TARGET CMAKE_ARGUMENT...
consumer() {
  local folder=$work/consumers/$1-$2
  say "Consumer by $1, of posenc::$2"
  rm -rf "$folder"
  quietly cmake -S tests/consumer -B "$folder" -DPOSENC_TARGET="posenc::$2" "${@:3}"
  quietly cmake --build "$folder" --parallel 1
  "$folder/consumer"
}

# installed_consumer TARGET CMAKE_ARGUMENT...
installed_consumer() {
  local prefix=$work/consumers/prefix-$1
  rm -rf "$prefix"
  quietly cmake --preset install -B "$prefix.build"
  quietly cmake --install "$prefix.build" --prefix "$prefix"
  consumer find_package "$1" -DCMAKE_PREFIX_PATH="$prefix" "${@:2}"
}

# fetching_consumer TARGET CMAKE_ARGUMENT...
fetching_consumer() {
  consumer FetchContent "$@" -DPOSENC_GIT_URL="file://$root" -DPOSENC_GIT_TAG="$(git rev-parse HEAD)"
}

stage_consumers() {
  installed_consumer posenc -DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON
  g++ "${compile_flags[@]}" -fsyntax-only -x c++ - <<<'#include <posenc/compiled.hpp>'
}

stage_more_consumers() {
  say "Consumer without CMake"
  g++ "${compile_flags[@]}" -x c++ -c - -o "$work/posenc.o" <<<'#include <posenc/compiled.hpp>'
  g++ "${compile_flags[@]}" -DPOSENC_COMPILED examples/first_use.cpp "$work/posenc.o" -o "$work/plain"
  "$work/plain"
  installed_consumer compiled -DCMAKE_BUILD_TYPE=Debug -DOWN_FLAGS="-march=native -fopenmp"
  fetching_consumer compiled -DOWN_EIGEN="$tools/include/eigen3"
  # With no Eigen to be found, a folder stands in for posenc's download of it.
  fetching_consumer posenc -DCMAKE_CXX_FLAGS="-O3 -march=native" \
    -DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON -DFETCHCONTENT_SOURCE_DIR_EIGEN3=/usr/include/eigen3
}

# mixed_objects NAME FLAG...: tests/other_builds/mixed_flags.cpp as two objects, with these flags.
mixed_objects() {
  local compile=(g++ "${compile_flags[@]}" "${@:2}" -c tests/other_builds/mixed_flags.cpp)
  "${compile[@]}" -o "$work/mixed/$1-plain.o"
  "${compile[@]}" -march=native -DSECOND_FILE -o "$work/mixed/$1-native.o"
}

# run_mixed PLAIN_NAME NATIVE_NAME: links them in both orders.
run_mixed() {
  local plain=$work/mixed/$1-plain.o native=$work/mixed/$2-native.o
  g++ "$plain" "$native" -o "$work/mixed/program" && "$work/mixed/program" &&
    g++ "$native" "$plain" -o "$work/mixed/program" && "$work/mixed/program"
}

stage_mixed_flags() {
  mkdir -p "$work/mixed"
  mixed_objects fast -O2
  mixed_objects debug -O0
  run_mixed fast fast
  run_mixed debug debug
  run_mixed fast debug
  run_mixed debug fast
  mixed_objects aligned -DMATRICES -DEIGEN_MAX_ALIGN_BYTES=64
  run_mixed aligned aligned
  mixed_objects matrices -DMATRICES
  [[ $(run_mixed matrices matrices 2>&1) == *"multiple definition"*posenc_needs_one_march* ]] ||
    die "files that align Eigen's matrices differently were linked"
}

# What else a user's build may bring: macros, warnings, integer types, another standard library.
stage_surroundings() {
  local strict=(-Wpedantic -Wshadow -Wsign-conversion) compiler flag
  for compiler in g++ clang++; do
    "$compiler" "${compile_flags[@]}" "${strict[@]}" "$macos_types" -fsyntax-only \
      tests/other_builds/foreign_macros.cpp
  done
  clang++ "${compile_flags[@]}" -stdlib=libc++ tests/other_builds/every_encoding.cpp -o "$work/libcxx"
  "$work/libcxx"
  for flag in -fexceptions -fno-exceptions; do
    g++ "${compile_flags[@]}" -O2 "$flag" -c tests/other_builds/mixed_exceptions.cpp -o "$work/$flag.o"
  done
  g++ "$work/-fexceptions.o" -o "$work/catches" && "$work/catches"
  [[ $(g++ "$work/-fno-exceptions.o" "$work/-fexceptions.o" -o "$work/catches" 2>&1) == \
    *"multiple definition"*posenc_needs_exceptions* ]] ||
    die "files with and without exceptions were linked"
  for flag in -fno-honor-nans -fno-honor-infinities; do
    [[ $(clang++ "${compile_flags[@]}" -O2 "$flag" -DPOSENC_COMPILED -c examples/first_use.cpp \
      -o /dev/null 2>&1) == *"posenc needs IEEE arithmetic"* ]] || die "$flag was not refused"
  done
}

stage_headers() {
  local header source compile=(clang++ "${compile_flags[@]}" -DPOSENC_COMPILED -x c++) headers
  python3 .ci/check_layers.py
  # Those left out are the engine, and pieces of other headers.
  headers=$(tracked 'include/*.hpp' | grep -vE '/impl/|/restore_macros|/leaf_list|/compiled[/.]')
  echo '#include <Eigen/Core>' >"$work/eigen.hpp"
  "${compile[@]}" -x c++-header -fpch-instantiate-templates "$work/eigen.hpp" -o "$work/eigen.pch"
  for header in $headers; do
    source="#include <${header#include/}>"
    # The precompiled Eigen goes only to a header that includes Eigen anyway, so it hides nothing.
    local eigen=()
    if [[ $("${compile[@]}" -M - <<<"$source") == */Eigen/Core* ]]; then
      eigen=(-include-pch "$work/eigen.pch")
    fi
    "${compile[@]}" "${eigen[@]}" -fsyntax-only - <<<"$source"
  done
  echo "$(wc -l <<<"$headers") headers compile alone"
}

stage_errors() {
  tests/compile_errors/check g++ "${compile_flags[@]}"
  tests/compile_errors/check clang++ "${compile_flags[@]}"
}

stage_python() { scripts/test-python; }

# The two newest minor versions of transformers, with the slow tests too.
stage_transformers() {
  local newest
  POSENC_TRANSFORMERS=transformers scripts/test-python -m 'slow or not checkpoints'
  newest=$(build/venv/package/bin/pip show transformers | sed -En 's/^Version: ([0-9]+\.[0-9]+).*/\1/p')
  POSENC_TRANSFORMERS="transformers<$newest" scripts/test-python -m 'slow or not checkpoints'
}

stage_docs() {
  build posenc_kernels
  tracked '*.md' | xargs python3 .ci/check_docs.py --kernels "$build_dir/libposenc_kernels.a"
  scripts/reference
  python3 .ci/check_reference.py
}

stage_lint() {
  tracked '*.hpp' '*.cpp' '*.h' '*.c' | xargs clang-format --dry-run --Werror
  ruff check .
  ruff format --check .
  # A folder at a time, as scripts import their neighbours by bare names.
  tracked '*.py' ':!tests/' ':!python/tests/' ':!conanfile.py' |
    xargs -n 1 dirname | sort -u | xargs -n 1 mypy
  mypy conanfile.py
  git grep --untracked -lE '^#(!/usr/bin/env bash| shellcheck shell)' | xargs shellcheck
  "$tools/bin/actionlint"
}

# The engine is checked once, through compiled.hpp.
# Eigen dominates each run, so a folder's files that have no entry point share a translation unit.
stage_tidy() {
  local file unit status=0
  rm -rf "$work/tidy"
  mkdir "$work/tidy"
  for file in $(tracked '*.cpp' ':!tests/compile_errors'); do
    unit=${file%/*}.cpp
    if [[ $file == tests/*_test.cpp ]]; then unit=tests.cpp; fi
    if grep -qE '^int main\(|LLVMFuzzerTestOneInput|include ".*cpp"' "$file"; then unit=$file; fi
    echo "#include \"$root/$file\"" >>"$work/tidy/${unit//\//-}"
  done
  echo '#include <posenc/compiled.hpp>' >"$work/tidy/compiled.cpp"
  for unit in "$work"/tidy/*.cpp; do
    quietly clang-tidy --quiet --config-file=.clang-tidy "$unit" -- -std=c++20 -w -fopenmp \
      -DPOSENC_COMPILED \
      -I"$root" -I"$root/include" -I"$root/tests" -isystem /usr/include/eigen3 \
      -isystem "$(mpicxx --showme:incdirs | cut -d' ' -f1)" -DOMPI_SKIP_MPICXX \
      -isystem "$(onnx_runtime/fetch-headers)" \
      -isystem "$(python -m nanobind --include_dir)" \
      -isystem "$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
      -DPOSENC_FIXTURES='""' -DPOSENC_DEFAULT_TEXT='""' || status=1
  done
  for file in $(tracked '*.c'); do
    quietly clang-tidy --quiet "$file" -- -std=c99 -Iinclude || status=1
  done
  return "$status"
}
