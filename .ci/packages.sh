# shellcheck shell=bash disable=SC2154
# The stages that make a package, install it outside the checkout, and run the first example on it.

# python/NOTICES covers what is linked into the extension, so the wheel may hold no other library.
stage_wheel() {
  local wheel folder=$work/wheel notice
  wheel=$(scripts/wheel)
  rm -rf "$folder"
  python3 -m zipfile --extract "$wheel" "$folder"
  [[ $(find "$folder" -name '*.so*') == "$folder"/posenc/_core.*.so &&
    ! -e $folder/posenc.libs ]] || die "the wheel bundles a library"
  [[ $(readelf --dynamic "$folder"/posenc/_core.*.so) != *@(RPATH|RUNPATH|libgomp)* ]] ||
    die "the extension needs OpenMP, or looks for libraries in a folder of the build"
  for notice in LICENSE python/NOTICES python/LICENSE-APACHE; do
    cmp "$notice" "$folder"/posenc-*.dist-info/licenses/"$notice"
  done
}

stage_conan() {
  use_python conan conan==2.36.0
  CONAN_HOME=$(mktemp -d)
  export CONAN_HOME
  trap 'rm -rf "$CONAN_HOME"' EXIT
  quietly conan profile detect
  quietly conan create .ci/conan_eigen --no-remote
  conan create . --no-remote -s compiler.cppstd=20 -c tools.build:jobs=1 \
    -c tools.cmake.cmake_layout:test_folder="$CONAN_HOME/test"
}
