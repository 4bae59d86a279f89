#include "session/engine.h"

#include <chrono>

#include "base/limits.h"
#include "base/random.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "cpu/backend.h"
#include "model/values.h"

namespace intaglio {
namespace {

constexpr std::size_t kMostPrograms = 128;

using Clock = std::chrono::steady_clock;

std::unique_ptr<Backend> backend_for(const SessionOptions& options) {
  if (options.threads < 0 || options.threads > limits::kThreads) {
    fail<OptionError>("threads must be from 1 to {}, not {}", limits::kThreads, options.threads);
  }
  if (options.device == "reference") return nullptr;
  if (options.device != "cpu") {
    fail<OptionError>("there is no device {}. {}", quote(options.device),
                      suggestion(options.device, {"cpu", "reference"}));
  }
  return cpu::make_backend(options.threads == 0 ? available_cores() : options.threads);
}

Model with_own_data(const Model& model) {
  proto::Model content = model.content();
  for (proto::Tensor* tensor : proto::all_tensors(content)) {
    if (std::optional<Bytes>& data = tensor->raw_data) {
      const auto size = static_cast<std::int64_t>(data->view.size());
      data = Bytes::of(Tensor::borrow({DType::UInt8, {size}}, data->view.data()).clone());
    }
  }
  return Model(std::move(content), model.source());
}

/// Whether the sizes from `first_axis` on are as declared.
bool fits(const Shape& shape, const Dimensions& declared, std::size_t first_axis) {
  if (shape.size() != declared.size()) return false;
  for (std::size_t axis = first_axis; axis < shape.size(); ++axis) {
    const auto* size = std::get_if<std::int64_t>(&declared[axis]);
    if (size && *size != shape[axis]) return false;
  }
  return true;
}

std::string fed_as(const ValueInfo& input, const Tensor& feed) {
  return text("Input {} was fed as {}; the model declares {}.", quote(input.name), feed.shape(),
              input.shape ? proto::to_text(*input.shape) : "no shape");
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && std::equal(a.data(), a.data() + a.bytes(), b.data());
}

}  // namespace

Importer Trace::importer(Mode mode, std::set<std::string> with_gradient) {
  return {engine_.blueprint(),
          graph,
          {[this](Graph&, const Blueprint::NamedTensor& tensor) { return source(tensor); }, resolve_, mode,
           std::move(with_gradient)}};
}

Value Trace::feed(const std::string& name) {
  const auto found = feeds_.find(name);
  if (found == feeds_.end()) fail<InputError>("{} was not fed", quote(name));
  Value& value = sources_[name];
  return value = value ? value : graph.input(name, found->second.type());
}

Value Trace::state(const std::string& name) {
  Value& value = sources_[name];
  return value = value ? value : graph.state(name, engine_.state.at(name).type());
}

Value Trace::source(const Blueprint::NamedTensor& tensor) {
  if (engine_.state.contains(tensor.name)) return cast(state(tensor.name), tensor.dtype);
  if (tensor.is_initializer && !(tensor.declared && feeds_.contains(tensor.name))) {
    return graph.constant(engine_.initializers.at(tensor.name));
  }
  return feed(tensor.name);
}

/// One call of `run`, as far as it has come.
struct Engine::Call {
  const Request& request;
  const TensorMap& feeds;
  Workspace& workspace;
  std::vector<Tensor> cuts;
  Clock::time_point compile_start;

  void pass_cut(const Program& probe) {
    probe.run(feeds, {&cuts.emplace_back(Tensor::empty(probe.result_types()[0])), 1}, workspace);
  }

  bool matches(const Entry& entry) const {
    const auto same_feed = [](const auto& known, const auto& fed) {
      return known.first == fed.first && known.second == fed.second.type();
    };
    return entry.kind == request.kind && entry.rows == request.rows &&
           std::ranges::equal(entry.feeds, feeds, same_feed) && entry.names == request.names &&
           std::ranges::equal(entry.cuts, cuts, same_bits);
  }
};

Engine::Engine(const Model& model, const SessionOptions& options)
    : model_(with_own_data(model)),
      blueprint_(in_file_of(model, [&] { return Blueprint(model_, options.in_place_priority); })),
      patterns_(options.patterns),
      backend_(backend_for(options)),
      seed_(options.seed) {
  in_file_of(model, [&] {
    for (const proto::Tensor& tensor : model_.content().graph.initializers) {
      initializers[tensor.name] = proto::decode(tensor);
    }
  });
}

void Engine::run(const Request& request, const TensorMap& feeds, std::uint64_t call_number,
                 std::vector<Tensor>& results) {
  // A workspace is lent by moving its list node, which allocates nothing.
  std::list<Workspace> lent;
  const auto give_back = [this](std::list<Workspace>* workspaces) {
    const std::scoped_lock lock(mutex_);
    idle_workspaces_.splice(idle_workspaces_.begin(), *workspaces);
  };
  const std::unique_ptr<std::list<Workspace>, decltype(give_back)> loan(&lent, give_back);
  {
    const std::scoped_lock lock(mutex_);
    if (idle_workspaces_.empty()) idle_workspaces_.emplace_back();
    lent.splice(lent.begin(), idle_workspaces_, idle_workspaces_.begin());
  }
  Call call{request, feeds, lent.front()};
  call.workspace.random_key = random_bits(seed_, call_number);

  std::shared_ptr<const Entry> entry = find(call);
  for (; entry && entry->is_probe; entry = find(call)) call.pass_cut(*entry->program);
  if (!entry) entry = in_file_of(model_, [&] { return compile(call); });

  const Types& types = entry->program->result_types();
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].type() != types[i]) {
      fail<InputError>("{} is {}, but its buffer is {}", quote(request.names[i]), types[i], results[i].type());
    }
  }
  results.reserve(types.size());
  while (results.size() < types.size()) results.push_back(Tensor::empty(types[results.size()]));
  entry->program->run(feeds, results, call.workspace);
  const std::scoped_lock lock(mutex_);
  last_ = std::move(entry);
}

std::shared_ptr<const Engine::Entry> Engine::find(const Call& call) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(cache_, [&](const auto& entry) { return call.matches(*entry); });
  if (found == cache_.end()) return nullptr;
  cache_.splice(cache_.begin(), cache_, found);
  return cache_.front();
}

// At a cut, the graph so far is compiled as a probe and run, and tracing goes on with its value. The final program is
// the whole graph, so gradients cross cuts like any other edge.
std::shared_ptr<const Engine::Entry> Engine::compile(Call& call) {
  check_feeds(call.request, call.feeds);
  call.compile_start = Clock::now();
  std::size_t cuts_met = 0;
  Trace trace(*this, call.feeds, [&](Value value) {
    if (cuts_met == call.cuts.size()) {
      Graph probe = value.graph();
      probe.outputs = {{"", probe.nodes()[value.node().id]->result(value.index())}};
      probe.updates.clear();
      call.pass_cut(*remember(call, std::move(probe), true)->program);
    }
    return call.cuts[cuts_met++];
  });
  try {
    call.request.trace(trace);
  } catch (ModelError& error) {
    for (const ValueInfo& input : model_.inputs()) {
      const auto feed = call.feeds.find(input.name);
      if (feed == call.feeds.end()) continue;
      const Shape& shape = feed->second.shape();
      if (input.shape != Dimensions(shape.begin(), shape.end())) error.advise(fed_as(input, feed->second));
    }
    throw;
  }
  return remember(call, std::move(trace.graph), false);
}

std::shared_ptr<const Engine::Entry> Engine::remember(const Call& call, Graph graph, bool is_probe) {
  auto entry =
      std::make_shared<Entry>(Entry{call.request.kind, call.request.rows, call.request.names, {}, call.cuts, is_probe});
  for (const auto& [name, feed] : call.feeds) entry->feeds.emplace_back(name, feed.type());
  entry->program = std::make_shared<Program>(std::move(graph), call.feeds, state, patterns_, backend_.get());
  entry->compile_seconds = std::chrono::duration<double>(Clock::now() - call.compile_start).count();
  const std::scoped_lock lock(mutex_);
  ++compilations_;
  if (cache_.size() == kMostPrograms) cache_.pop_back();
  return cache_.emplace_front(std::move(entry));
}

void Engine::check_feeds(const Request& request, const TensorMap& feeds) const {
  for (const auto& [name, feed] : feeds) {
    const int number = blueprint_.find(name);
    if (!is_supported(feed.dtype())) fail<InputError>("the feed {} has no elements", quote(name));
    if (number == Blueprint::kAbsent && name == request.extra_feed && !name.empty()) continue;
    const std::optional<ValueInfo>& declared =
        number == Blueprint::kAbsent ? std::nullopt : blueprint_.tensors()[number].declared;
    if (!declared) {
      Names known;
      for (const ValueInfo& input : model_.inputs()) known.push_back(input.name);
      if (!request.extra_feed.empty()) known.emplace_back(request.extra_feed);
      fail<InputError>("{} was fed, but the model has no such input. {}", quote(name), suggestion(name, known));
    }
    if (state.contains(name)) {
      fail<InputError>("{} is being trained, so it cannot be fed; use set_weights", quote(name));
    }
    const DType dtype = blueprint_.tensors()[number].dtype;
    if (dtype != DType::Undefined && dtype != feed.dtype()) {
      fail<InputError>("Input {} was fed as {}; the model declares {}.", quote(name), feed.dtype(), dtype);
    }
    if (declared->shape && !fits(feed.shape(), *declared->shape, request.rows > 0 ? 1 : 0)) {
      throw InputError(fed_as(*declared, feed));
    }
  }
}

void Engine::forget_programs() {
  const std::scoped_lock lock(mutex_);
  cache_.clear();
}

Report Engine::report() const {
  const std::scoped_lock lock(mutex_);
  Report report =
      last_ ? last_->program->report() : Report{.target = std::string(backend_ ? backend_->target() : "reference")};
  report.compile_seconds = last_ ? last_->compile_seconds : 0;
  report.compilations = compilations_;
  return report;
}

}  // namespace intaglio
