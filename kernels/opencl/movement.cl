// Kernels that move elements without looking at them. ELEMENT is any type of their size.
#include "prelude.cl"

kernel void copy(PIECE, CopyParams p, IN(x), OUT(y)) {
  const int item = ITEM_ID;
  if (item < p.items) {
    const int3 at = locate(&p.walk, item);
    OPEN(ELEMENT, y)[p.to_start + at.y] = OPEN(const ELEMENT, x)[p.from_start + at.x];
  }
  sign_off(tally);
}

INLINE int wrap(int position, int period) { return (position % period + period) % period; }

// The place inside the input that stands for one outside it.
INLINE int fold(int position, int extent, int mode) {
  if (mode == kPadEdge || extent == 1) return clamp(position, 0, extent - 1);
  if (mode == kPadWrap) return wrap(position, extent);
  const int mirror = mode == kPadReflect ? 2 * extent - 2 : 2 * extent - 1;
  const int phase = wrap(position, mode == kPadReflect ? mirror : mirror + 1);
  return phase < extent ? phase : mirror - phase;
}

kernel void pad(PIECE, PadParams p, IN(x), IN(filler), OUT(y)) {
  const int item = ITEM_ID;
  if (item < p.items) {
    int rest = item, at = 0;
    bool fill = false;
    UNROLL for (int axis = 0; axis < kWalkRank; ++axis) {
      if (axis < p.walk.rank) {
        int position = peel(&rest, p.walk.extents[axis]) - p.before[axis];
        if (!within(position, p.in_extents[axis])) {
          fill = p.mode == kPadConstant;
          position = fill ? 0 : fold(position, p.in_extents[axis], p.mode);
        }
        at += position * p.walk.strides[0][axis];
      }
    }
    OPEN(ELEMENT, y)[item] = fill ? *OPEN(const ELEMENT, filler) : OPEN(const ELEMENT, x)[at];
  }
  sign_off(tally);
}

// An index out of range sets `fault`, which the host reads along with the outputs.
kernel void gather(PIECE, GatherParams p, IN(x), IN(indices), OUT(fault), OUT(y)) {
  const int item = ITEM_ID;
  if (item < p.items) {
    int outer = item;
    const int inner = peel(&outer, p.inner);
    const int tuple = peel(&outer, p.tuples);
    const int first = outer * p.index_pitch + tuple * p.depth;
    int at = outer;
    UNROLL for (int axis = 0; axis < kWalkRank; ++axis) {
      if (axis < p.depth) {
        const int extent = p.extents[axis];
        long index = p.wide_indices ? OPEN(const long, indices)[first + axis] : OPEN(const int, indices)[first + axis];
        if (index < -extent || index >= extent) {
          atomic_or(OPEN(int, fault), 1);
          index = 0;
        }
        at = at * extent + (int)(index < 0 ? index + extent : index);
      }
    }
    OPEN(ELEMENT, y)[item] = OPEN(const ELEMENT, x)[at * p.inner.value + inner];
  }
  sign_off(tally);
}
