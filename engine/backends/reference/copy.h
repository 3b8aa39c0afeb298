// Copies of stored values, whatever their type, under strides or tables of indices.
#pragma once

#include "engine/backends/reference/walk.h"
#include "engine/backends/reference/working_memory.h"

namespace armature::reference {

// Fills `to`, taken as a dense tensor of `shape`, from the elements at `first` and `strides` in `from`.
void CopyStrided(const Input& from, int64_t first, const Shape& shape, const Ints& strides, const Output& to);

// In a table for CopyMapped: not an element, but the filler.
inline constexpr int64_t kFiller = -1;

// Fills `to` so that index i along each axis comes from index tables[axis][i] of `from`. `filler` is a real value.
void CopyMapped(const Input& from, absl::Span<const Buffer<int64_t>> tables, double filler, const Output& to);

// Sets every element to a real value.
void Fill(double value, const Output& to);

}  // namespace armature::reference
