// Element-wise arithmetic on real values, with broadcasting, and activations.
#include "activation.cl"

INLINE float4 combine(float4 a, float4 b, int kind) {
  switch (kind) {
    case kBinaryAdd:
      return a + b;
    case kBinarySubtract:
      return a - b;
    case kBinaryMultiply:
      return a * b;
    case kBinaryDivide:
      return a / b;
    case kBinaryMin:
      return isnan(b) || b < a ? b : a;
    case kBinaryMax:
      return isnan(b) || b > a ? b : a;
    case kBinaryFloorDivide:
      return floor(a / b);
    case kBinarySquaredDifference:
      return (a - b) * (a - b);
    case kBinaryPRelu:
      return a < 0.0f ? a * b : a;
#ifdef POWERS_AND_REMAINDERS
    case kBinaryPower:
      return pow(a, b);
    case kBinaryRemainder:
      return fmod(a, b);
    case kBinaryModulo: {
      const float4 rest = fmod(a, b);
      return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
    }
#endif
    default:
      return a;
  }
}

INLINE float4 load_operand(global const stored* p, int at, bool whole_slice, Quant q) {
  return whole_slice ? load4(p, at, q) : (float4)load1(p, at, q);
}

kernel void eltwise(PIECE, EltwiseParams p, IN(a), IN(b), OUT(y)) {
  const int item = ITEM_ID;
  if (item < p.items) {
    const bool wide = p.width == 4;
    const int3 at = locate(&p.walk, item * p.width);
    float4 value = load_operand(OPEN(const stored, a), at.x, wide && p.walk.strides[0][0] != 0, p.a);
    if (p.kind != kBinaryFirst) {
      value = combine(value, load_operand(OPEN(const stored, b), at.y, wide && p.walk.strides[1][0] != 0, p.b), p.kind);
    }
    value = activate(value, p.activation);
    if (wide) {
      store4(value, OPEN(stored, y), 4 * item, p.y);
    } else {
      store1(value.x, OPEN(stored, y), item, p.y);
    }
  }
  sign_off(tally);
}
