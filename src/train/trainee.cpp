#include "train/trainee.h"

#include "base/text.h"
#include "model/expand.h"
#include "train/edits.h"

namespace intaglio {

Trainee::Trainee(const Model& model, const TrainingOptions& options) {
  proto::Model content = model.content();
  const Untied untied = options.untie ? untie(content) : Untied();
  if (!untied.empty()) {
    notices_.push_back(text(
        "{} shared one uniform value among several uses, as exporters make it, so each use now has a weight of its own "
        "({} new in all). untie=False keeps them shared.",
        quote(untied.begin()->second), untied.size()));
  }
  file_ = model_.emplace(std::move(content), model.source());
  const Blueprint blueprint(*model_);
  TensorMap initializers;
  for (const Blueprint::NamedTensor& tensor : blueprint.tensors()) {
    if (tensor.initializer) initializers[tensor.name] = *tensor.initializer;
  }
  choice_ = choose_weights(*model_, blueprint, initializers, options, untied);
}

bool Trainee::matches(std::string_view glob, const std::string& weight) const { return matches_glob(glob, weight); }
TensorMap Trainee::as_in_file(TensorMap weights) const { return weights; }
TensorMap Trainee::as_trained(TensorMap weights) const { return weights; }

Model Trainee::saved(TensorMap weights) const {
  proto::Model content = file_->content();
  proto::store_weights(content, [&](const std::string& name) {
    return weights.contains(name) ? std::optional(weights.at(name)) : std::nullopt;
  });
  switch_to_inference(content);
  return Model(std::move(content));
}

}  // namespace intaglio
