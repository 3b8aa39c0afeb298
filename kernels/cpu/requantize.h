// Turns many vectors of numbers into bytes at once, and back, with the bits that Encoder and Decoder give.
//
// On NEON they go through each stage together, so that an in-order core never waits for a result.
#pragma once

#include "kernels/cpu/encoding.h"

namespace armature::kernels::ARMATURE_ISA {

#ifdef ARMATURE_NEON_BYTES

ARMATURE_ORDERED_1(RoundToIntNow, IntVec, "fcvtns %0.4s, %1.4s")
ARMATURE_ORDERED_1(NarrowIntsNow, int16x8_t, "sqxtn %0.4h, %1.4s")
ARMATURE_ORDERED_1(NarrowWordsNow, Bytes, "sqxtn %0.8b, %1.8h")
ARMATURE_ORDERED_1(NarrowWordsUnsignedNow, Bytes, "sqxtun %0.8b, %1.8h")
ARMATURE_ORDERED_2(AddNow, Vec, "fadd %0.4s, %1.4s, %2.4s")
ARMATURE_ORDERED_2(AddWordsNow, int16x8_t, "sqadd %0.8h, %1.8h, %2.8h")
ARMATURE_ORDERED_2(LowWordsNow, int16x8_t, "uzp1 %0.8h, %1.8h, %2.8h")
ARMATURE_ORDERED_2(MaxNow, Bytes, "smax %0.16b, %1.16b, %2.16b")
ARMATURE_ORDERED_2(MinNow, Bytes, "smin %0.16b, %1.16b, %2.16b")
ARMATURE_ORDERED_2(FlipNow, Bytes, "eor %0.16b, %1.16b, %2.16b")

// The stages of both classes are Round, Low, High and Bound.
class GeneralRequantizer {
 public:
  ARMATURE_INLINE explicit GeneralRequantizer(const OutputEncoding& encoding)
      : GeneralRequantizer(encoding, encoding.is_signed ? 0 : 128) {}

  template <int kCount>
  ARMATURE_INLINE void Round(Vec (&numbers)[kCount], int16x8_t (&words)[kCount / 2]) const {
    IntVec rounded[kCount];
    ARMATURE_UNROLL for (int v = 0; v < kCount; ++v) rounded[v] = RoundToIntNow(numbers[v]);
    ARMATURE_UNROLL for (int i = 0; i < kCount / 2; ++i) words[i] = NarrowIntsNow(rounded[2 * i]);
    ARMATURE_UNROLL for (int i = 0; i < kCount / 2; ++i) {
      asm volatile("sqxtn2 %0.8h, %1.4s" : "+w"(words[i]) : "w"(rounded[2 * i + 1]));
    }
    ARMATURE_UNROLL for (int16x8_t& word : words) word = AddWordsNow(word, zero_);
  }
  ARMATURE_INLINE static Bytes Low(int16x8_t words) { return NarrowWordsNow(words); }
  ARMATURE_INLINE static void High(Bytes& bytes, int16x8_t words) {
    asm volatile("sqxtn2 %0.16b, %1.8h" : "+w"(bytes) : "w"(words));
  }
  template <int kCount>
  ARMATURE_INLINE void Bound(Bytes (&all)[kCount]) const {
    ARMATURE_UNROLL for (Bytes& bytes : all) bytes = MaxNow(bytes, lowest_);
    ARMATURE_UNROLL for (Bytes& bytes : all) bytes = MinNow(bytes, highest_);
    ARMATURE_UNROLL for (Bytes& bytes : all) bytes = FlipNow(bytes, flip_);
  }

 private:
  ARMATURE_INLINE GeneralRequantizer(const OutputEncoding& encoding, int shift)
      : lowest_(SplatByte(encoding.lowest - shift)),
        highest_(SplatByte(encoding.highest - shift)),
        flip_(FlipIf(shift != 0)),
        zero_(vdupq_n_s16(encoding.zero - shift)) {}

  Bytes lowest_, highest_, flip_;
  int16x8_t zero_;
};

// An odd zero point would send ties the other way.
ARMATURE_INLINE bool SuitsPlainRequantizer(const OutputEncoding& encoding) {
  return encoding.small && encoding.zero % 2 == 0 && encoding.highest - encoding.lowest == 255;
}

// For small numbers whose only clamp is saturation. One addition rounds them and adds the zero point: its sum has no
// bits left after the point, and the low 16 are the integer.
template <bool kSigned>
class PlainRequantizer {
 public:
  ARMATURE_INLINE explicit PlainRequantizer(const OutputEncoding& encoding)
      : rounder_(vreinterpretq_f32_s32(vdupq_n_s32(__builtin_bit_cast(int32_t, 0x1.8p23f) + encoding.zero))) {}

  template <int kCount>
  ARMATURE_INLINE void Round(Vec (&numbers)[kCount], int16x8_t (&words)[kCount / 2]) const {
    ARMATURE_UNROLL for (Vec& number : numbers) number = AddNow(number, rounder_);
    ARMATURE_UNROLL for (int i = 0; i < kCount / 2; ++i) { words[i] = LowWordsNow(numbers[2 * i], numbers[2 * i + 1]); }
  }
  ARMATURE_INLINE static Bytes Low(int16x8_t words) {
    return kSigned ? NarrowWordsNow(words) : NarrowWordsUnsignedNow(words);
  }
  ARMATURE_INLINE static void High(Bytes& bytes, int16x8_t words) {
    if constexpr (kSigned) return GeneralRequantizer::High(bytes, words);
    asm volatile("sqxtun2 %0.16b, %1.8h" : "+w"(bytes) : "w"(words));
  }
  template <int kCount>
  ARMATURE_INLINE void Bound(Bytes (&)[kCount]) const {}

 private:
  Vec rounder_;
};

template <typename Requantizer, int kCount>
ARMATURE_INLINE void Requantize(const Requantizer& requantizer, Vec (&numbers)[4 * kCount], Bytes (&bytes)[kCount]) {
  int16x8_t words[2 * kCount];
  requantizer.Round(numbers, words);
  ARMATURE_UNROLL for (int i = 0; i < kCount; ++i) bytes[i] = requantizer.Low(words[2 * i]);
  ARMATURE_UNROLL for (int i = 0; i < kCount; ++i) requantizer.High(bytes[i], words[2 * i + 1]);
  requantizer.Bound(bytes);
}

ARMATURE_ORDERED_2(CentreLowNow, int16x8_t, "usubl %0.8h, %1.8b, %2.8b")
ARMATURE_ORDERED_2(CentreHighNow, int16x8_t, "usubl2 %0.8h, %1.16b, %2.16b")
ARMATURE_ORDERED_1(WidenLowNow, IntVec, "sxtl %0.4s, %1.4h")
ARMATURE_ORDERED_1(WidenHighNow, IntVec, "sxtl2 %0.4s, %1.8h")

// The two inputs of an element-wise operator.
class PairDecoder {
 public:
  ARMATURE_INLINE PairDecoder(const Encoding& x, const Encoding& y)
      : flips_{FlipIf(x.is_signed), FlipIf(y.is_signed)},
        zeros_{SplatByte(x.zero) ^ flips_[0], SplatByte(y.zero) ^ flips_[1]} {}

  ARMATURE_INLINE void operator()(Bytes x, Bytes y, IntVec (&numbers)[2][4]) const {
    Bytes plain[2] = {FlipNow(x, flips_[0]), FlipNow(y, flips_[1])};
    int16x8_t words[4];
    ARMATURE_UNROLL for (int i = 0; i < 2; ++i) {
      words[2 * i] = CentreLowNow(plain[i], zeros_[i]);
      words[2 * i + 1] = CentreHighNow(plain[i], zeros_[i]);
    }
    ARMATURE_UNROLL for (int i = 0; i < 4; ++i) {
      numbers[i / 2][i % 2 * 2] = WidenLowNow(words[i]);
      numbers[i / 2][i % 2 * 2 + 1] = WidenHighNow(words[i]);
    }
  }

 private:
  Bytes flips_[2];
  Bytes zeros_[2];
};

#else

class PairDecoder {
 public:
  ARMATURE_INLINE PairDecoder(const Encoding& x, const Encoding& y) : x_(x), y_(y) {}
  ARMATURE_INLINE void operator()(Bytes x, Bytes y, IntVec (&numbers)[2][4]) const {
    x_(x, numbers[0]);
    y_(y, numbers[1]);
  }

 private:
  Decoder x_, y_;
};

ARMATURE_INLINE Vec ToFloatNow(IntVec values) { return ToFloat(values); }
ARMATURE_INLINE Vec MultiplyNow(Vec a, Vec b) { return a * b; }
ARMATURE_INLINE Vec AddNow(Vec a, Vec b) { return a + b; }
ARMATURE_INLINE bool SuitsPlainRequantizer(const OutputEncoding&) { return false; }
using GeneralRequantizer = Encoder;
template <bool kSigned>
using PlainRequantizer = Encoder;

ARMATURE_INLINE void Requantize(const Encoder& encode, Vec (&numbers)[4], Bytes (&bytes)[1]) {
  bytes[0] = encode(numbers);
}

#endif

}  // namespace armature::kernels::ARMATURE_ISA
