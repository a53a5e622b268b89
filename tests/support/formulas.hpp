// Each encoding as its paper states it, for one query and one key, in double.
// Nothing here calls posenc: these are the expected values for its reference and its kernels.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "tensor.hpp"

namespace test {

using Coordinates = std::array<Position, 3>;

// A query and a key as they meet. The score is softcap(scale * <q, k>) + bias.
struct Meeting {
  Index head = 0, key_head = 0;
  Coordinates query_at{}, key_at{};
  double scale = 1;
  bool call_has_scale = true;  // If not, an encoding may bring its own.
  Vector q, k, v;
  double bias = 0;

  Index sequence = 0, own_key = 0, key = 0;  // The last two are indices.
  Vector query_data, key_data;
  const double* head_key_data = nullptr;  // That of all the keys, from the first on.

  // Adds a term for the sum of sigmoid(score) from this key to the last that the query sees.
  std::function<double(double count)> by_count;

  Position distance() const { return key_at[0] - query_at[0]; }
};

using Formula = std::function<void(Meeting&)>;

inline double dot(const Vector& a, const Vector& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

namespace formula {

inline void none(Meeting& /*unchanged*/) {}

inline Formula both(const Formula& first, const Formula& second) {
  return [=](Meeting& m) {
    first(m);
    second(m);
  };
}

struct Rotation {
  Vector frequencies;
  bool adjacent = false;
  Index first_channel = 0;
  double amplitude = 1;
  std::vector<int> axis_of_pair = {};

  void turn_pair(Vector& x, Index pair, double position) const {
    double& a = x[first_channel + (adjacent ? 2 * pair : pair)];
    double& b = x[first_channel + (adjacent ? 2 * pair + 1 : pair + std::ssize(frequencies))];
    const double cos = amplitude * std::cos(position * frequencies[pair]);
    const double sin = amplitude * std::sin(position * frequencies[pair]);
    const double turned_a = a * cos - b * sin;
    b = a * sin + b * cos;
    a = turned_a;
  }
  void turn(Vector& x, double position) const {
    for (Index pair = 0; pair < std::ssize(frequencies); ++pair) turn_pair(x, pair, position);
  }
};

inline Vector frequencies(Index width, double base = 1e4, double divisor = 1) {
  Vector result;
  for (Index channel = 0; channel < width; channel += 2)
    result.push_back(std::pow(base, -double(channel) / double(width)) / divisor);
  return result;
}

// Turns the query alone, by the distance: the library turns both, each by its position.
inline Formula rope(const Rotation& rotation) {
  Rotation relative = rotation;
  relative.amplitude *= rotation.amplitude;
  return [=](Meeting& m) {
    for (Index pair = 0; pair < std::ssize(relative.frequencies); ++pair) {
      const int axis = relative.axis_of_pair.empty() ? 0 : relative.axis_of_pair[pair];
      relative.turn_pair(m.q, pair, double(m.query_at[axis] - m.key_at[axis]));
    }
  };
}

inline Formula rerope(const Rotation& rotation, double window, double leak = infinity) {
  return [=](Meeting& m) {
    const double back = -double(m.distance());
    const double far = std::copysign(window + (std::abs(back) - window) / leak, back);
    rotation.turn(m.q, std::abs(back) < window ? back : far);
  };
}

inline Formula self_extend(const Rotation& rotation, Position window, Position group) {
  return [=](Meeting& m) {
    const auto grouped = [&](Position p) { return std::floor(double(p) / double(group)); };
    const double back = -double(m.distance());
    const double shift = std::copysign(double(window) - grouped(window), back);
    const double far = grouped(m.query_at[0]) - grouped(m.key_at[0]) + shift;
    rotation.turn(m.q, std::abs(back) < double(window) ? back : far);
  };
}

inline Formula xpos(Index dim, double scale_base) {
  const Rotation rotation{frequencies(dim), true};
  return [=](Meeting& m) {
    const double back = -double(m.distance());
    rotation.turn(m.q, back);
    for (Index d = 0; d < dim; ++d)
      m.q[d] *= std::pow((double(d - d % 2) / double(dim) + 0.4) / 1.4, back / scale_base);
  };
}

inline Formula query_factor(const std::function<double(double)>& factor) {
  return [=](Meeting& m) {
    for (double& x : m.q) x *= factor(std::max(0.0, double(m.query_at[0])));
  };
}

inline Formula log_n(double length) {
  return query_factor([=](double i) { return std::max(1.0, std::log(i + 1) / std::log(length)); });
}

inline Formula stepped(double length, double beta) {
  return query_factor([=](double i) { return 1 + beta * std::log(1 + std::floor(i / length)); });
}

inline double alibi_slope(Index head, Index heads, double max_bias = 8) {
  Index power = 1;
  while (2 * power <= heads) power *= 2;
  const double step = head < power ? double(head + 1) : double(head - power) + 0.5;
  return std::exp2(-max_bias * step / double(power));
}

inline Formula alibi(Index heads) {
  return [=](Meeting& m) { m.bias -= alibi_slope(m.head, heads) * double(std::abs(m.distance())); };
}

// 32 buckets and a maximum distance of 128, by the distances at which the wide buckets start.
inline Index t5_bucket(Position distance, bool causal) {
  static constexpr std::array one_way{19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113};
  static constexpr std::array two_way{12, 16, 23, 32, 46, 64, 91};
  const Position n = causal ? std::max<Position>(-distance, 0) : std::abs(distance);
  const auto reached = [n](Position start) { return start <= n; };
  if (causal) return std::min<Position>(n, 16) + std::ranges::count_if(one_way, reached);
  return std::min<Position>(n, 8) + std::ranges::count_if(two_way, reached) +
         (distance > 0 ? 16 : 0);
}

inline Formula t5(const Eigen::MatrixXd& table, bool causal) {
  return [=](Meeting& m) { m.bias += table(t5_bucket(m.distance(), causal), m.head); };
}

// An empty value table means no value term. Tables with more rows than clips are one per head.
inline Formula shaw(Index left, Index right, const Eigen::MatrixXd& keys,
                    const Eigen::MatrixXd& values = {}) {
  return [=](Meeting& m) {
    const Index clips = left + right + 1;
    const Index row = std::clamp<Position>(m.distance(), -left, right) + left +
                      (keys.rows() > clips ? m.head * clips : 0);
    for (Index d = 0; d < keys.cols(); ++d) m.bias += m.scale * m.q[d] * keys(row, d);
    for (Index d = 0; d < values.cols(); ++d) m.v[d] += values(row, d);
  };
}

// Each head has its own columns of a table.
inline double dot_with_row(const Vector& x, const Eigen::MatrixXd& table, Index row,
                           Index head = 0) {
  double sum = 0;
  for (Index d = 0; d < std::ssize(x); ++d) sum += x[d] * table(row, head * std::ssize(x) + d);
  return sum;
}

// Tables of 16 rows and a maximum distance of 40, by the distances at which the buckets from 5 on
// start.
inline Formula deberta(const Eigen::MatrixXd& keys, const Eigen::MatrixXd& queries) {
  return [=](Meeting& m) {
    static constexpr std::array starts{1, 2, 3, 4, 5, 9, 19, 40};
    const Position back = -m.distance();
    const Index bucket = std::ranges::upper_bound(starts, std::abs(back)) - starts.begin();
    const Index row = std::min<Index>(8 + (back < 0 ? -bucket : bucket), 15);
    if (!m.call_has_scale) m.scale = 1 / std::sqrt(3.0 * double(m.q.size()));
    m.bias +=
        m.scale * (dot_with_row(m.q, keys, row, m.head) + dot_with_row(m.k, queries, row, m.head));
  };
}

inline Formula kerple(const Eigen::MatrixXd& r, bool power) {
  return [=](Meeting& m) {
    const auto n = double(std::abs(m.distance()));
    m.bias -= r(m.head, 0) * (power ? std::pow(n, r(m.head, 1)) : std::log1p(r(m.head, 1) * n));
  };
}

inline Formula dual_chunk(const Rotation& rotation, double size, double local) {
  return [=](Meeting& m) {
    const double s = size - local, i = double(m.query_at[0]), j = double(m.key_at[0]);
    const double chunks_back = std::floor(i / s) - std::floor(j / s);
    const double within = i - s * std::floor(i / s);
    rotation.turn(m.q, chunks_back <= 0   ? within
                       : chunks_back == 1 ? std::min(within + s, size)
                                          : std::min(2 * s - 1, size));
    rotation.turn(m.k, j - s * std::floor(j / s));
  };
}

inline Formula transformer_xl(const Eigen::MatrixXd& keys, const Eigen::MatrixXd& u,
                              const Eigen::MatrixXd& v) {
  return [=](Meeting& m) {
    Vector with_v = m.q;
    for (Index d = 0; d < u.cols(); ++d) with_v[d] += v(m.head, d);
    m.bias += m.scale * (dot_with_row(with_v, keys, keys.rows() / 2 + m.distance(), m.head) +
                         dot_with_row(m.k, u, m.head));
  };
}

inline Formula grid_bias(pe::PatchGrid grid, const Eigen::MatrixXd& table) {
  return [=](Meeting& m) {
    const Index dy = m.query_at[0] - m.key_at[0], dx = m.query_at[1] - m.key_at[1];
    const int classes = (m.query_at[0] < 0 ? 1 : 0) + (m.key_at[0] < 0 ? 2 : 0);
    m.bias +=
        table(classes > 0 ? table.rows() - 4 + classes
                          : (dy + grid.rows - 1) * (2 * grid.columns - 1) + dx + grid.columns - 1,
              m.head);
  };
}

inline Formula grid_vectors(const Eigen::MatrixXd& by_y, const Eigen::MatrixXd& by_x) {
  return [=](Meeting& m) {
    m.bias += dot_with_row(m.q, by_y, m.query_at[0] - m.key_at[0] + by_y.rows() / 2) +
              dot_with_row(m.q, by_x, m.query_at[1] - m.key_at[1] + by_x.rows() / 2);
  };
}

inline Formula grid_rope(pe::PatchGrid grid, Index dim) {
  Rotation rotation{frequencies(dim / 2, 100)};
  for (Index m = 0; m < dim / 4; ++m) rotation.frequencies.push_back(rotation.frequencies[m]);
  const auto turn = [=](Vector& x, const Coordinates& at) {
    for (Index pair = 0; at[0] >= 0 && pair < dim / 2; ++pair) {
      const double centre = pair < dim / 4 ? (double(at[0]) + 0.5) / double(grid.rows)
                                           : (double(at[1]) + 0.5) / double(grid.columns);
      rotation.turn_pair(x, pair, 2 * std::numbers::pi * (2 * centre - 1));
    }
  };
  return [=](Meeting& m) {
    turn(m.q, m.query_at);
    turn(m.k, m.key_at);
  };
}

inline Formula inkling(const Eigen::MatrixXd& table, double floor) {
  return [=](Meeting& m) {
    const double growth = 1 + 0.1 * std::log(std::max(1.0, double(m.query_at[0] + 1) / floor));
    if (!m.call_has_scale) m.scale = 1 / double(m.q.size());
    for (double& x : m.q) x *= growth;
    if (m.distance() <= 0 && -m.distance() < table.rows())
      m.bias += growth * dot_with_row(m.query_data, table, -m.distance());
  };
}

// Turns the query by what its angles exceed the key's by.
inline void turn_by(Meeting& m, const Vector& angles, bool adjacent) {
  Rotation{angles, adjacent}.turn(m.q, 1);
}

inline Formula learned_rope(const Eigen::MatrixXd& frequencies, Index axes, bool adjacent) {
  return [=](Meeting& m) {
    const Index first = frequencies.rows() > axes ? m.key_head * axes : 0;
    Vector angles(frequencies.cols());
    for (Index pair = 0; pair < frequencies.cols(); ++pair) {
      for (Index axis = 0; axis < axes; ++axis)
        angles[pair] += double(m.query_at[axis] - m.key_at[axis]) * frequencies(first + axis, pair);
    }
    turn_by(m, angles, adjacent);
  };
}

inline void selective_rope(Meeting& m) {
  const Index pairs = std::ssize(m.key_data);
  Vector angles(pairs);
  for (Index t = std::min(m.key, m.own_key) + 1; t <= std::max(m.key, m.own_key); ++t) {
    for (Index pair = 0; pair < pairs; ++pair)
      angles[pair] += (m.key < m.own_key ? 1 : -1) * m.head_key_data[t * pairs + pair];
  }
  turn_by(m, angles, false);
}

inline void own_angles(Meeting& m) {
  Vector angles = m.query_data;
  for (std::size_t pair = 0; pair < angles.size(); ++pair) angles[pair] -= m.key_data[pair];
  turn_by(m, angles, true);
}

inline Formula scalable_softmax(const Eigen::MatrixXd& s) {
  return [=](Meeting& m) {
    for (double& x : m.q) x *= s(m.head) * std::log(double(m.query_at[0] + 1));
  };
}

inline Formula hunyuan(const Rotation& rotation, const Eigen::MatrixXd& gains, double epsilon) {
  const auto encode = [=](Vector& x, Position position, Index row) {
    rotation.turn(x, double(position));
    const double rms = std::sqrt(dot(x, x) / double(x.size()) + epsilon);
    for (Index c = 0; c < std::ssize(x); ++c) x[c] *= gains(row, c) / rms;
  };
  return [=](Meeting& m) {
    encode(m.q, m.query_at[0], 0);
    encode(m.k, m.key_at[0], 1);
  };
}

// The hidden layer's weights and biases are its two rows. The output's biases are its last column.
inline Formula fire(const Eigen::MatrixXd& hidden, const Eigen::MatrixXd& output, double c,
                    double threshold) {
  return [=](Meeting& m) {
    const double x = std::log1p(c * double(std::abs(m.distance()))) /
                     (std::log1p(c * std::max(double(m.query_at[0]), threshold)) + 1e-6);
    m.bias += output(m.head, hidden.cols());
    for (Index unit = 0; unit < hidden.cols(); ++unit)
      m.bias += output(m.head, unit) * std::max(0.0, hidden(0, unit) * x + hidden(1, unit));
  };
}

inline Formula cope(const Eigen::MatrixXd& table) {
  return [=](Meeting& m) {
    if (m.by_count) return;
    m.by_count = [&table, q = m.q](double count) {
      const double p = std::min(count, double(table.rows() - 1)), part = p - std::floor(p);
      return (1 - part) * dot_with_row(q, table, Index(std::floor(p))) +
             part * dot_with_row(q, table, Index(std::ceil(p)));
    };
  };
}

inline void forgetting(Meeting& m) {
  for (Index t = m.key + 1; t <= m.own_key; ++t) m.bias += m.head_key_data[t];
  for (Index t = m.own_key + 1; t <= m.key; ++t) m.bias -= m.head_key_data[t];
}

}  // namespace formula
}  // namespace test
