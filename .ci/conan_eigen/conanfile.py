"""Debian's Eigen under the names of Conan's recipe for it, so that CI needs no Conan remote."""

from pathlib import Path

from conan import ConanFile
from conan.tools.files import copy


class Eigen(ConanFile):
    name = "eigen"
    version = "3.4.0"
    package_type = "header-library"

    def package(self) -> None:
        copy(self, "*", "/usr/include/eigen3", Path(self.package_folder, "include/eigen3"))

    def package_info(self) -> None:
        self.cpp_info.includedirs = ["include/eigen3"]
        self.cpp_info.set_property("cmake_file_name", "Eigen3")
        self.cpp_info.set_property("cmake_target_name", "Eigen3::Eigen")
