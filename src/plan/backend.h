// What a back end implements. The interface is private, and tied to one build.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "intaglio/profile.h"
#include "plan/plan.h"

namespace intaglio {

/// What a run is given.
struct Invocation {
  /// The address of each of the plan's buffers.
  std::span<std::byte* const> buffers;
  std::byte* scratch;
  /// Gains the owners of the strings that the run makes.
  Tensors& kept;
  /// Unless it is empty, it gets the time of each step.
  std::span<double> seconds;
};

/// A compiled plan. It is immutable and holds no addresses, so any number of calls can run it at once.
class Executable {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  /// The kernels' working memory, which holds nothing from one kernel to the next.
  virtual std::size_t scratch_bytes() const = 0;
  virtual void run(const Invocation& invocation) const = 0;
};

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual std::string_view target() const = 0;
  virtual Ceilings measure_ceilings() const = 0;
  /// Asked of composites and products. Every back end runs all other primitives.
  virtual bool has_kernel(const Node& node) const = 0;
  /// Whether the node's kernel can read an operand with strides that are not dense. Regions always can.
  virtual bool takes_strides(const Node& node, std::size_t input, const Layout& layout) const = 0;
  /// Whether the node's kernel can write an output over an input.
  virtual bool may_overwrite(const Node& node, std::size_t input, std::size_t output) const = 0;
  /// The result must not outlive the back end.
  virtual std::unique_ptr<Executable> compile(const Plan& plan) const = 0;
};

}  // namespace intaglio
