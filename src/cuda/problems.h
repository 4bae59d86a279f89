// Which nodes go to cuBLASLt and cuDNN, and what those are asked.
#pragma once

#include "base/layout.h"
#include "cuda/library.h"
#include "intaglio/extend/graph.h"
#include "transforms/precision.h"

namespace intaglio::cuda {

/// The one form of a product that cuBLASLt gets. A node with it has the attribute kForLibrary.
inline constexpr const char* kLibraryEquation = "bmk,bkn->bmn";
inline constexpr const char* kForLibrary = "library";

bool is_convolution(const Node& node);
/// Whether the node is of a kind that a library may take. For a convolution, `suits_cudnn` must hold too.
bool is_for_library(const Node& node);
bool suits_cudnn(const Node& convolution);

/// The order of a filter's axes in which cuDNN is fastest: the input channels last.
Ints channels_last(std::int64_t rank);

/// A node's arrays are these of its operands, and then its results. A term of a product may be left out.
Ints operands_for_library(const Node& node);
/// The layout in which the library takes an array: the one given, if that will do.
Layout layout_for_library(const Node& node, std::size_t array, const Layout& given);
/// With no layouts given, all are as dense as the library allows.
Problem problem_of(const Node& node, Precision precision, std::span<const Layout> given = {});

}  // namespace intaglio::cuda
