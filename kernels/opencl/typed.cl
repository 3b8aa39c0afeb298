// Kernels that learn their element types when they run: conversions, and arithmetic on plain integers. None is where
// a network spends its time, so one program serves every type.
#include "prelude.cl"

typedef global const uchar* Source;
typedef global uchar* Target;

INLINE bool is_real(int type) { return type == kTypeFloat || type == kTypeHalf; }

INLINE long read_integer(Source p, int i, int type) {
  switch (type) {
    case kTypeInt8:
      return ((global const char*)p)[i];
    case kTypeUint8:
      return p[i];
    case kTypeInt16:
      return ((global const short*)p)[i];
    case kTypeUint16:
      return ((global const ushort*)p)[i];
    case kTypeInt32:
      return ((global const int*)p)[i];
    case kTypeUint32:
      return ((global const uint*)p)[i];
    case kTypeInt64:
      return ((global const long*)p)[i];
    default:
      return p[i] != 0;
  }
}

INLINE float read_real(Source p, int i, int type) {
  if (type == kTypeFloat) return ((global const float*)p)[i];
  if (type == kTypeHalf) return vload_half(i, (global const half*)p);
  return read_integer(p, i, type);
}

// `value` as an element of an integer type would hold it.
INLINE long narrow(long value, int type, bool saturate) {
  switch (type) {
    case kTypeInt8:
      return saturate ? convert_char_sat(value) : (char)value;
    case kTypeUint8:
      return saturate ? convert_uchar_sat(value) : (uchar)value;
    case kTypeInt16:
      return saturate ? convert_short_sat(value) : (short)value;
    case kTypeUint16:
      return saturate ? convert_ushort_sat(value) : (ushort)value;
    case kTypeInt32:
      return saturate ? convert_int_sat(value) : (int)value;
    case kTypeUint32:
      return saturate ? convert_uint_sat(value) : (uint)value;
    case kTypeInt64:
      return value;
    default:
      return value != 0;
  }
}

INLINE void write_integer(long value, Target p, int i, int type, bool saturate) {
  value = narrow(value, type, saturate);
  if (type == kTypeInt64) {
    ((global long*)p)[i] = value;
  } else if (type == kTypeInt32 || type == kTypeUint32) {
    ((global uint*)p)[i] = value;
  } else if (type == kTypeInt16 || type == kTypeUint16) {
    ((global ushort*)p)[i] = value;
  } else {
    p[i] = value;
  }
}

// Toward zero. Drivers disagree on what convert_long_sat makes of a NaN and of 2^63.
INLINE long to_integer(float value) {
  return isnan(value) ? 0 : value >= 0x1p63f ? LONG_MAX : (long)fmax(value, -0x1p63f);
}

INLINE void write_real(float value, Target p, int i, int type, bool saturate) {
  if (type == kTypeFloat) {
    ((global float*)p)[i] = value;
  } else if (type == kTypeHalf) {
    vstore_half(value, i, (global half*)p);
  } else {
    write_integer(type == kTypeBool ? value != 0.0f : to_integer(value), p, i, type, saturate);
  }
}

kernel void convert(PIECE, ConvertParams p, IN(x), OUT(y)) {
  const int i = ITEM_ID;
  if (i < p.items) {
    const int factor = 1 << abs(p.shift);
    if (is_real(p.from) || is_real(p.to)) {
      const float value = read_real(OPEN(const uchar, x), i, p.from);
      write_real(value * (p.shift > 0 ? factor : 1.0f / factor), OPEN(uchar, y), i, p.to, p.saturate);
    } else {
      const long value = read_integer(OPEN(const uchar, x), i, p.from);
      write_integer(p.shift > 0 ? value * factor : value >> -p.shift, OPEN(uchar, y), i, p.to, p.saturate);
    }
  }
  sign_off(tally);
}

INLINE int channel_of(int i, Divisor inner, Divisor channels) {
  int run = quotient(i, inner);
  return peel(&run, channels);
}

// A side that is not quantized has no tables.
kernel void requantize(PIECE, ConvertParams p, IN(x), IN(x_scales), IN(x_zeros), IN(y_scales), IN(y_zeros), OUT(y)) {
  const int i = ITEM_ID;
  if (i < p.items) {
    float value;
    if (is_real(p.from)) {
      value = read_real(OPEN(const uchar, x), i, p.from);
    } else {
      const int channel = channel_of(i, p.from_inner, p.from_channels);
      const long steps = read_integer(OPEN(const uchar, x), i, p.from) - OPEN(const int, x_zeros)[channel];
      value = steps * OPEN(const float, x_scales)[channel];
    }
    if (is_real(p.to)) {
      write_real(value, OPEN(uchar, y), i, p.to, true);
    } else {
      const int channel = channel_of(i, p.to_inner, p.to_channels);
      const long steps = to_integer(rint(value / OPEN(const float, y_scales)[channel]));
      write_integer(add_sat(steps, (long)OPEN(const int, y_zeros)[channel]), OPEN(uchar, y), i, p.to, true);
    }
  }
  sign_off(tally);
}

INLINE long add(long a, long b, bool saturate) { return saturate ? add_sat(a, b) : (long)((ulong)a + (ulong)b); }
INLINE long subtract(long a, long b, bool saturate) { return saturate ? sub_sat(a, b) : (long)((ulong)a - (ulong)b); }

INLINE long multiply(long a, long b, bool saturate) {
  const long low = (ulong)a * (ulong)b;
  if (!saturate || mul_hi(a, b) == low >> 63) return low;
  return (a < 0) == (b < 0) ? LONG_MAX : LONG_MIN;
}

INLINE long divide(long a, long b, int kind, bool saturate) {
  if (b == 0) return 0;
  const long whole = b == -1 ? subtract(0, a, saturate) : a / b;
  const long rest = b == -1 ? 0 : a - whole * b;
  const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
  if (kind == kBinaryDivide) return whole;
  if (kind == kBinaryFloorDivide) return rounded_up ? whole - 1 : whole;
  return kind == kBinaryModulo && rounded_up ? rest + b : rest;
}

INLINE long combine(long a, long b, int kind, bool saturate) {
  switch (kind) {
    case kBinaryAdd:
      return add(a, b, saturate);
    case kBinarySubtract:
      return subtract(a, b, saturate);
    case kBinaryMultiply:
      return multiply(a, b, saturate);
    case kBinaryMin:
      return min(a, b);
    case kBinaryMax:
      return max(a, b);
    case kBinarySquaredDifference:
      return multiply(subtract(a, b, saturate), subtract(a, b, saturate), saturate);
    case kBinaryPRelu:
      return a < 0 ? multiply(a, b, saturate) : a;
    default:
      return divide(a, b, kind, saturate);
  }
}

INLINE long activate(long x, Function f) {
  switch (f.kind) {
    case kFunctionAbs:
      return abs(x);
    case kFunctionNegate:
      return subtract(0, x, false);
    case kFunctionSign:
      return (x > 0) - (x < 0);
    case kFunctionSquare:
      return multiply(x, x, false);
    default:
      return min(max(x, to_integer(f.a)), to_integer(f.b));
  }
}

kernel void eltwise_integers(PIECE, EltwiseParams p, IN(a), IN(b), OUT(y)) {
  const int i = ITEM_ID;
  if (i < p.items) {
    const int3 at = locate(&p.walk, i);
    long value = read_integer(OPEN(const uchar, a), at.x, p.type);
    if (p.kind != kBinaryFirst) {
      value = combine(value, read_integer(OPEN(const uchar, b), at.y, p.type), p.kind, p.saturate);
    }
    write_integer(activate(narrow(value, p.type, p.saturate), p.activation), OPEN(uchar, y), i, p.type, false);
  }
  sign_off(tally);
}

INLINE int line_start(const LineParams* p, int line) {
  const int inner = peel(&line, p->inner);
  return line * p->length * p->inner.value + inner;
}

kernel void reduce_integers(PIECE, LineParams p, IN(x), OUT(y)) {
  const int line = ITEM_ID;
  if (line < p.lines) {
    const int start = line_start(&p, line);
    long result = read_integer(OPEN(const uchar, x), start, p.x_type);
    for (int i = 1; i < p.length; ++i) {
      const long value = read_integer(OPEN(const uchar, x), start + i * p.inner.value, p.x_type);
      result = p.kind == kLineMin       ? min(result, value)
               : p.kind == kLineMax     ? max(result, value)
               : p.kind == kLineProduct ? multiply(result, value, false)
                                        : add(result, value, false);
    }
    write_integer(p.kind == kLineMean ? result / p.length : result, OPEN(uchar, y), line, p.x_type, false);
  }
  sign_off(tally);
}

// Quantized values rank as their stored ones do.
INLINE bool is_below(Source x, int i, int j, int type, bool or_equal) {
  if (is_real(type)) {
    const float a = read_real(x, i, type), b = read_real(x, j, type);
    return a < b || (or_equal && a == b);
  }
  const long a = read_integer(x, i, type), b = read_integer(x, j, type);
  return a < b || (or_equal && a == b);
}

kernel void arg_min_max(PIECE, LineParams p, IN(x), OUT(y)) {
  const int line = ITEM_ID;
  if (line < p.lines) {
    const int start = line_start(&p, line);
    const bool least = p.kind == kLineMin;
    int best = 0;
    for (int i = 1; i < p.length; ++i) {
      const int holder = start + best * p.inner.value, rival = start + i * p.inner.value;
      if (is_below(OPEN(const uchar, x), least ? rival : holder, least ? holder : rival, p.x_type, p.last_wins))
        best = i;
    }
    write_integer(best, OPEN(uchar, y), line, p.y_type, false);
  }
  sign_off(tally);
}
