// Adam (Kingma and Ba 2015) on borrowed arrays, with the gradient's norm clipped to 1.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <vector>

namespace train_short {

class Adam {
 public:
  // Both matrices must stay where they are while the optimiser is in use.
  void add(auto&& value, const auto& gradient, float rate_factor = 1) {
    const Eigen::ArrayXf zero = Eigen::ArrayXf::Zero(value.size());
    slots_.push_back({value.data(), gradient.data(), rate_factor, zero, zero});
  }

  Eigen::Index parameters() const {
    Eigen::Index count = 0;
    for (const Slot& slot : slots_) count += slot.mean.size();
    return count;
  }

  void step(float rate) {
    float squared_norm = 0;
    for (const Slot& slot : slots_) squared_norm += slot.gradient().square().sum();
    const float clip = 1 / std::max(1.0F, std::sqrt(squared_norm));

    beta1_power_ *= beta1;
    beta2_power_ *= beta2;
    const auto mean_correction = static_cast<float>(1 / (1 - beta1_power_));
    const auto square_correction = static_cast<float>(1 / (1 - beta2_power_));
    for (Slot& slot : slots_) {
      slot.mean = beta1 * slot.mean + (1 - beta1) * clip * slot.gradient();
      slot.square = beta2 * slot.square + (1 - beta2) * (clip * slot.gradient()).square();
      slot.value() -= rate * slot.rate_factor * mean_correction * slot.mean /
                      ((square_correction * slot.square).sqrt() + epsilon);
    }
  }

 private:
  static constexpr float beta1 = 0.9F;
  static constexpr float beta2 = 0.99F;
  static constexpr float epsilon = 1e-8F;

  struct Slot {
    Eigen::Map<Eigen::ArrayXf> value() const { return {value_data, mean.size()}; }
    Eigen::Map<const Eigen::ArrayXf> gradient() const { return {gradient_data, mean.size()}; }

    float* value_data;
    const float* gradient_data;
    float rate_factor;
    Eigen::ArrayXf mean, square;
  };

  std::vector<Slot> slots_;
  double beta1_power_ = 1;
  double beta2_power_ = 1;
};

}  // namespace train_short
