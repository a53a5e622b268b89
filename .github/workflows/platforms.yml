# Real processors and systems, which .ci/run can only emulate or compile for.
name: Platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: Arm Linux, runner: ubuntu-24.04-arm}
          - {name: Arm macOS, runner: macos-15}
          - {name: Intel macOS, runner: macos-15-intel}
          - {name: MSVC, runner: windows-2025}
          - {name: clang-cl, runner: windows-2025, options: -T ClangCL -DPOSENC_OPENMP=OFF}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      # CMake fetches the libraries that the runner lacks.
      - name: Configure
        run: cmake --preset release ${{ matrix.options }}
      - name: Build
        run: cmake --build --preset release --parallel 2 --target posenc_tests ratios
      - name: Test
        run: ctest --preset release --parallel 2 --label-regex unit --no-tests=error
      - name: Print the benchmark
        run: build/release/benchmarks/ratios prefill/2048x prefill/int16/2048 decode/float decode/half decode/int8 | tee -a "$GITHUB_STEP_SUMMARY"
