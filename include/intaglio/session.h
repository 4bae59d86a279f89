#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "intaglio/model.h"
#include "intaglio/patterns.h"
#include "intaglio/profile.h"

namespace intaglio {

struct SessionOptions {
  /// "cpu", or "reference" for the plain evaluator with no optional pass.
  std::string device = "cpu";
  /// 0 takes all the cores that the process may use.
  int threads = 0;
  Patterns patterns;
  std::uint64_t seed = 0;
  /// By the name of a node or of its output. The default is 10; at 0 or below, the node overwrites no input.
  std::map<std::string, double> in_place_priority;
  /// Whether to time each kernel, for the report.
  bool profile = false;
};

/// Takes about half a second.
Ceilings measure_ceilings(const SessionOptions& options = {});

/// The program that a session ran last.
struct Report {
  std::int64_t kernels = 0;
  /// How many of them are plain functions on the host, such as those that sort or handle strings.
  std::int64_t host_kernels = 0;
  /// The programs that ran before it in the same call, each up to a value that decides a shape or a branch.
  std::int64_t cuts = 0;
  std::int64_t arena_bytes = 0;
  /// The most bytes of the arena that are live at once.
  std::int64_t arena_lower_bound = 0;
  /// The kernels' working memory, beside the arena.
  std::int64_t scratch_bytes = 0;
  /// The number of intermediate buffers that a later result overwrites.
  std::int64_t in_place = 0;
  /// How often each pattern fired, for those that did.
  std::map<std::string, std::int64_t> patterns;
  double compile_seconds = 0;
  /// The programs that the session has compiled so far.
  std::int64_t compilations = 0;
  /// "AVX-512", "AVX2", "NEON", "portable" or "reference".
  std::string target;
  /// With the option `profile`, the kernels of the last call, in their order.
  std::vector<KernelProfile> profile;
};

/// One operator that models may use.
struct OperatorInfo {
  enum class Gradient : std::uint8_t { Yes, NotApplicable, No };

  std::string domain;
  std::string name;
  /// The first version of the domain in which it runs.
  std::int64_t since = 0;
  /// False for one that is known, and refused for the reason in `note`.
  bool runs = true;
  Gradient gradient = Gradient::Yes;
  std::string note;
};

/// By domain and name.
std::vector<OperatorInfo> operators();

class Engine;

/// Runs a model. It compiles a program for each new set of fed shapes and requested names, and keeps the recent ones.
/// Any number of threads may call it at once.
class InferenceSession {
 public:
  explicit InferenceSession(const Model& model, const SessionOptions& options = {});
  InferenceSession(InferenceSession&& other) noexcept;
  InferenceSession& operator=(InferenceSession&& other) noexcept;
  ~InferenceSession();

  /// Any named tensor can be requested. With no names, the model's outputs are returned.
  std::vector<Tensor> run(const Names& outputs, const TensorMap& feeds) const;
  /// Writes to the caller's tensors, which must have the results' types and shapes.
  void run_into(const TensorMap& outputs, const TensorMap& feeds) const;

  std::vector<ValueInfo> get_inputs() const;
  std::vector<ValueInfo> get_outputs() const;
  Report report() const;

 private:
  std::unique_ptr<Engine> engine_;
  Names outputs_;
};

}  // namespace intaglio
