// A steady call allocates nothing but its results, and any allocation may fail with nothing lost.
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "base/file.h"
#include "models.h"

namespace {

std::atomic<std::int64_t> allocations = 0;
/// The numbers of those that fail.
std::atomic<std::int64_t> first_failing = 0, last_failing = -1;

void* counted(std::size_t bytes, std::align_val_t alignment = std::align_val_t{alignof(std::max_align_t)}) {
  if (const std::int64_t number = allocations++; number >= first_failing && number <= last_failing) return nullptr;
  void* memory = nullptr;
  if (posix_memalign(&memory, static_cast<std::size_t>(alignment), bytes + 1) != 0) std::abort();
  return memory;
}

void* or_throw(void* memory) { return memory ? memory : throw std::bad_alloc(); }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t bytes) { return or_throw(counted(bytes)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) { return or_throw(counted(bytes, alignment)); }
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return counted(bytes); }
void* operator new(std::size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  return counted(bytes, alignment);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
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
  if (is_on_gpu()) GTEST_SKIP() << "the driver allocates too";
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

/// Lets allocations of `work` fail in turn: one alone, or with all that follow it. `check` hears whether that ended the
/// work. INTAGLIO_TEST_FAILURES is the most allocations that are tried.
void with_failures(const std::function<void()>& prepare, const std::function<void()>& work,
                   const std::function<void(bool has_failed)>& check, std::int64_t most = 30) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets it
  if (const char* wanted = std::getenv("INTAGLIO_TEST_FAILURES")) most = std::stoll(wanted);
  std::int64_t count = 0;
  for (int round = 0; round < 2; ++round) {  // the first fills tables that last
    prepare();
    count = allocations_of(work);
  }
  int failures = 0;
  // From the last, where most has been changed already.
  for (std::int64_t i = 0, tried = std::min(count, most); i < tried && !testing::Test::HasFailure(); ++i) {
    const std::int64_t number = count - 1 - (i * count / tried);
    SCOPED_TRACE("allocation " + std::to_string(number) + " of " + std::to_string(count));
    prepare();
    first_failing = allocations + number;
    last_failing = i % 2 == 0 ? first_failing.load() : INT64_MAX;
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    last_failing = -1;
    try {
      if (failure) std::rethrow_exception(failure);
    } catch (const Error& error) {
      EXPECT_PRED_FORMAT2(testing::IsSubstring, "out of memory", error.what());
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it says the same
    }
    failures += failure ? 1 : 0;
    check(failure != nullptr);
  }
  EXPECT_GT(failures, 0);
  testing::Test::RecordProperty("allocations", std::to_string(count));
}

class FailedAllocation : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directory(folder); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  static TrainingSession new_trainer() {
    return {
        perceptron(),
        {.loss = losses::CrossEntropy("logits", "labels"), .optimizer = optim::SGD({.momentum = 0.9}), .threads = 2}};
  }

  std::string checkpoint_of(const TrainingSession& trainer) const {
    trainer.save_checkpoint(folder / "state");
    return std::string(read_file(folder / "state").view);
  }

  void expect_old_or_new_file(const std::function<void()>& save) const {
    save();
    const std::string whole(read_file(file).view);
    with_failures([&] { write_file(file, "old"); }, save,
                  [&](bool has_failed) {
                    EXPECT_EQ(read_file(file).view, has_failed ? "old" : whole);
                    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
                  });
  }

  const std::filesystem::path folder = testing::TempDir() + "intaglio-allocation-" + std::to_string(getpid());
  const std::filesystem::path file = folder / "file";
  const TensorMap batch = perceptron_batch(3);
  const TensorMap feeds{{"x", batch.at("x")}};
};

TEST_F(FailedAllocation, OfALoad) {
  perceptron().save(file);
  std::optional<Model> model;
  with_failures([&] { model.reset(); }, [&] { InferenceSession(model.emplace(load(file)), {.threads = 1}); },
                [&](bool) { EXPECT_TRUE(!model || model->to_bytes() == read_file(file).view); });
}

TEST_F(FailedAllocation, OfCompilingLeavesTheSessionUsable) {
  const Model model = perceptron();
  const auto expected = InferenceSession(model).run({}, feeds)[0].to_vector<float>();
  std::optional<InferenceSession> session;
  with_failures([&] { session.emplace(model); }, [&] { session->run({}, feeds); },
                [&](bool) { EXPECT_EQ(session->run({}, feeds)[0].to_vector<float>(), expected); });
}

TEST_F(FailedAllocation, OfAFirstStepChangesNothing) {
  std::optional<TrainingSession> trainer = new_trainer();
  trainer->step(batch);
  const std::string expected = checkpoint_of(*trainer);
  with_failures([&] { trainer = new_trainer(); }, [&] { trainer->step(batch); },
                [&](bool has_failed) {
                  if (has_failed) trainer->step(batch);
                  EXPECT_EQ(checkpoint_of(*trainer), expected);
                },
                10);
}

TEST_F(FailedAllocation, OfALaterStepChangesNothing) {
  TrainingSession trainer = new_trainer();
  std::string before;
  with_failures([&] { before = checkpoint_of(trainer); }, [&] { trainer.step(batch); },
                [&](bool has_failed) { EXPECT_EQ(checkpoint_of(trainer) == before, has_failed); });
}

TEST_F(FailedAllocation, OfLoadingACheckpointChangesNothing) {
  TrainingSession trainer = new_trainer();
  trainer.save_checkpoint(file);
  std::string before;
  const auto move_on = [&] {
    trainer.optimizer().set("lr", 0.5);
    trainer.optimizer().group("w", {{"momentum", 0.5}});
    trainer.step(batch);
    before = checkpoint_of(trainer);
  };
  const auto check = [&](bool has_failed) {
    EXPECT_EQ(checkpoint_of(trainer) == before, has_failed);
    if (has_failed) trainer.load_checkpoint(file);
    EXPECT_EQ(checkpoint_of(trainer), read_file(file).view);
  };
  with_failures(move_on, [&] { trainer.load_checkpoint(file); }, check);
}

TEST_F(FailedAllocation, OfASaveLeavesTheOldFile) {
  const TrainingSession trainer = new_trainer();
  expect_old_or_new_file([&] { trainer.save(file); });
  expect_old_or_new_file([&] { trainer.save_checkpoint(file); });
  expect_old_or_new_file([&] { save_arrays(file, batch); });
}

}  // namespace
}  // namespace intaglio
