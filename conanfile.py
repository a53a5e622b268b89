"""The Conan 2 recipe. `conan create .` packages the headers, and tests them with test_package."""

import re
from pathlib import Path

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout


class Posenc(ConanFile):
    name = "posenc"
    description = "Positional encodings and fused attention on Eigen"
    license = "MIT"
    package_type = "header-library"
    implements = ("auto_header_only",)
    settings = "os", "arch", "compiler", "build_type"
    generators = "CMakeDeps"
    exports_sources = "CMakeLists.txt", "LICENSE", "cmake/*", "include/*"

    def set_version(self) -> None:
        header = Path(self.recipe_folder, "include/posenc/core/version.hpp").read_text()
        self.version = ".".join(re.findall(r"define POSENC_VERSION_\w+ (\d+)", header))

    def requirements(self) -> None:
        self.requires("eigen/[>=3.4.0 <6]")

    def validate(self) -> None:
        check_min_cppstd(self, 20)

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        for folder in "TESTS", "EXAMPLES", "BENCHMARKS":
            toolchain.cache_variables[f"POSENC_BUILD_{folder}"] = False
        toolchain.cache_variables["CMAKE_INSTALL_DOCDIR"] = "licenses"
        toolchain.generate()

    def build(self) -> None:
        CMake(self).configure()

    def package(self) -> None:
        CMake(self).install()

    def package_info(self) -> None:
        self.cpp_info.bindirs = []
        self.cpp_info.libdirs = []
        # Only posenc's own CMake package can make posenc::compiled, in the user's build.
        self.cpp_info.set_property("cmake_find_mode", "none")
        self.cpp_info.builddirs = ["share/cmake/posenc"]
