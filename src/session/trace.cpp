#include "session/trace.h"

#include "base/text.h"
#include "session/engine.h"

namespace intaglio {

std::string item_name(std::string_view feed, std::size_t item) { return text("ai.intaglio/item {}/{}", item, feed); }

Importer Trace::importer(Mode mode, std::set<std::string> with_gradient) {
  return {engine_.blueprint(),
          graph,
          {[this](Graph&, const Blueprint::NamedTensor& tensor) { return source(tensor); }, resolve_, mode,
           std::move(with_gradient)}};
}

Value Trace::feed(const std::string& name, DType item_dtype) {
  const auto found = feeds_.find(name);
  if (found == feeds_.end()) fail<InputError>("{} was not fed", quote(name));
  const Tensor& fed = found->second;
  Value& value = sources_[name];
  if (value) return value;
  if (!is_container(fed.dtype())) return value = graph.input(name, fed.type());
  if (fed.dtype() == DType::None) return value = nothing(graph);
  Values items;
  for (const Tensor& item : fed.items()) items.push_back(graph.input(item_name(name, items.size()), item.type()));
  return value = sequence(graph, items, items.empty() ? item_dtype : items[0].dtype());
}

Value Trace::state(const std::string& name) {
  Value& value = sources_[name];
  return value = value ? value : graph.state(name, engine_.state.at(name).type());
}

Value Trace::source(const Blueprint::NamedTensor& tensor) {
  if (engine_.state.contains(tensor.name)) return cast(state(tensor.name), tensor.dtype);
  if (tensor.declared && feeds_.contains(tensor.name)) return feed(tensor.name, tensor.declared->item_dtype);
  if (tensor.initializer) return graph.constant(engine_.initializers.at(tensor.name));
  return tensor.declared && tensor.declared->is_optional ? nothing(graph) : feed(tensor.name);
}

}  // namespace intaglio
