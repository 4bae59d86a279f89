// What the back end asks of cuBLASLt and cuDNN, in terms that need no header of theirs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// NOLINTNEXTLINE(readability-identifier-naming): the driver's own name
struct CUstream_st;

namespace intaglio::cuda {

using Stream = CUstream_st*;

/// Each operand of a library starts at a multiple of this.
inline constexpr std::size_t kOperandAlignment = 16;

/// One call of a library, but for the addresses. It has no padding, so its bytes are its name in the caches.
struct Problem {
  /// The arrays are listed with the results last. Those in brackets may be left out.
  enum class Kind : std::uint8_t {
    Product,            ///< a {batch, m, k}, b {batch, k, n}, [bias {n}], [addend, like y]; y {batch, m, n}
    Convolution,        ///< x, filter; y. All have their channels last.
    InputGradient,      ///< y, filter; x
    FilterGradient,     ///< x, y; filter
    Attention,          ///< q, k, v, [bias]; y, statistics. The four are {batch, places, heads, width}.
    AttentionGradient,  ///< q, k, v, y, statistics, dy, [bias]; dq, dk, dv
  };
  enum class Element : std::uint8_t { Float64, Float32, Float16, BFloat16 };
  struct Array {
    std::int64_t rank = 0;
    std::array<std::int64_t, 5> sizes{}, strides{};
  };

  Kind kind = Kind::Product;
  /// Of all arrays but the statistics, which are float32.
  Element element = Element::Float32;
  bool allows_tf32 = false;
  /// Whether a query sees only the keys up to its own place.
  bool is_causal = false;
  std::int32_t count = 0;
  std::array<Array, 10> arrays{};
  std::array<std::int64_t, 3> strides{}, dilations{}, pads{};
  /// Of the scores.
  double scale = 0;
};

/// One way to solve a Problem. Any thread may use it.
class Routine {
 public:
  virtual ~Routine() = default;

  virtual std::size_t scratch_bytes() const = 0;
  virtual void enqueue(std::span<std::byte* const> arrays, std::byte* scratch, Stream stream) const = 0;
  /// What `Library::restore` takes, or nothing if it cannot be saved.
  virtual std::string record() const = 0;
};

struct Candidates {
  /// The most promising first.
  std::vector<std::unique_ptr<Routine>> routines;
  /// Why there are none.
  std::string refusal;
};

class Library {
 public:
  virtual ~Library() = default;

  /// Its name and version.
  virtual std::string title() const = 0;
  virtual Candidates candidates(const Problem& problem, int most) = 0;
  /// Null if the record is of no use.
  virtual std::unique_ptr<Routine> restore(const Problem& problem, std::string_view record) = 0;
};

/// `intaglio_open_cudnn`, of libintaglio_cudnn.so. It throws an OptionError if cuDNN is missing. The caller owns the
/// result.
using OpenLibrary = Library*(const std::vector<std::string>& folders);

}  // namespace intaglio::cuda
