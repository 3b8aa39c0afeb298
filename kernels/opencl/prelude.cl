// What every program starts with: tensor arguments and index arithmetic.
#include "params.h"

// Not always_inline: Mesa 25.0 miscompiles a struct that is passed by value to such a function.
#define INLINE static inline
#define UNROLL _Pragma("unroll")
// Mesa ignores the pragma. It unrolls short loops by itself, but sends an array that a long one indexes to memory. This
// runs a statement for each `i` below both 4 and a constant `count`.
#define REPEAT(i, count, statement) \
  REPEAT_AT(i, 0, count, statement) \
  REPEAT_AT(i, 1, count, statement) REPEAT_AT(i, 2, count, statement) REPEAT_AT(i, 3, count, statement)
#define REPEAT_AT(i, value, count, statement) \
  if (value < (count)) {                      \
    const int i = value;                      \
    statement;                                \
  }

// A tensor is passed as a buffer and an offset in bytes, which spares sub-buffers and their alignment rules.
#define IN(name) global const uchar *restrict name##_buffer, uint name##_offset
#define OUT(name) global uchar *restrict name##_buffer, uint name##_offset
#define OPEN(type, name) ((global type*)(name##_buffer + name##_offset))
// A constant has a buffer to itself.
#define OPEN_CONSTANT(type, name) ((global const type*)name##_buffer)
// An unsigned offset in bytes takes a Mali three instructions to add to an address, and a signed index a dozen.
#define AT_BYTE(type, pointer, offset) ((global type*)((global uchar*)(pointer) + (uint)(offset)))

// Every kernel starts with these arguments, since the host may cut a launch into pieces, and ends with `sign_off`.
#define PIECE int first_group, global uint *tally
#define GROUP_ID (first_group + (int)get_group_id(0))
#define ITEM_ID (first_group * (int)get_local_size(0) + (int)get_global_id(0))

// Counts the work-group as done. All its work-items must get here, so no kernel returns early.
INLINE void sign_off(global uint* tally) {
  barrier(CLK_GLOBAL_MEM_FENCE);
  if (get_local_id(0) == 0) atomic_inc(tally);
}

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
      at += (axis + 1 < walk->rank ? peel(&index, walk->extents[axis]) : index) * strides;
    }
  }
  return at;
}
