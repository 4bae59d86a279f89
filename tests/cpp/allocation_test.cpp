// A steady call allocates nothing but its results.
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "models.h"

namespace {

std::atomic<std::int64_t> allocations = 0;

void* counted(std::size_t bytes, std::size_t alignment = alignof(std::max_align_t)) {
  ++allocations;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes + 1) != 0) std::abort();
  return memory;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t bytes) { return counted(bytes); }
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return counted(bytes); }
void* operator new(std::size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  return counted(bytes, static_cast<std::size_t>(alignment));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace intaglio {
namespace {

template <class Work>
std::int64_t allocations_of(const Work& work) {
  const std::int64_t before = allocations;
  work();
  return allocations - before;
}

void expect_only_results_from_steps(TrainingOptions options) {
  options.anchors = {"logits"};
  TrainingSession trainer(small_cnn(), options);
  const TensorMap batch = cnn_batch(256);
  TensorMap results;
  for (std::int64_t i = 0; i < options.accumulate; ++i) results = trainer.step(batch);
  const auto make_results = [&] {
    std::vector<Tensor> list;
    list.reserve(results.size());
    TensorMap named;
    for (const auto& [name, result] : results) {
      named.emplace(name, std::move(list.emplace_back(Tensor::empty(result.type()))));
    }
  };
  trainer.optimizer().set("lr", 0.001);
  for (std::int64_t i = 0; i < options.accumulate; ++i) {
    EXPECT_EQ(allocations_of([&] { trainer.step(batch); }), allocations_of(make_results));
  }
}

TEST(Allocation, ASteadyStepMakesOnlyItsResults) { expect_only_results_from_steps(cnn_training()); }

TEST(Allocation, SoDoesOneThatAccumulatesClipsAndScales) {
  TrainingOptions options = cnn_training();
  options.accumulate = 2;
  options.clip_norm = 1;
  options.precision = "fp16";
  expect_only_results_from_steps(options);
}

TEST(Allocation, ASteadyRunMakesOnlyItsResults) {
  const InferenceSession session(small_cnn(), {.threads = 2});
  const TensorMap feeds{{"image", cnn_batch(256)["image"]}};
  const Type type = session.run({}, feeds)[0].type();
  const auto make_results = [&] { std::vector<Tensor>().push_back(Tensor::empty(type)); };
  EXPECT_EQ(allocations_of([&] { session.run({}, feeds); }), allocations_of(make_results));
}

}  // namespace
}  // namespace intaglio
