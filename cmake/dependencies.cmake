# What the C library and the programs need: the system's package, else a pinned download.
include(FetchContent)

# A macro, so that the package's variables reach the caller.
macro(posenc_find_or_fetch package github_repository version commit)
  find_package(${package} QUIET NO_MODULE)
  if(NOT ${package}_FOUND)
    message(STATUS "posenc: ${package} is not installed; fetching ${version}")
    FetchContent_Declare(${package} GIT_REPOSITORY https://github.com/${github_repository}.git
                         GIT_TAG ${commit})
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()

# A fetched package builds and installs nothing of its own.
set(BUILD_GMOCK OFF CACHE BOOL "")
set(INSTALL_GTEST OFF CACHE BOOL "")
set(BENCHMARK_ENABLE_TESTING OFF CACHE BOOL "")
set(BENCHMARK_ENABLE_INSTALL OFF CACHE BOOL "")
set(BENCHMARK_ENABLE_WERROR OFF CACHE BOOL "")
# Under MSVC, GoogleTest would otherwise choose another runtime library than the tests have.
set(gtest_force_shared_crt ON CACHE BOOL "")

posenc_find_or_fetch(nlohmann_json nlohmann/json v3.11.3 9cca280a4d0ccf0c08f47a99aa71d1b0e52f8d03)
if(POSENC_BUILD_TESTS)
  posenc_find_or_fetch(GTest google/googletest v1.15.2 b514bdc898e2951020cbdca1304b75f5950d1f59)
endif()
if(POSENC_BUILD_EXAMPLES OR POSENC_BUILD_BENCHMARKS)
  posenc_find_or_fetch(CLI11 CLIUtils/CLI11 v2.4.2 6c7b07a878ad834957b98d0f9ce1dbe0cb204fc9)
endif()
if(POSENC_BUILD_BENCHMARKS)
  posenc_find_or_fetch(benchmark google/benchmark v1.9.1 c58e6d0710581e3a08d65c349664128a8d9a2461)
endif()
