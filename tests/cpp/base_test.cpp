#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "base/file.h"
#include "base/thread_pool.h"
#include "intaglio/data.h"
#include "support.h"

namespace intaglio {
namespace {

TEST(Elements, EveryHalfSurvivesARoundTrip) {
  for (std::uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const auto value = static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits)));
    const bool is_nan = (bits & 0x7FFFU) > 0x7C00;
    ASSERT_EQ(std::isnan(value), is_nan);
    ASSERT_TRUE(is_nan || Half(value).bits == bits) << bits;
  }
}

TEST(Elements, NarrowFloatsRoundToNearestEven) {
  EXPECT_EQ(Half(1 + 0x1p-11F).bits, 0x3C00);
  EXPECT_EQ(Half(1 + 0x3p-11F).bits, 0x3C02);
  EXPECT_EQ(Half(65519).bits, 0x7BFF);
  EXPECT_EQ(Half(65520).bits, 0x7C00);
  EXPECT_EQ(Half(0x3p-25F).bits, 2);
  EXPECT_EQ(BrainFloat(1 + 0x1p-8F).bits, 0x3F80);
  EXPECT_EQ(BrainFloat(1 + 0x3p-8F).bits, 0x3F82);
}

TEST(Tensors, RefuseShapesPastTheLimits) {
  EXPECT_ERROR(element_count({1LL << 40, 1LL << 40}), "past the limit");
  EXPECT_ERROR(element_count({0, 1LL << 40, 1LL << 40}), "past the limit");
  EXPECT_ERROR(element_count({2, -1}), "negative");
  EXPECT_ERROR(element_count(Shape(33, 1)), "rank 33");
}

TEST(Layouts, ReshapeKeepsPositionsOrDeclines) {
  int kept = 0;
  for (const Layout& layout : {Layout{{4, 6}, {6, 1}}, Layout{{4, 6}, {1, 4}}, Layout{{4, 1, 6}, {12, 0, 2}, 1},
                               Layout{{2, 2, 6}, {0, 0, -1}, 5}}) {
    for (const Shape& shape : {Shape{24}, {2, 2, 6}, {4, 2, 3}, {6, 4}, {1, 4, 1, 6}, {8, 3}}) {
      const std::optional<Layout> reshaped = layout.reshaped(shape);
      kept += reshaped ? 1 : 0;
      EXPECT_TRUE(!reshaped || reshaped->positions() == layout.positions());
    }
  }
  EXPECT_EQ(kept, 6 + 3 + 6 + 3);
}

TEST(Text, NamesFromFilesStayText) {
  EXPECT_EQ(quote("a\x1B[2J\"\xFF\xC3\xA9"), "\"a\\x1b[2J\\\"\\xff\xC3\xA9\"");
  EXPECT_TRUE(matches_glob("*.q_proj*", "layer.0.q_proj.weight"));
  EXPECT_FALSE(matches_glob("fc?", "fc10"));
}

std::int64_t sum_of_tasks(ThreadPool& pool, std::int64_t tasks) {
  std::atomic<std::int64_t> total = 0;
  pool.for_each(tasks, [&](std::int64_t task, int) { total += task + 1; });
  return total;
}

TEST(ThreadPool, RunsEachTaskOnceForCallersThatOverlap) {
  ThreadPool pool(3);
  const auto call = [&] {
    for (std::int64_t tasks = 0; tasks < 300; ++tasks) ASSERT_EQ(sum_of_tasks(pool, tasks), tasks * (tasks + 1) / 2);
  };
  const std::jthread other(call);
  call();
}

TEST(ThreadPool, SurvivesAFork) {
  ThreadPool pool(2);
  ASSERT_EQ(sum_of_tasks(pool, 100), 5050);
  const pid_t child = fork();
  if (child == 0) _exit(sum_of_tasks(pool, 100) == 5050 ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Files, AnUncommittedDraftLeavesNothingBehind) {
  const std::filesystem::path folder = testing::TempDir() + text("intaglio-draft-{}", getpid());
  std::filesystem::create_directory(folder);
  write_file(folder / "file", "old");
  AtomicFile(folder / "file").write("new");
  EXPECT_EQ(read_file(folder / "file").view, "old");
  EXPECT_EQ(std::filesystem::remove_all(folder), 2);
}

TEST(Files, ADamagedArchiveIsRefusedOrUnharmed) {
  const std::filesystem::path path = testing::TempDir() + text("intaglio-arrays-{}.npz", getpid());
  const Tensor array = random_tensor({3, 2});
  save_arrays(path, {{"x", array}});
  EXPECT_TRUE(are_close({load_arrays(path).at("x")}, {array}, 0));
  const std::string whole(read_file(path).view);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] = static_cast<char>(~damaged[at]);
    for (const std::string& content : {damaged, whole.substr(0, at)}) {
      std::ofstream(path, std::ios::binary) << content;
      error_of([&] {
        for (const auto& [name, found] : load_arrays(path)) EXPECT_TRUE(are_close({found}, {array}, 0));
      });
    }
  }
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace intaglio
