// What cutting a model and changing its head have in common.
#pragma once

#include "intaglio/model.h"
#include "model/proto.h"

namespace intaglio {

/// Removes the nodes and initializers that no output needs.
void remove_unused(proto::Model& model);

/// The type and the shape of a tensor, as far as the file or a trial with some sizes tells them.
ValueInfo describe_tensor(const proto::Model& model, const std::string& name);

void check_classes(std::int64_t classes, std::int64_t features);

/// Marks an initializer as not pretrained, and as also going by `alias`.
void mark_new(proto::Model& model, const std::string& weight, const std::string& alias);
/// Once trained, they are like the others.
void unmark_new(proto::Model& model);

}  // namespace intaglio
