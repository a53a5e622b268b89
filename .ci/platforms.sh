# shellcheck shell=bash disable=SC2154
# The stages that run the kernel tests, header-only, with another compiler, flags or processor.

eigen_5=(-isystem "$tools/include/eigen3")
macos_types="-DEIGEN_DEFAULT_DENSE_INDEX_TYPE=long long"
gtest=/usr/src/googletest/googletest

# build_test NAME "TEST..." COMPILER FLAG...: makes the program $work/NAME.exe, with assertions on.
# GoogleTest is built along with it, since the platform may have another ABI. The tests, and
# not GoogleTest, start with the header that $prelude names, if it is set.
build_test() {
  local compile=("${@:3}" -isystem "$gtest/include" -pthread) name
  "${compile[@]}" "${compile_flags[@]}" -O0 -w -I"$gtest" -include "$gtest/src/gtest-all.cc" \
    -c "$gtest/src/gtest_main.cc" -o "$work/$1.gtest.o"
  for name in $2; do printf '#include "%s"\n' tests/*/"$name.cpp"; done >"$work/$1.cpp"
  "${compile[@]}" "${compile_flags[@]}" -I. -Itests ${prelude:+-include "$prelude"} "$work/$1.cpp" \
    "$work/$1.gtest.o" -o "$work/$1.exe"
}

# on_every_tier COMMAND...
on_every_tier() {
  local cap
  for cap in "${tiers[@]}"; do POSENC_MAX_ISA=$cap "$@" --gtest_brief=1; done
}

# kernels NAME COMPILER FLAG...
kernels() {
  build_test "$1" kernels_test "${@:2}"
  on_every_tier "$work/$1.exe"
}

# expect_tiers_apart OBJDUMP FILE: code that was built with no -march.
expect_tiers_apart() {
  local listing strays
  listing=$("$1" -dC --no-show-raw-insn "$2" |
    awk '/^[0-9a-f]+ </ { name = $0 } $2 ~ /^v/ { print name }' | uniq)
  strays=$(grep -v 'posenc::detail::avx' <<<"$listing" || true)
  [[ -z $strays ]] || die "AVX instructions lie outside the tiers, in: $strays"
  [[ $listing == *detail::avx2::* && $listing == *detail::avx512::* ]] || die "$2 lacks a tier"
}

# on_older_processors NAME
on_older_processors() {
  expect_tiers_apart objdump "$work/$1.exe"
  qemu-x86_64 -cpu Nehalem "$work/$1.exe" --gtest_brief=1
  # Emulated AVX2 is slow, and the machine itself runs that tier's other tests.
  qemu-x86_64 -cpu Haswell "$work/$1.exe" --gtest_brief=1 --gtest_filter='-*Backward:*Decoding' 2>/dev/null
}

stage_gcc() {
  kernels gcc g++ -O2
  on_older_processors gcc
}

stage_clang() {
  kernels clang clang++ -O2 -fopenmp "${eigen_5[@]}"
  on_older_processors clang
}

stage_gcc_debug() { kernels gcc_debug g++ -O0 "${eigen_5[@]}"; }
stage_clang_debug() { kernels clang_debug clang++ -O0; }
stage_relaxed() { kernels relaxed clang++ -O2 -ffast-math -fno-finite-math-only; }

stage_scalar() {
  build_test scalar kernels_test g++ -O1 -DEIGEN_DONT_VECTORIZE -fno-exceptions -fno-rtti
  "$work/scalar.exe" --gtest_brief=1
}

# Clang 14's sanitizers cannot start under the widest address randomisation, hence setarch. They are
# slow to compile, so they leave out the tiers below AVX2.
from_avx2=(-mavx2 -mfma -mf16c)

stage_sanitizers() {
  build_test sanitizers "${POSENC_SANITIZED_TEST:-kernels_test layout_test cache_histories_test paged_histories_test}" clang++ -O1 \
    "${from_avx2[@]}" -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all
  local cap
  for cap in "${tiers[@]:1}"; do POSENC_MAX_ISA=$cap setarch -R "$work/sanitizers.exe" --gtest_brief=1; done
}

stage_threads() {
  build_test threads "threads_test forms_test" clang++ -O1 "${from_avx2[@]}" -gline-tables-only \
    -fsanitize=thread
  setarch -R "$work/threads.exe" --gtest_brief=1
}

# on_arm NAME: on a core without the dot product, and on one with it.
on_arm() {
  local core
  for core in cortex-a72 neoverse-n1; do
    qemu-aarch64 -cpu "$core" -L /usr/aarch64-linux-gnu "$work/$1.exe" --gtest_brief=1
  done
}

# These reach the products of integers too.
all_kernel_tests="kernels_test layout_test int16_test int8_test"

stage_neon() {
  build_test neon "$all_kernel_tests" aarch64-linux-gnu-g++ -O1
  on_arm neon
}

stage_neon_clang() {
  build_test neon_clang "$all_kernel_tests" clang++ --target=aarch64-linux-gnu -O2 "${eigen_5[@]}"
  on_arm neon_clang
  POSENC_MAX_ISA=neon qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu \
    "$work/neon_clang.exe" --gtest_brief=1 --gtest_filter='Int16.ItIsTheDefault*'
  scripts/bench arm-model
}

# toolchain NAME PACKAGE...: installs from conda-forge into $work/NAME.
toolchain() {
  [[ -d $work/$1/bin ]] || quietly micromamba create -y -p "$work/$1" -c conda-forge "${@:2}"
}

# compiles_configs COMPILER FLAG...: the headers that the kernel tests leave out.
compiles_configs() {
  mkdir -p "$work/json"
  ln -sfn /usr/include/nlohmann "$work/json/nlohmann"
  "$@" "${compile_flags[@]}" -isystem "$work/json" -O2 -DPOSENC_COMPILED -S \
    tests/other_builds/foreign_macros.cpp -o /dev/null
}

stage_current_gcc() {
  toolchain gcc gxx_linux-64=16
  local compiler=$work/gcc/bin/x86_64-conda-linux-gnu-g++
  kernels current_gcc "$compiler" -O2 -static-libstdc++ -static-libgcc
  kernels current_gcc_debug "$compiler" -O0 -static-libstdc++ -static-libgcc "${eigen_5[@]}"
  compiles_configs "$compiler"
}

stage_current_clang() {
  toolchain clang clangxx=22 libcxx-devel=22
  local compiler=("$work/clang/bin/clang++" -stdlib=libc++)
  local link=(-Wno-unused-command-line-argument "-Wl,-rpath,$work/clang/lib")
  kernels current_clang "${compiler[@]}" "${link[@]}" -O2
  kernels current_clang_debug "${compiler[@]}" "${link[@]}" -O0 "${eigen_5[@]}"
  kernels current_clang_relaxed "${compiler[@]}" "${link[@]}" -O2 -ffp-model=fast
  compiles_configs "${compiler[@]}"
}

stage_oldest_gcc() {
  install_packages g++-11
  kernels oldest_gcc g++-11 -O2
  kernels oldest_gcc_debug g++-11 -O0
}

stage_macos_types() { kernels macos_types clang++ -O1 "$macos_types"; }

# Flags that raise the lowest tier, or widen Eigen's packets without reaching one.
stage_march() {
  kernels march_avx g++ -O2 -mavx
  kernels march_haswell g++ -O3 -march=haswell
  kernels march_native g++ -O2 -march=native
}

# use_wine NAME
use_wine() {
  install_packages g++-mingw-w64-x86-64-posix wine wine64
  export WINEPREFIX=$work/$1.wine WINEDEBUG=-all
}

stage_windows() {
  use_wine windows
  local level
  for level in -O0 -O2; do
    build_test windows kernels_test x86_64-w64-mingw32-g++-posix "$level" -static -Wa,-mbig-obj
    [[ $(objdump -d "$work/windows.exe" | grep -cE 'vmov(ap[sd]|dqa).*%[yz]mm') == 0 ]] ||
      die "an aligned move is left, which Windows' stack may not suit"
    on_every_tier wine "$work/windows.exe"
  done
  compiles_configs x86_64-w64-mingw32-g++-posix
  wineserver --wait
}

# Zig's compiler is Clang, with the headers and libraries of Windows and macOS.
use_zig() { use_python zig ziglang==0.17.1; }

# zig_for TARGET FLAG...: its headers for macOS lose INFINITY where C++20 turns modules on.
zig_for() {
  python -m ziglang c++ -Wno-nullability-completeness -fno-sanitize=undefined -fno-cxx-modules -target "$@"
}

stage_windows_clang() {
  use_wine windows_clang
  use_zig
  build_test windows_clang kernels_test zig_for x86_64-windows-gnu -O2 -UNDEBUG -g0
  on_every_tier wine "$work/windows_clang.exe"
  wineserver --wait
}

# Nothing here runs a Mach-O program, so the tests are only linked.
stage_macos() {
  install_packages llvm-19
  use_zig
  build_test macos_arm kernels_test zig_for aarch64-macos.11.0 -O2 -g0
  [[ $(llvm-objdump-19 -d "$work/macos_arm.exe" | grep -cw sdot) != 0 ]] || die "no dot products"
  zig_for x86_64-macos.11.0 "${compile_flags[@]}" -O2 -g0 examples/first_use.cpp -o "$work/macos.exe"
  expect_tiers_apart llvm-objdump-19 "$work/macos.exe"
}

# The code that only MSVC compiles, and AVX-512 and VNNI on any processor.
stage_as_msvc() {
  toolchain simde simde=0.8.2
  local stubs=$work/simde/stubs cap
  mkdir -p "$stubs"
  touch "$stubs"/{immintrin,intrin}.h
  prelude=tests/other_builds/as_msvc.hpp build_test as_msvc "$all_kernel_tests" clang++ -O1 \
    -Wno-psabi -Wno-builtin-macro-redefined -Wno-pass-failed \
    -isystem "$work/simde/include" -isystem "$stubs"
  for cap in sse2 avx2 avxvnni avx512bw avx512; do
    POSENC_MAX_ISA=$cap "$work/as_msvc.exe" --gtest_brief=1
  done
}

# A .cu file's host code. It needs no GPU.
stage_cuda() {
  local nvcc=nvcc
  if ! command -v nvcc >/dev/null; then
    toolchain cuda cuda-nvcc=13
    nvcc=$work/cuda/bin/nvcc
  fi
  # Warnings 20012 and 20015 are about __device__ functions, which Eigen has and posenc has not.
  "$nvcc" -std=c++20 -O2 -diag-suppress 20012,20015 -Werror all-warnings -Iinclude -isystem /usr/include/eigen3 \
    -x cu tests/other_builds/every_encoding.cpp -o "$work/cuda.exe"
  POSENC_MAX_ISA=sse2 "$work/cuda.exe"
  POSENC_MAX_ISA=avx2 "$work/cuda.exe" | grep -F "on AVX2"
  "$work/cuda.exe"
}
