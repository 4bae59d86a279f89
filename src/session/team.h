#pragma once

#include "intaglio/training.h"

namespace intaglio {

namespace collectives {
class Group;
}  // namespace collectives

/// The processes that train one model. For a process that trains alone, every question is its own to answer.
class Team {
 public:
  enum class Mode : std::uint8_t { Alone, Replicated, Sharded, Pipeline };

  explicit Team(const TrainingOptions& options);

  /// With this process's share of the host's cores and GPUs. Only the leader gives notices.
  TrainingOptions settled(TrainingOptions options) const;

  Mode mode() const { return mode_; }
  bool is_alone() const { return mode_ == Mode::Alone; }
  bool splits_batches() const { return mode_ == Mode::Replicated || mode_ == Mode::Sharded; }
  bool divides_state() const { return mode_ == Mode::Sharded || mode_ == Mode::Pipeline; }
  int index() const { return index_; }
  int count() const { return count_; }
  /// The one that prints and saves.
  bool is_leader() const { return index_ == 0; }
  collectives::Group& group() const { return *group_; }

  // These are as in a Group.
  template <class Work>
  void together(std::string_view topic, const Work& work) const {
    is_alone() ? work() : run_together(topic, std::cref(work));
  }
  void agree(std::string_view fact) const;
  void agree_on(const TensorMap& values) const;
  std::int64_t meetings() const;

  Reals sum(std::string_view what, Reals numbers) const;
  Reals greatest(std::string_view what, Reals numbers) const;
  int greatest(std::string_view what, int number) const;
  bool any(std::string_view what, bool holds) const { return greatest(what, holds ? 1 : 0) != 0; }
  /// The text of the first process that has one.
  std::optional<std::string> first(std::string_view what, const std::optional<std::string>& own) const;

 private:
  void run_together(std::string_view topic, const std::function<void()>& work) const;
  /// In the order of the processes, so that all get the same bits.
  Reals combined(std::string_view what, Reals numbers, double (*combine)(double, double)) const;

  Mode mode_ = Mode::Alone;
  int index_ = 0, count_ = 1;
  collectives::Group* group_ = nullptr;
};

/// Stands for names, types and elements in a fact to agree on.
std::string digest_of(const TensorMap& tensors);
std::string digest_of(std::string_view bytes);

}  // namespace intaglio
