// What a model records about its data, in its metadata_props. The values are JSON.
#pragma once

#include "intaglio/model.h"

namespace intaglio {

inline constexpr const char* kClassesKey = "intaglio.classes";
inline constexpr const char* kColumnsKey = "intaglio.columns";
inline constexpr const char* kImagesKey = "intaglio.images";

std::string names_to_json(const Names& names);
/// The list of names under a key. It is empty if the key is absent, or holds something else.
Names recorded_names(const Model& model, const std::string& key);

/// The classes that an output has scores for, by its declared shape, or 0. With no name, it is the only such output.
std::int64_t class_count(const Model& model, const std::string& output = "");
/// For a model whose head is new.
Model without_class_names(const Model& model);

}  // namespace intaglio
