// What every program starts with: tensor arguments and index arithmetic.
#include "params.h"

// Not always_inline: Mesa 25.0 miscompiles a struct that is passed by value to such a function.
#define INLINE static inline
#define UNROLL _Pragma("unroll")

// A tensor is passed as a buffer and an offset in bytes, which spares sub-buffers and their alignment rules.
#define IN(name) global const uchar* restrict name##_buffer, uint name##_offset
#define OUT(name) global uchar* restrict name##_buffer, uint name##_offset
#define OPEN(type, name) ((global type*)(name##_buffer + name##_offset))

INLINE int quotient(int n, Divisor d) { return (mul_hi((uint)n, d.multiplier) + (uint)n) >> d.shift; }

// Returns *n modulo d, and leaves the quotient in *n.
INLINE int peel(int* n, Divisor d) {
  const int whole = quotient(*n, d);
  const int rest = *n - whole * d.value;
  *n = whole;
  return rest;
}

INLINE bool within(int position, int extent) { return (uint)position < (uint)extent; }

INLINE int3 locate(const Walk* walk, int index) {
  int3 at = 0;
  UNROLL for (int axis = 0; axis < kWalkRank; ++axis) {
    if (axis < walk->rank) {
      const int3 strides = (int3)(walk->strides[0][axis], walk->strides[1][axis], walk->strides[2][axis]);
      at += peel(&index, walk->extents[axis]) * strides;
    }
  }
  return at;
}
