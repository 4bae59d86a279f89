// cuBLASLt's matrices are column-major, so it is asked for the transpose of a product: y' = b' a'.
#include <cublasLt.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "cuda/driver/shared_library.h"
#include "intaglio/error.h"

namespace intaglio::cuda {
namespace {

/// What NVIDIA advises for Hopper.
constexpr std::uint64_t kMostScratch = 32 << 20;
/// Some algorithms lay the batch along an axis of the grid that ends here, and fail only when they are launched.
constexpr std::int64_t kMostMatrices = 65535;

struct BlasCalls {
  SharedLibrary library;
  cublasLtHandle_t handle = nullptr;
  INTAGLIO_ENTRY(cublasLtCreate);
  INTAGLIO_ENTRY(cublasLtGetVersion);
  INTAGLIO_ENTRY(cublasLtGetStatusName);
  INTAGLIO_ENTRY(cublasLtMatmulDescCreate);
  INTAGLIO_ENTRY(cublasLtMatmulDescSetAttribute);
  INTAGLIO_ENTRY(cublasLtMatmulDescDestroy);
  INTAGLIO_ENTRY(cublasLtMatrixLayoutCreate);
  INTAGLIO_ENTRY(cublasLtMatrixLayoutSetAttribute);
  INTAGLIO_ENTRY(cublasLtMatrixLayoutDestroy);
  INTAGLIO_ENTRY(cublasLtMatmulPreferenceCreate);
  INTAGLIO_ENTRY(cublasLtMatmulPreferenceSetAttribute);
  INTAGLIO_ENTRY(cublasLtMatmulPreferenceDestroy);
  INTAGLIO_ENTRY(cublasLtMatmulAlgoGetHeuristic);
  INTAGLIO_ENTRY(cublasLtMatmulAlgoCheck);
  INTAGLIO_ENTRY(cublasLtMatmulAlgoCapGetAttribute);
  INTAGLIO_ENTRY(cublasLtMatmul);

  void check(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS) throw Error(std::string("cuBLASLt failed: ") + cublasLtGetStatusName(status));
  }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

/// A product, as cuBLASLt describes it.
struct Description {
  Description(const BlasCalls& calls, const Problem& problem)
      : lt(calls),
        is_double(problem.element == Problem::Element::Float64),
        has_bias(problem.arrays[2].rank == 1),
        has_addend(problem.count == (has_bias ? 5 : 4)) {
    constexpr std::array kTypes{CUDA_R_64F, CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF};
    const cublasComputeType_t arithmetic = is_double             ? CUBLAS_COMPUTE_64F
                                           : problem.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                 : CUBLAS_COMPUTE_32F;
    cublasLtMatmulDesc_t made = nullptr;
    lt.check(lt.cublasLtMatmulDescCreate(&made, arithmetic, is_double ? CUDA_R_64F : CUDA_R_32F));
    operation.reset(made);
    const cudaDataType type = kTypes[static_cast<std::size_t>(problem.element)];
    set(CUBLASLT_MATMUL_DESC_TRANSA, add_matrix(problem.arrays[1], type));
    set(CUBLASLT_MATMUL_DESC_TRANSB, add_matrix(problem.arrays[0], type));
    add_matrix(problem.arrays[problem.count - 1], type);
    if (!has_bias) return;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    // The heuristic chooses by the alignment of this address, and never reads from it.
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, std::uintptr_t{kOperandAlignment});
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) const {
    lt.check(lt.cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof value));
  }

  /// Returns what turns the matrix as it is stored into the transpose of `array`.
  cublasOperation_t add_matrix(const Problem::Array& array, cudaDataType type) {
    const auto [rows, columns] = std::pair(array.sizes[1], array.sizes[2]);
    const bool is_by_rows = (columns == 1 || array.strides[2] == 1) && (rows == 1 || array.strides[1] >= columns);
    const auto [inner, outer] = is_by_rows ? std::pair(columns, rows) : std::pair(rows, columns);
    const std::int64_t leading = outer == 1 ? inner : array.strides[is_by_rows ? 1 : 2];
    cublasLtMatrixLayout_t made = nullptr;
    lt.check(lt.cublasLtMatrixLayoutCreate(&made, type, inner, outer, leading));
    matrices.emplace_back(made, lt.cublasLtMatrixLayoutDestroy);
    if (const auto batch = static_cast<std::int32_t>(array.sizes[0]); batch > 1) {
      lt.check(lt.cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch));
      lt.check(lt.cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                   array.strides.data(), sizeof(std::int64_t)));
    }
    return is_by_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
  }

  cublasLtMatrixLayout_t operator[](std::size_t matrix) const { return matrices[matrix].get(); }

  const BlasCalls& lt;
  bool is_double, has_bias, has_addend;
  Owned<cublasLtMatmulDesc_t> operation{nullptr, lt.cublasLtMatmulDescDestroy};
  std::vector<Owned<cublasLtMatrixLayout_t>> matrices;
  /// The bias's address is part of the description.
  mutable std::mutex mutex;
};

class BlasRoutine final : public Routine {
 public:
  BlasRoutine(std::shared_ptr<const Description> product, const cublasLtMatmulHeuristicResult_t& choice)
      : product_(std::move(product)), algorithm_(choice.algo), scratch_bytes_(choice.workspaceSize) {}

  std::size_t scratch_bytes() const override { return scratch_bytes_; }

  void enqueue(std::span<std::byte* const> arrays, std::byte* scratch, Stream stream) const override {
    const Description& p = *product_;
    const std::array doubles{0.0, 1.0};
    const std::array floats{0.0F, 1.0F};
    const auto factor = [&](std::size_t i) { return p.is_double ? static_cast<const void*>(&doubles[i]) : &floats[i]; };
    const std::scoped_lock lock(p.mutex);
    if (p.has_bias) p.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, reinterpret_cast<std::uintptr_t>(arrays[2]));
    const std::byte* addend = arrays[arrays.size() - (p.has_addend ? 2 : 1)];
    p.lt.check(p.lt.cublasLtMatmul(p.lt.handle, p.operation.get(), factor(1), arrays[1], p[0], arrays[0], p[1],
                                   factor(p.has_addend ? 1 : 0), addend, p[2], arrays.back(), p[2], &algorithm_,
                                   scratch_bytes_ > 0 ? scratch : nullptr, scratch_bytes_, stream));
  }

  std::string record() const override { return {reinterpret_cast<const char*>(&algorithm_), sizeof algorithm_}; }

 private:
  std::shared_ptr<const Description> product_;
  cublasLtMatmulAlgo_t algorithm_;
  std::size_t scratch_bytes_;
};

class Blas final : public Library {
 public:
  explicit Blas(const Folders& folders)
      : lt_{{folders, "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR), "cuBLASLt",
             "Install the CUDA toolkit, or the pip package nvidia-cublas."}} {
    lt_.check(lt_.cublasLtCreate(&lt_.handle));
  }

  std::string title() const override { return "cuBLASLt " + std::to_string(lt_.cublasLtGetVersion()); }

  Candidates candidates(const Problem& problem, int most) override {
    if (problem.arrays[0].sizes[0] > kMostMatrices) return {.refusal = "the batch has too many matrices"};
    cublasLtMatmulPreference_t wishes = nullptr;
    lt_.check(lt_.cublasLtMatmulPreferenceCreate(&wishes));
    const Owned<cublasLtMatmulPreference_t> owner(wishes, lt_.cublasLtMatmulPreferenceDestroy);
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      lt_.check(lt_.cublasLtMatmulPreferenceSetAttribute(wishes, attribute, &value, sizeof value));
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostScratch);
    // Partial sums are never rounded to 16 bits.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto matrix : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                              CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      wish(matrix, std::uint32_t{kOperandAlignment});
    }

    const auto product = std::make_shared<const Description>(lt_, problem);
    const Description& p = *product;
    constexpr int kSpares = 3;  // for those that turn out not to fit
    std::vector<cublasLtMatmulHeuristicResult_t> choices(most + kSpares);
    int count = 0;
    const cublasStatus_t status = lt_.cublasLtMatmulAlgoGetHeuristic(
        lt_.handle, p.operation.get(), p[0], p[1], p[2], p[2], wishes, most + kSpares, choices.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) {
      return {.refusal = lt_.cublasLtGetStatusName(status)};
    }
    lt_.check(status);
    std::vector<std::unique_ptr<Routine>> routines;
    for (const cublasLtMatmulHeuristicResult_t& choice : std::span(choices).first(count)) {
      if (choice.state != CUBLAS_STATUS_SUCCESS || (p.has_addend && adds_only_in_place(choice.algo))) continue;
      if (std::ssize(routines) < most) routines.push_back(std::make_unique<BlasRoutine>(product, choice));
    }
    if (routines.empty()) return {.refusal = "no algorithm fits"};
    return {std::move(routines)};
  }

  std::unique_ptr<Routine> restore(const Problem& problem, std::string_view record) override {
    cublasLtMatmulAlgo_t algorithm{};
    if (record.size() != sizeof algorithm) return nullptr;
    std::memcpy(&algorithm, record.data(), record.size());
    const auto product = std::make_shared<const Description>(lt_, problem);
    const Description& p = *product;
    cublasLtMatmulHeuristicResult_t choice{};
    if (lt_.cublasLtMatmulAlgoCheck(lt_.handle, p.operation.get(), p[0], p[1], p[2], p[2], &algorithm, &choice) !=
        CUBLAS_STATUS_SUCCESS) {
      return nullptr;
    }
    choice.algo = algorithm;  // the check fills in all else
    return std::make_unique<BlasRoutine>(product, choice);
  }

 private:
  bool adds_only_in_place(const cublasLtMatmulAlgo_t& algorithm) const {
    std::int32_t is_able = 0;
    std::size_t written = 0;
    lt_.check(lt_.cublasLtMatmulAlgoCapGetAttribute(&algorithm, CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT, &is_able,
                                                    sizeof is_able, &written));
    return is_able == 0;
  }

  BlasCalls lt_;
};

}  // namespace

std::unique_ptr<Library> make_cublas(const Folders& folders) { return std::make_unique<Blas>(folders); }

}  // namespace intaglio::cuda
