// Runs one encoding on tensors recorded from a model, and compares with the recorded output.
#pragma once

#include <functional>
#include <optional>
#include <posenc/posenc.hpp>
#include <string>
#include <vector>

#include "experiments/support/safetensors.hpp"

namespace demo {

namespace pe = posenc;

// One attention layer in tests/fixtures/real/. Its tensors are tokens x (heads * dim).
struct Recording {
  const char* file;
  const char* model;
  bool causal = true;
  pe::Index dim = 64;
  std::optional<double> scale = {};

  support::Safetensors open() const {
    return support::Safetensors(std::string(POSENC_FIXTURES "/real/") + file + ".safetensors");
  }
};

enum class Source { transformers, formula };

template <class S>
struct Case {
  std::string name;
  Recording recording;
  std::string expected;  // the tensor to match
  pe::AnyEncoding<S> encoding;
  Source source = Source::transformers;
  double tolerance = 2e-5;  // transformers works in float32, angles included
  pe::Index axes = 0;       // if any, the positions are the last so many rows of "grid"

  std::optional<pe::PatchGrid> grid = {};                 // or else those of this grid
  std::function<void(pe::View<S>)> embed_otherwise = {};  // in place of pe::embed

  bool embeds() const { return expected == "embedded"; }

  // Where cases share a file, the names of each one's own tensors start with this.
  std::string prefix() const { return expected.substr(0, expected.find('.') + 1); }
};

template <class S>
class Trial {
 public:
  explicit Trial(Case<S> entry) : case_(std::move(entry)) {
    const support::Safetensors file = case_.recording.open();
    expected_ = file.matrix<S>(case_.expected);
    if (case_.embeds()) {
      input_ = file.matrix<S>("x");
      if (file.contains("positions")) ids_ = file.values<pe::Position>("positions");
    } else {
      input_ = file.matrix<S>("q");
      keys_ = file.matrix<S>("k");
      values_ = file.matrix<S>("v");
    }
    if (case_.axes > 0) {
      const auto grid = file.values<pe::Position>("grid");
      ids_.assign(grid.end() - case_.axes * input_.rows(), grid.end());
    }
    if (case_.grid) ids_ = pe::grid_ids(*case_.grid);
    for (auto [name, to] :
         {std::pair{"bias", &bias_}, {"query_data", &query_data_}, {"key_data", &key_data_}}) {
      if (!case_.embeds() && file.contains(case_.prefix() + name))
        *to = file.matrix<S>(case_.prefix() + name);
    }
    if (expected_.rows() < input_.rows()) rows_ = file.values<pe::Position>("sampled_rows");
    output_.setZero(input_.rows(), input_.cols());
  }

  pe::View<const S> q() const { return heads_of(input_); }
  pe::View<const S> k() const { return heads_of(keys_); }
  pe::View<const S> v() const { return heads_of(values_); }
  pe::View<S> out() { return heads_of(output_); }

  pe::AttentionOptions options() const { return options(0, input_.rows()); }

  // With the data of `count` tokens from `first` on.
  pe::AttentionOptions options(pe::Index first, pe::Index count) const {
    const auto data_of = [&](const Matrix& data) -> pe::AnyTensor {
      if (data.size() == 0) return {};
      return pe::view(data, q().shape().heads).tokens(first, count);
    };
    pe::AttentionOptions result;
    if (case_.recording.causal) result.mask = pe::Mask::causal();
    result.scale = case_.recording.scale;
    result.key_positions = positions();
    result.executor = pe::Executor::serial();  // so few tokens are not worth a second thread
    if (bias_.size() > 0) result.bias = pe::view(bias_);
    result.query_data = data_of(query_data_);
    result.key_data = data_of(key_data_);
    return result;
  }

  void run() {
    if (case_.embeds()) {
      output_ = input_;
      if (case_.embed_otherwise) return case_.embed_otherwise(pe::view(output_));
      pe::embed(pe::view(output_), case_.encoding, positions());
    } else {
      pe::attention(q(), k(), v(), out(), case_.encoding, options());
    }
  }

  // The largest difference, as a share of the largest expected value.
  double error() const {
    const Matrix found =
        rows_.empty() ? output_ : Matrix(output_(rows_, Eigen::seqN(0, output_.cols())));
    return (found - expected_).cwiseAbs().template maxCoeff<Eigen::PropagateNaN>() /
           expected_.cwiseAbs().maxCoeff();
  }

 private:
  using Matrix = pe::RowMatrix<S>;

  auto heads_of(auto& matrix) const {
    return pe::view(matrix, matrix.cols() / case_.recording.dim);
  }

  pe::Positions positions() const {
    if (ids_.empty()) return {};
    return pe::Positions::ids(ids_, {.axes = std::ssize(ids_) / input_.rows()});
  }

  Case<S> case_;
  Matrix input_, keys_, values_, output_, expected_, bias_, query_data_, key_data_;
  std::vector<pe::Position> ids_;
  std::vector<pe::Position> rows_;  // where only some rows of the output were recorded
};

}  // namespace demo
