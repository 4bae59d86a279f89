// Operators on text. They run on the host.
#include <set>

#include "base/limits.h"
#include "base/regex.h"
#include "import/ops/families.h"
#include "import/ops/lookup.h"

namespace intaglio {
namespace {

Value concatenated_strings(const Call& call) {
  const Shape shape = broadcast_shapes(call[0].shape(), call[1].shape());
  const auto join = [](const Tensors& in) {
    Names joins = in[0].to_strings();
    for (std::int64_t i = 0; i < in[1].size(); ++i) joins[i] += in[1].string(i);
    return Tensors{Tensor::strings(in[0].shape(), std::move(joins))};
  };
  return on_host({"join", {{DType::String, shape}}, join}, {broadcast(call[0], shape), broadcast(call[1], shape)})[0];
}

/// With no delimiter, any run of white space is one. An empty text has no pieces.
Names pieces_of(std::string_view rest, std::string_view delimiter, std::int64_t most_splits) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  if (delimiter.empty()) rest = rest.substr(0, rest.find_last_not_of(kSpace) + 1);
  if (rest.empty()) return {};
  for (Names pieces;;) {
    if (delimiter.empty()) rest.remove_prefix(rest.find_first_not_of(kSpace));
    const std::size_t end = delimiter.empty() ? rest.find_first_of(kSpace) : rest.find(delimiter);
    const bool is_last = end == std::string_view::npos || std::ssize(pieces) == most_splits;
    pieces.emplace_back(is_last ? rest : rest.substr(0, end));
    if (is_last) return pieces;
    rest.remove_prefix(end + delimiter.size());
  }
}

Values split_strings(const Call& call) {
  const auto split = [delimiter = call.string("delimiter"), most = call.integer("maxsplit")](const Tensors& in) {
    std::vector<Names> rows;
    Ints counts;
    for (const std::string& each : in[0].to_strings()) {
      counts.push_back(std::ssize(rows.emplace_back(pieces_of(each, delimiter, most))));
    }
    const Shape shape = concatenated(in[0].shape(), {counts.empty() ? 0 : std::ranges::max(counts)});
    Names padded(element_count(shape));
    for (std::int64_t i = 0; i < std::ssize(rows); ++i) std::ranges::move(rows[i], padded.begin() + (i * shape.back()));
    return Tensors{Tensor::strings(shape, std::move(padded)), {in[0].shape(), counts}};
  };
  return call.computed({call[0]}, split);
}

Value normalized_strings(const Call& call) {
  const Value x = call[0];
  expect(x.rank() == 1 || (x.rank() == 2 && x.shape()[0] == 1), "the input must be [C] or [1, C], not {}", x.shape());
  const std::string action = call.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  const auto comparable = [is_exact = call.flag("is_case_sensitive")](const std::string& word) {
    return is_exact ? word : unicode::changed(word, unicode::to_lower);
  };
  std::set<std::string> stopwords;
  for (const std::string& word : call.strings("stopwords")) stopwords.insert(comparable(word));
  const auto normalize = [=](const Tensors& in) {
    Names kept = in[0].to_strings();
    std::erase_if(kept, [&](const std::string& word) { return stopwords.contains(comparable(word)); });
    for (std::string& word : kept) {
      if (action != "NONE") word = unicode::changed(word, action == "LOWER" ? unicode::to_lower : unicode::to_upper);
    }
    if (kept.empty()) kept.emplace_back();
    Shape shape = in[0].shape();
    shape.back() = std::ssize(kept);
    return Tensors{Tensor::strings(shape, std::move(kept))};
  };
  const bool keeps_shape = stopwords.empty() && x.size() > 0;
  return (keeps_shape ? on_host({"change case", {x.type()}, normalize}, {x}) : call.computed({x}, normalize))[0];
}

Value full_matches(const Call& call) {
  const auto match = [regex = Regex(call.string("pattern"))](const Tensors& in) {
    return Tensors{{in[0].shape(), regex.full_matches(in[0].to_strings())}};
  };
  return on_host({"match", {{DType::Bool, call[0].shape()}}, match}, {call[0]})[0];
}

/// Counts each n-gram of a pool in rows of numbered words, by walking a tree of them.
class GramCounter {
 public:
  explicit GramCounter(const Call& call, const Ints& pool) : most_skips_(call.integer("max_skip_count")) {
    const std::int64_t shortest = call.integer("min_gram_length");
    const std::int64_t longest = call.integer("max_gram_length");
    expect(shortest >= 1 && shortest <= longest && most_skips_ >= 0,
           "there are no n-grams of {} to {} words with {} skips", shortest, longest, most_skips_);
    const Ints starts = concatenated(call.ints("ngram_counts"), {std::ssize(pool)});
    expect(starts[0] >= 0 && std::ranges::is_sorted(starts), "ngram_counts must rise within the pool of {}",
           pool.size());
    for (std::int64_t length = 1; length < std::ssize(starts); ++length) {
      expect((starts[length] - starts[length - 1]) % length == 0, "the pool ends within a {}-gram", length);
      for (std::int64_t at = starts[length - 1]; at < starts[length]; at += length, ++size_) {
        if (length >= shortest && length <= longest) add(between(pool, at, at + length));
      }
    }
  }

  /// The number of n-grams in the pool.
  std::int64_t size() const { return size_; }

  Tensors operator()(const Tensors& in) const {
    const std::int64_t rows = in[0].shape()[0];
    const std::int64_t length = in[0].shape()[1];
    Tensor counts = Tensor::zeros({DType::Int64, {rows, size_}});
    for (std::int64_t row = 0; row < rows; ++row) {
      count(in[0].values<std::int64_t>().subspan(row * length, length),
            counts.values<std::int64_t>().subspan(row * size_, size_));
    }
    return {counts};
  }

 private:
  struct Gram {
    /// The n-gram that each further word makes of this one.
    std::map<std::int64_t, std::size_t> longer;
    std::optional<std::int64_t> place_in_pool;
  };

  void add(const Ints& words) {
    std::size_t gram = 0;
    for (const std::int64_t word : words) {
      gram = grams_[gram].longer.try_emplace(word, grams_.size()).first->second;
      if (gram == grams_.size()) grams_.emplace_back();
    }
    grams_[gram].place_in_pool = size_;
  }

  void count(std::span<const std::int64_t> words, std::span<std::int64_t> counts) const {
    for (std::int64_t start = 0; start < std::ssize(words); ++start) {
      for (std::int64_t skips = 0; skips <= most_skips_ && start + skips < std::ssize(words); ++skips) {
        const Gram* gram = grams_.data();
        for (std::int64_t at = start; at < std::ssize(words) && gram->longer.contains(words[at]); at += skips + 1) {
          gram = &grams_[gram->longer.at(words[at])];
          const bool is_counted_already = skips > 0 && at == start;
          if (gram->place_in_pool && !is_counted_already) ++counts[*gram->place_in_pool];
        }
      }
    }
  }

  std::int64_t most_skips_;
  std::int64_t size_ = 0;
  std::vector<Gram> grams_{1};
};

Value term_frequencies(const Call& call) {
  const Value x = call[0];
  expect(x.rank() <= 2, "the input must be [C] or [N, C], not {}", x.shape());
  const Tensor pool = one_vector_among(call, {"pool_strings", "pool_int64s"});
  const Vocabulary vocabulary(pool);
  const GramCounter counter(call, vocabulary.positions(pool).to_vector<std::int64_t>());
  const Value words = vocabulary.positions(x.rank() == 2 ? x : reshape(x, {1, x.size()}));
  const Shape shape{words.shape()[0], counter.size()};
  Value counts = cast(on_host({"count n-grams", {{DType::Int64, shape}}, counter}, {words})[0], DType::Float32);
  const auto per_gram = [&](const char* name) {
    const Tensor values = vector_attribute(call, name);
    expect(values.size() >= shape[1], "{} has {} values for {} n-grams", name, values.size(), shape[1]);
    return broadcast(slice_axis(call.graph().constant(values.reshape({1, values.size()})), 1, 0, shape[1]), shape);
  };
  const std::string& mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") counts = minimum(counts, 1);
  if (mode != "TF" && !call.reals("weights").empty()) counts = counts * per_gram("weights");

  const Ints& columns = call.ints("ngram_indexes");
  expect(!columns.empty() && std::ranges::min(columns) >= 0 && std::ranges::max(columns) < limits::kTableElements,
         "ngram_indexes must hold columns from 0 to {}", limits::kTableElements - 1);
  const Value zeros = call.graph().full({DType::Float32, {shape[0], std::ranges::max(columns) + 1, 1}}, 0);
  const Value y = without_axis(scatter(zeros, per_gram("ngram_indexes"), with_axis(counts, 2), "add"), 2);
  return x.rank() == 2 ? y : without_axis(y, 0);
}

}  // namespace

void add_strings(OperatorRegistry& ops) {
  const std::vector<InputRule> strings{{"X", kStrings}};
  ops.add("StringConcat", since(20), {.inputs = {strings[0], {"Y", kStrings}}}, concatenated_strings);
  ops.add("StringSplit", since(20),
          {.inputs = strings,
           .attributes = {{"delimiter", ""}, {"maxsplit", -1}},
           .outputs = 2,
           .note = "White space is that of ASCII."},
          split_strings);
  ops.add(
      "StringNormalizer", since(10),
      {.inputs = strings,
       .attributes = {{"case_change_action", "NONE"}, {"is_case_sensitive", 0}, {"locale", ""}, {"stopwords", Names()}},
       .note = "Case changes by Unicode's one-to-one mappings, whatever `locale` says."},
      normalized_strings);
  ops.add("RegexFullMatch", since(20),
          {.inputs = strings,
           .attributes = {{"pattern", ""}},
           .result = kBool,
           .note = text("No `\\C`, and no scripts such as `\\p{{Greek}}`. At most {} nested groups and {} states.",
                        Regex::kMostNesting, Regex::kMostStates)},
          full_matches);
  ops.add("TfIdfVectorizer", since(9),
          {.inputs = {{"X", kStrings | kIndices}},
           .attributes = {required("mode", ""),
                          required("min_gram_length", 0),
                          required("max_gram_length", 0),
                          required("max_skip_count", 0),
                          required("ngram_counts", Ints()),
                          required("ngram_indexes", Ints()),
                          allowed("pool_strings", Names()),
                          allowed("pool_int64s", Ints()),
                          {"weights", Reals()}},
           .result = one_of(DType::Float32)},
          term_frequencies);
}

}  // namespace intaglio
