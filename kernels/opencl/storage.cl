// Reads and writes real values that are stored as the macro STORAGE says.
#include "prelude.cl"

#define QUANTIZED (STORAGE == ARMATURE_STORE_QUANTIZED)

#if QUANTIZED
typedef uchar stored;
#define STORED_BYTES 1
#elif STORAGE == ARMATURE_STORE_HALF
typedef half stored;
#define STORED_BYTES 2
#else
typedef float stored;
#define STORED_BYTES 4
#endif

INLINE global stored* element(global const stored* p, int i) { return AT_BYTE(stored, p, (uint)i * STORED_BYTES); }

// `read` gives stored values, less the zero point; `read4` and `store4` need an index that is a multiple of four.
#if QUANTIZED
typedef int number;
typedef int4 number4;
#define to_number4 convert_int4
// Slices are moved as words, which every compiler handles better than vectors of bytes.
INLINE uint in_each_byte(uint value) { return value * 0x01010101; }
INLINE number read1(global const stored* p, int i, Quant q) { return (*element(p, i) ^ q.flip) - q.zero; }
INLINE number4 read4(global const stored* p, int i, Quant q) {
  const uint bytes = *(global const uint*)element(p, i) ^ in_each_byte(q.flip);
  return as_int4((uint4)(bytes & 255, bytes >> 8 & 255, bytes >> 16 & 255, bytes >> 24)) - q.zero;
}
INLINE float real1(number value, Quant q) { return value * q.scale; }
INLINE float4 real4(number4 value, Quant q) { return convert_float4(value) * q.scale; }
INLINE uint quantize(float value, Quant q) {
  return (uint)fmin(fmax(rint(value != value ? 0.0f : value / q.scale) + q.zero, 0.0f), 255.0f);
}
INLINE void store1(float value, global stored* p, int i, Quant q) { *element(p, i) = quantize(value, q) ^ q.flip; }
INLINE void store4(float4 value, global stored* p, int i, Quant q) {
  const uint bytes =
      quantize(value.x, q) | quantize(value.y, q) << 8 | quantize(value.z, q) << 16 | quantize(value.w, q) << 24;
  *(global uint*)element(p, i) = bytes ^ in_each_byte(q.flip);
}
#else
typedef float number;
typedef float4 number4;
#define to_number4
INLINE float real1(number value, Quant q) { return value; }
INLINE float4 real4(number4 value, Quant q) { return value; }
#if STORAGE == ARMATURE_STORE_HALF
INLINE number read1(global const stored* p, int i, Quant q) { return vload_half(0, element(p, i)); }
INLINE void store1(float value, global stored* p, int i, Quant q) { vstore_half(value, 0, element(p, i)); }
#ifdef HALF_VECTORS
// Mesa takes vloada_half4 and vstorea_half4 apart, into an access for each element.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
INLINE number4 read4(global const stored* p, int i, Quant q) { return convert_float4(*(global half4*)element(p, i)); }
INLINE void store4(float4 value, global stored* p, int i, Quant q) {
  *(global half4*)element(p, i) = convert_half4(value);
}
#else
INLINE number4 read4(global const stored* p, int i, Quant q) { return vloada_half4(0, element(p, i)); }
INLINE void store4(float4 value, global stored* p, int i, Quant q) { vstorea_half4(value, 0, element(p, i)); }
#endif
#else
INLINE number read1(global const stored* p, int i, Quant q) { return *element(p, i); }
INLINE number4 read4(global const stored* p, int i, Quant q) { return *(global const float4*)element(p, i); }
INLINE void store1(float value, global stored* p, int i, Quant q) { *element(p, i) = value; }
INLINE void store4(float4 value, global stored* p, int i, Quant q) { *(global float4*)element(p, i) = value; }
#endif
#endif

INLINE float load1(global const stored* p, int i, Quant q) { return real1(read1(p, i, q), q); }
INLINE float4 load4(global const stored* p, int i, Quant q) { return real4(read4(p, i, q), q); }

// For tensors that are never quantized.
INLINE Quant unquantized(void) { return (Quant){1.0f, 0, 0}; }

// Tensors are dense, so where the channels are no multiple of four, slices are misaligned and the last is short. A
// program that is built without RAGGED leaves the code for that out.
#ifndef RAGGED
#define RAGGED 0
#endif

// The slice at the byte `start`, of which `left` values, if that is less than four, exist. The others read as zero.
// Reading the first value again costs less than branching around a read.
INLINE number read_if(bool exists, global const void* p, uint start, int index, Quant q) {
  const number value = read1(AT_BYTE(const stored, p, start + (exists ? index * STORED_BYTES : 0)), 0, q);
  return exists ? value : 0;
}
INLINE number4 read_ragged(global const void* p, uint start, int left, Quant q) {
  return (number4)(read_if(true, p, start, 0, q), read_if(left > 1, p, start, 1, q), read_if(left > 2, p, start, 2, q),
                   read_if(left > 3, p, start, 3, q));
}

// Slice number `slice` of the `channels` values that start at `start`.
INLINE float4 load_slice(global const stored* p, int start, int slice, int channels, Quant q) {
  const int i = start + 4 * slice;
  if (!RAGGED || channels % 4 == 0) return load4(p, i, q);
  return real4(read_ragged(p, (uint)i * STORED_BYTES, channels - 4 * slice, q), q);
}

INLINE void store_slice(float4 value, global stored* p, int start, int slice, int channels, Quant q) {
  const int i = start + 4 * slice;
  if (!RAGGED || channels % 4 == 0) {
    store4(value, p, i, q);
    return;
  }
  const int left = channels - 4 * slice;
  store1(value.x, p, i, q);
  if (left > 1) store1(value.y, p, i + 1, q);
  if (left > 2) store1(value.z, p, i + 2, q);
  if (left > 3) store1(value.w, p, i + 3, q);
}
