// Eigen aligns and frees a matrix's memory in a way that depends on -march, in inline functions
// that the linker shares among files. So files with different flags corrupt one another's matrices.
// posenc keeps its own data out of Eigen's matrices. Where its interface has to hold one, such a
// program is made to fail to link instead.
#pragma once

#include <Eigen/Core>

#include "posenc/platform/compiler.hpp"
#include "posenc/platform/link_check.hpp"

#if EIGEN_DEFAULT_ALIGN_BYTES <= 16
#define POSENC_ALIGNMENT_GROUP "posenc_eigen_aligns_to_16"
#elif EIGEN_DEFAULT_ALIGN_BYTES <= 32
#define POSENC_ALIGNMENT_GROUP "posenc_eigen_aligns_to_32"
#else
#define POSENC_ALIGNMENT_GROUP "posenc_eigen_aligns_to_64"
#endif

namespace posenc::detail {

POSENC_INLINE void link_only_with_equal_eigen_alignment() {
  POSENC_LINK_ONLY_WITH(POSENC_ALIGNMENT_GROUP,
                        "posenc_needs_one_march_or_EIGEN_MAX_ALIGN_BYTES_64_in_all_files");
}

/// A member for a class that owns Eigen matrices, which every file that may free them destroys.
struct OwnsEigenMatrices {
  OwnsEigenMatrices() { link_only_with_equal_eigen_alignment(); }
  OwnsEigenMatrices(const OwnsEigenMatrices&) = default;
  OwnsEigenMatrices& operator=(const OwnsEigenMatrices&) = default;
  ~OwnsEigenMatrices() { link_only_with_equal_eigen_alignment(); }
};

}  // namespace posenc::detail

#undef POSENC_ALIGNMENT_GROUP
