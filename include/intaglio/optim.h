#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace intaglio {

/// An update rule and its numbers. Make one with a function of `optim`. Copies share the numbers, and a session
/// reads them at every step, so they can change without anything being compiled again.
class Optimizer {
 public:
  using Settings = std::map<std::string, double, std::less<>>;

  Optimizer() = default;
  Optimizer(std::string name, Settings settings);

  const std::string& name() const { return name_; }
  const Settings& settings() const { return *settings_; }
  double get(std::string_view setting) const;
  /// An unknown setting, or a value out of range, is an error and changes nothing.
  void set(std::string_view setting, double value);

 private:
  std::string name_;
  std::shared_ptr<Settings> settings_ = std::make_shared<Settings>();
};

// NOLINTBEGIN(readability-identifier-naming): they are named as in Python
/// The arguments, defaults and results are those of torch.optim.
namespace optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};
Optimizer SGD(const SGDOptions& options = {});

struct AdamWOptions {
  double lr = 1e-3;
  /// As settings, they are "beta1" and "beta2".
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};
Optimizer AdamW(const AdamWOptions& options = {});

}  // namespace optim
// NOLINTEND(readability-identifier-naming)

}  // namespace intaglio
