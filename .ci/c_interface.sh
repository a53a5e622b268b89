# shellcheck shell=bash disable=SC2154
# The stage of the C interface.

c_flags=(-std=c99 -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-missing-braces -Werror)

stage_c() {
  local folder=$work/c flags library
  local prefix=$folder/prefix
  rm -rf "$folder"
  build posenc_c posenc_c_static
  quietly cmake --install "$build_dir" --prefix "$prefix"
  export PKG_CONFIG_PATH=$prefix/lib/pkgconfig LD_LIBRARY_PATH=$prefix/lib
  [[ -z $(nm -D --defined-only "$prefix/lib/libposenc.so" | awk '$3 !~ /^posenc_/') ]] ||
    die "the shared library exports a name that is not its own"

  read -ra flags <<<"$(pkg-config --cflags --libs posenc)"
  gcc "${c_flags[@]}" tests/c/*.c "${flags[@]}" -lm -pthread -o "$folder/tests"
  "$folder/tests"
  read -ra flags <<<"$(pkg-config --static --cflags --libs posenc)"
  gcc "${c_flags[@]}" -static examples/c/attention.c "${flags[@]}" -o "$folder/static"
  "$folder/static"
  quietly cmake -S tests/consumer/in_c -B "$folder/consumer" -DCMAKE_PREFIX_PATH="$prefix"
  quietly cmake --build "$folder/consumer"
  for library in c c_static; do "$folder/consumer/on_$library"; done

  command -v rustc >/dev/null || install_packages rustc
  rustc --edition 2021 -D warnings -L "$prefix/lib" tests/c/from_rust.rs -o "$folder/from_rust"
  "$folder/from_rust"

  # The kernels have a stage of their own under the sanitizers.
  flags=(-g1 "-fsanitize=address,undefined" -fno-sanitize-recover=all)
  printf '#include "%s"\n' c/src/*.cpp |
    g++ "${compile_flags[@]}" "${flags[@]}" -I. -DPOSENC_COMPILED -x c++ -c - -o "$folder/c.o"
  gcc "${c_flags[@]}" "${flags[@]}" -Iinclude tests/c/*.c "$folder/c.o" \
    "$build_dir/libposenc_kernels.a" -lstdc++ -lm -pthread -o "$folder/sanitized"
  setarch -R "$folder/sanitized"
}
