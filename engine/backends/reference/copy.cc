#include "engine/backends/reference/copy.h"

#include <algorithm>
#include <cstring>

namespace armature::reference {
namespace {

// Calls `body` with an unsigned integer of `size` bytes.
template <typename Body>
void WithWord(size_t size, const Body& body) {
  if (size == 1) return body(uint8_t());
  if (size == 2) return body(uint16_t());
  if (size == 4) return body(uint32_t());
  body(uint64_t());
}

// How `like` stores a real value.
template <typename Word>
Word Encode(double value, Output like) {
  alignas(uint64_t) std::byte bytes[sizeof(uint64_t)] = {};
  like.data = bytes;
  Write(absl::MakeConstSpan(&value, 1), like);
  Word word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

// Copies one block of `from`, which is null inside the filler, and returns the end of what it wrote.
template <typename Word>
Word* CopyBlock(const Word* from, absl::Span<const Buffer<int64_t>> tables, const int64_t* strides, Word filler,
                Word* to) {
  for (int64_t index : tables.front()) {
    const Word* part = from == nullptr || index == kFiller ? nullptr : from + index * *strides;
    if (tables.size() > 1) {
      to = CopyBlock(part, tables.subspan(1), strides + 1, filler, to);
    } else {
      *to++ = part == nullptr ? filler : *part;
    }
  }
  return to;
}

}  // namespace

void CopyStrided(const Input& from, int64_t first, const Shape& shape, const Ints& strides, const Output& to) {
  WithWord(from.element_size(), [&]<typename Word>(Word) {
    ForEachRun(shape, {strides}, [&](const Run& run) {
      const int64_t step = run.operands[0].step;
      const Word* source = reinterpret_cast<const Word*>(from.data) + first + run.operands[0].first;
      Word* target = reinterpret_cast<Word*>(to.data) + run.first;
      if (step == 1) {
        std::copy_n(source, run.count, target);
      } else {
        for (int64_t i = 0, count = run.count; i < count; ++i) target[i] = source[i * step];
      }
    });
  });
}

void CopyMapped(const Input& from, absl::Span<const Buffer<int64_t>> tables, double filler, const Output& to) {
  if (tables.empty()) return CopyStrided(from, 0, {}, {}, to);
  WithWord(from.element_size(), [&]<typename Word>(Word) {
    CopyBlock(reinterpret_cast<const Word*>(from.data), tables, DenseStrides(from.shape()).data(),
              Encode<Word>(filler, to), reinterpret_cast<Word*>(to.data));
  });
}

void Fill(double value, const Output& to) {
  WithWord(to.element_size(), [&]<typename Word>(Word) {
    std::fill_n(reinterpret_cast<Word*>(to.data), to.elements(), Encode<Word>(value, to));
  });
}

}  // namespace armature::reference
