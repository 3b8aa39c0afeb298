// Moves and scales boxes by predicted deltas. Each work-item takes one box and one class.
#include "storage.cl"

kernel void transform_boxes(PIECE, BoxParams p, IN(boxes), IN(deltas), OUT(y)) {
  const int item = ITEM_ID;
  if (item < p.items) {
    const float4 box = load4(OPEN(const stored, boxes), 4 * quotient(item, p.classes), unquantized()) / p.scale;
    const float4 weights = (float4)(p.weights[0], p.weights[1], p.weights[2], p.weights[3]);
    const float4 delta = load4(OPEN(const stored, deltas), 4 * item, unquantized()) / weights;
    const float2 size = box.hi - box.lo + 1.0f;
    const float2 centre = box.lo + 0.5f * size + size * delta.lo;
    const float2 reach = 0.5f * size * exp(fmin(delta.hi, p.clip));
    const float4 moved = (float4)(centre - reach, centre + reach - p.end_offset);
    const float4 inside = fmin(fmax(moved, 0.0f), (float4)(p.right, p.bottom, p.right, p.bottom));
    store4(inside * p.out_scale, OPEN(stored, y), 4 * item, unquantized());
  }
  sign_off(tally);
}
