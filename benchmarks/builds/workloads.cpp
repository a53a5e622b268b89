// One module of the comparison of builds.
#include "benchmarks/builds/workloads.hpp"

#include "benchmarks/common/encodings.hpp"

namespace bench {
namespace {

pe::Shape shape_of(Index heads, Index tokens, Index dim = 128) {
  return {.heads = heads, .tokens = tokens, .dim = dim};
}

/// Keeps `inputs` alive for as long as a call that borrows them.
Call owning(std::shared_ptr<void> inputs, Call call) {
  return [inputs = std::move(inputs), call = std::move(call)] { call(); };
}

Workload prefill(const std::string& name, const std::string& encoding,
                 std::optional<double> softcap = {}) {
  return {"prefill/" + name, [=](Index shrink) {
            const auto work = std::make_shared<Prefill<>>(shape_of(8, 2048 / shrink));
            work->options.softcap = softcap;
            return owning(work, bind(encoding, *work).attention);
          }};
}

template <class Make>
Workload backward(const std::string& name, Make make) {
  return {"backward/" + name, [=](Index shrink) {
            const pe::Shape shape = shape_of(8, 2048 / shrink, 64);
            const auto work = std::make_shared<Training<decltype(make(shape))>>(shape, make(shape));
            work->forward();
            return [work] { work->backward(); };
          }};
}

template <class T>
Workload decoding(const std::string& name) {
  return {"decode/" + name, [](Index shrink) {
            const auto work = std::make_shared<Decoding<T>>(Heads{}, 32768 / shrink);
            return owning(work, work->step());
          }};
}

/// A call that takes microseconds is timed many times over.
Call repeated(Call call) {
  return [call = std::move(call)] {
    for (int i = 0; i < 1000; ++i) call();
  };
}

Call call_on_one_key(Index) {
  const auto work = std::make_shared<Decoding<Eigen::half>>(Heads{}, 1);
  return owning(work, repeated(work->step()));
}

Call append_one_token(Index) {
  const auto cache = std::make_shared<pe::KvCache<Eigen::half>>(shape_of(8, 128));
  const auto x = std::make_shared<Tensor<float>>(shape_of(8, 1), 1);
  return owning(x, repeated([cache, token = x->view(), encoding = rope(cache->shape())] {
                  if (cache->size() == cache->capacity()) cache->truncate(1);
                  cache->append(token, token, encoding);
                }));
}

Workload rope_alone(const std::string& name, pe::Pairing pairing) {
  return {"rope_alone/" + name, [=](Index shrink) {
            const auto x = std::make_shared<Tensor<float>>(shape_of(32, 4096 / shrink), 1);
            return [x, encoding = pe::Rope<float>(128, pairing)] {
              pe::encode_queries(x->view(), encoding, {}, {.executor = pe::Executor::serial()});
            };
          }};
}

std::vector<Workload> workloads() {
  std::vector<Workload> all;
  for (const char* name : {"none", "rope", "rope_adjacent", "m_rope", "rope_stepped", "xpos",
                           "rerope", "self_extend", "alibi", "t5", "lambda_bias", "shaw"}) {
    all.push_back(prefill(name, name));
  }
  all.insert(all.end(), {prefill("softcap", "none", 50),
                         backward("rope", rope),
                         backward("t5", t5),
                         backward("shaw", shaw),
                         decoding<float>("float"),
                         decoding<Eigen::half>("half"),
                         rope_alone("halves", pe::Pairing::halves),
                         rope_alone("adjacent", pe::Pairing::adjacent),
                         {"latency/one_key", call_on_one_key},
                         {"latency/append", append_one_token}});
  return all;
}

}  // namespace
}  // namespace bench

const std::vector<bench::Workload>* bench_workloads() {
  static const std::vector<bench::Workload> all = bench::workloads();
  return &all;
}
