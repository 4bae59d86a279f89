#include "session/trace.h"

#include "base/text.h"
#include "session/engine.h"

namespace intaglio {

std::string item_name(std::string_view feed, std::size_t item) { return text("ai.intaglio/item {}/{}", item, feed); }

void Trace::map_examples(const std::string& loss) {
  // Of the inputs whose first size is 1 or open: the rows that each was fed.
  std::map<std::string, std::int64_t> rows;
  std::int64_t size = 1;
  for (const ValueInfo& input : engine_.model().inputs()) {
    const auto feed = feeds().find(input.name);
    if (feed == feeds().end() || is_container(feed->second.dtype()) || feed->second.shape().empty()) continue;
    const auto* declared = input.shape ? std::get_if<std::int64_t>(&input.shape->front()) : nullptr;
    if (!declared || *declared == 1) rows[input.name] = feed->second.shape()[0];
    if (declared && *declared == 1) size = std::max(size, rows[input.name]);
  }
  batch_.reset();
  if (size == 1) return;
  batch_ = {.size = size, .loss = loss};
  for (const auto& [name, count] : rows) {
    if (count == size) batch_->inputs.push_back(name);
  }
  engine_.notice(
      "the model declares a batch of 1, so it is mapped over the examples of a batch. vmap=False turns that off.");
}

Tensors Trace::resolve(Cut cut) const {
  if (check_cut) check_cut(cut);
  if (chain) cut.live = {};  // the graph will be rewired, so no stage can leave values for it
  return resolve_(cut);
}

Importer Trace::importer(Mode mode, std::set<std::string> with_gradient) {
  return {engine_.blueprint(),
          graph,
          {[this](Graph&, const Blueprint::NamedTensor& tensor) { return source(tensor); },
           [this](const Cut& cut) { return resolve(cut); }, mode, std::move(with_gradient), batch_}};
}

void Trace::narrow(std::int64_t rows, std::int64_t begin, std::int64_t size) {
  narrowed_ = {feeds_, begin};
  for (auto& [name, feed] : narrowed_->feeds) {
    Type type = feed.type();
    if (is_container(type.dtype) || type.shape.empty() || std::exchange(type.shape[0], size) != rows) continue;
    feed = Tensor::zeros(type);
  }
}

Value Trace::feed(const std::string& name, DType item_dtype) {
  const Value whole = whole_feed(name, item_dtype);
  const Shape& shape = feeds().at(name).shape();
  return shape == feeds_.at(name).shape() ? whole : slice_axis(whole, 0, narrowed_->begin, shape[0]);
}

Value Trace::whole_feed(const std::string& name, DType item_dtype) {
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
  if (const auto found = substitutes_.find(tensor.name); found != substitutes_.end()) return found->second;
  if (engine_.state.contains(tensor.name)) return cast(state(tensor.name), tensor.dtype);
  if (tensor.declared && feeds_.contains(tensor.name)) return feed(tensor.name, tensor.declared->item_dtype);
  if (tensor.initializer) return graph.constant(engine_.initializers.at(tensor.name));
  if (const Value filled = tensor.declared ? engine_.decoder_inputs.fill(*this, *tensor.declared) : Value()) {
    return filled;
  }
  return tensor.declared && tensor.declared->is_optional ? nothing(graph) : feed(tensor.name);
}

}  // namespace intaglio
