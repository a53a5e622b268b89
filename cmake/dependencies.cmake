# What the tests, examples and benchmarks need: the system's package, else a pinned download.
include(FetchContent)

# A macro, so that the package's variables reach the caller.
macro(posenc_find_or_fetch package github_repository tag)
  find_package(${package} QUIET NO_MODULE)
  if(NOT ${package}_FOUND)
    message(STATUS "posenc: ${package} is not installed; fetching ${tag}")
    FetchContent_Declare(${package} GIT_REPOSITORY https://github.com/${github_repository}.git
                         GIT_TAG ${tag} GIT_SHALLOW ON)
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()

# A fetched package builds and installs nothing of its own.
set(BUILD_GMOCK OFF CACHE BOOL "")
set(INSTALL_GTEST OFF CACHE BOOL "")
set(BENCHMARK_ENABLE_TESTING OFF CACHE BOOL "")
set(BENCHMARK_ENABLE_INSTALL OFF CACHE BOOL "")
set(BENCHMARK_ENABLE_WERROR OFF CACHE BOOL "")

posenc_find_or_fetch(nlohmann_json nlohmann/json v3.11.3)
if(POSENC_BUILD_TESTS)
  posenc_find_or_fetch(GTest google/googletest v1.15.2)
endif()
if(POSENC_BUILD_EXAMPLES OR POSENC_BUILD_BENCHMARKS)
  posenc_find_or_fetch(CLI11 CLIUtils/CLI11 v2.4.2)
endif()
if(POSENC_BUILD_BENCHMARKS)
  posenc_find_or_fetch(benchmark google/benchmark v1.9.1)
endif()
