// cuBLASLt: D = alpha op(A) op(B) + beta C + bias, on column-major matrices.
#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

#include <array>
#include <cstring>
#include <vector>

#include "base/element.h"
#include "stand_in.h"

namespace stand_in {
namespace {

/// The second of its two algorithms needs a workspace, spoils it, and takes C only where D lies.
constexpr std::size_t kWorkspaceBytes = 1024;

struct Matrix {
  cudaDataType type;
  std::int64_t rows, columns, leading;
  std::int32_t batch = 1;
  std::int64_t batch_stride = 0;

  std::size_t element_bytes() const { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }
  std::size_t bytes() const {
    return (((batch - 1) * batch_stride) + ((columns - 1) * leading) + rows) * element_bytes();
  }
};

struct Operation {
  cublasComputeType_t arithmetic;
  std::array<cublasOperation_t, 2> turns{CUBLAS_OP_N, CUBLAS_OP_N};
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Wishes {
  std::uint64_t workspace = 0;
};

template <class Own, class Handle>
Own& own(Handle handle) {
  return *reinterpret_cast<Own*>(handle);
}

template <class Handle, class Own>
cublasStatus_t create(Handle* handle, Own value) {
  *handle = reinterpret_cast<Handle>(new Own(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Own, class Handle>
cublasStatus_t destroy(Handle handle) {
  delete reinterpret_cast<Own*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t assign(T& field, const void* value, std::size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

struct Product {
  Product(cublasLtMatmulDesc_t how, cublasLtMatrixLayout_t left, cublasLtMatrixLayout_t right,
          cublasLtMatrixLayout_t result)
      : operation(own<Operation>(how)), a(own<Matrix>(left)), b(own<Matrix>(right)), d(own<Matrix>(result)) {}

  bool turns(std::size_t side) const { return operation.turns[side] != CUBLAS_OP_N; }
  std::int64_t depth() const { return turns(0) ? a.rows : a.columns; }

  cublasStatus_t check() const {
    for (const Matrix& matrix : {a, b, d}) {
      if (matrix.leading < matrix.rows || matrix.batch != d.batch || matrix.batch_stride < 0) {
        return CUBLAS_STATUS_INVALID_VALUE;
      }
    }
    if ((turns(0) ? a.columns : a.rows) != d.rows || (turns(1) ? b.rows : b.columns) != d.columns ||
        (turns(1) ? b.columns : b.rows) != depth()) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    const bool widens = a.element_bytes() == 2 && d.type == CUDA_R_32F;
    const bool is_supported = a.type == b.type && (a.type == d.type || widens) &&
                              (a.type == CUDA_R_64F) == (operation.arithmetic == CUBLAS_COMPUTE_64F) &&
                              (a.type == CUDA_R_32F || operation.arithmetic != CUBLAS_COMPUTE_32F_FAST_TF32);
    return is_supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  }

  Operation operation;
  Matrix a, b, d;
};

template <class Visitor>
void with_type(cudaDataType type, const Visitor& visitor) {
  if (type == CUDA_R_64F) visitor(double{});
  if (type == CUDA_R_32F) visitor(float{});
  if (type == CUDA_R_16F) visitor(intaglio::Half{});
  if (type == CUDA_R_16BF) visitor(intaglio::BrainFloat{});
}

/// One matrix of a batch, column by column, or else row by row.
std::vector<double> elements(const Matrix& matrix, const std::byte* memory, std::int64_t batch, bool by_rows) {
  std::vector<double> values(matrix.rows * matrix.columns);
  with_type(matrix.type, [&]<class T>(T) {
    const T* stored = reinterpret_cast<const T*>(memory) + (batch * matrix.batch_stride);
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      const std::int64_t row = by_rows ? i / matrix.columns : i % matrix.rows;
      const std::int64_t column = by_rows ? i % matrix.columns : i / matrix.rows;
      values[i] = intaglio::convert<double>(stored[(column * matrix.leading) + row]);
    }
  });
  return values;
}

void multiply(const Product& p, std::array<const void*, 4> addresses, double alpha, double beta) {
  const Matrix column{p.d.type, p.d.rows, 1, p.d.rows};
  const std::byte* a = on_host(addresses[0], p.a.bytes());
  const std::byte* b = on_host(addresses[1], p.b.bytes());
  const std::byte* c = on_host(addresses[2], p.d.bytes());
  std::byte* d = on_host(addresses[3], p.d.bytes());
  const bool has_bias = p.operation.epilogue == CUBLASLT_EPILOGUE_BIAS;
  const std::byte* bias = has_bias ? on_host(p.operation.bias, column.bytes()) : d;
  if (!a || !b || !c || !d || !bias) return report(CUDA_ERROR_ILLEGAL_ADDRESS, "a product reaches outside all memory");
  if (d == a || d == b) return report(CUDA_ERROR_INVALID_VALUE, "a product overwrites its factor");
  const std::vector<double> shifts = has_bias ? elements(column, bias, 0, false) : std::vector<double>(p.d.rows);
  for (std::int64_t batch = 0; batch < p.d.batch; ++batch) {
    const std::vector<double> rows = elements(p.a, a, batch, !p.turns(0));
    const std::vector<double> columns = elements(p.b, b, batch, p.turns(1));
    const std::vector<double> terms = elements(p.d, c, batch, false);
    for (std::int64_t i = 0, depth = p.depth(); i < std::ssize(terms); ++i) {
      const std::int64_t m = i % p.d.rows;
      const std::int64_t n = i / p.d.rows;
      double sum = 0;
      for (std::int64_t k = 0; k < depth; ++k) sum += rows[(m * depth) + k] * columns[(n * depth) + k];
      sum = (alpha * sum) + (beta == 0 ? 0 : beta * terms[i]) + shifts[m];
      with_type(p.d.type, [&]<class T>(T) {
        reinterpret_cast<T*>(d)[(batch * p.d.batch_stride) + (n * p.d.leading) + m] = intaglio::convert<T>(sum);
      });
    }
  }
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return has_context() ? create(handle, 0) : CUBLAS_STATUS_NOT_INITIALIZED;
}
size_t cublasLtGetVersion() { return 1; }
const char* cublasLtGetStatusName(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED" : "CUBLAS_STATUS_INVALID_VALUE";
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* how, cublasComputeType_t arithmetic,
                                        cudaDataType_t scale) {
  if ((arithmetic == CUBLAS_COMPUTE_64F) != (scale == CUDA_R_64F)) return CUBLAS_STATUS_INVALID_VALUE;
  return create(how, Operation{arithmetic});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t how) { return destroy<Operation>(how); }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t how, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(own<Operation>(how).turns[0], value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(own<Operation>(how).turns[1], value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(own<Operation>(how).epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(own<Operation>(how).bias, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matrix, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return create(matrix, Matrix{type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), leading});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matrix) { return destroy<Matrix>(matrix); }
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matrix,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t bytes) {
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return assign(own<Matrix>(matrix).batch, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return assign(own<Matrix>(matrix).batch_stride, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* wishes) { return create(wishes, Wishes{}); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wishes) { return destroy<Wishes>(wishes); }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t bytes) {
  std::uint32_t other = 0;
  return attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? assign(own<Wishes>(wishes).workspace, value, bytes)
                                                               : assign(other, value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t how, cublasLtMatrixLayout_t a,
                                       cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t* algorithm, cublasLtMatmulHeuristicResult_t* result) {
  *result = {.workspaceSize = algorithm->data[0] == 2 ? kWorkspaceBytes : 0, .state = CUBLAS_STATUS_SUCCESS};
  return algorithm->data[0] == 1 || algorithm->data[0] == 2 ? Product(how, a, b, d).check()
                                                            : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoCapGetAttribute(const cublasLtMatmulAlgo_t* algorithm,
                                                 cublasLtMatmulAlgoCapAttributes_t attribute, void* value, size_t bytes,
                                                 size_t* written) {
  if (attribute != CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT || bytes != sizeof(std::int32_t)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  *static_cast<std::int32_t*>(value) = algorithm->data[0] == 2 ? 0 : 1;
  *written = bytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t how,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int most,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  *count = 0;
  if (const cublasStatus_t status = Product(how, a, b, d).check(); status != CUBLAS_STATUS_SUCCESS) return status;
  if (own<Wishes>(wishes).workspace >= kWorkspaceBytes) {
    results[(*count)++] = {.algo = {{2}}, .workspaceSize = kWorkspaceBytes};
  }
  if (*count < most) results[(*count)++] = {.algo = {{1}}};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t how, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t left, const void* b, cublasLtMatrixLayout_t right,
                              const void* beta, const void* c, cublasLtMatrixLayout_t /*term*/, void* d,
                              cublasLtMatrixLayout_t result, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const Product product(how, left, right, result);
  if (const cublasStatus_t status = product.check(); status != CUBLAS_STATUS_SUCCESS) return status;
  const auto is_aligned = [](const void* address, std::uintptr_t bytes) {
    return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
  };
  const std::size_t needed = algorithm && algorithm->data[0] == 2 ? kWorkspaceBytes : 0;
  if (!is_aligned(workspace, 256) || workspace_bytes < needed) return CUBLAS_STATUS_INVALID_VALUE;
  if (needed > 0 && c != d) return CUBLAS_STATUS_NOT_SUPPORTED;
  for (const void* address : {a, b, c, static_cast<const void*>(d), product.operation.bias}) {
    if (!is_aligned(address, 16)) return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const auto number = [&](const void* factor) {
    return product.a.type == CUDA_R_64F ? *static_cast<const double*>(factor) : *static_cast<const float*>(factor);
  };
  const CUresult status = enqueue(stream, [=, scale = number(alpha), share = number(beta)] {
    if (is_idle()) return;
    std::byte* spoiled = on_host(workspace, needed);
    if (needed > 0 && !spoiled) return report(CUDA_ERROR_ILLEGAL_ADDRESS, "a product's workspace is too small");
    std::fill_n(spoiled, needed, std::byte{0xFF});
    multiply(product, {a, b, c, d}, scale, share);
  });
  return status == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
