// Activations. Besides clamps, a program has those whose bits are set in FUNCTIONS: with all of them, a convolution
// is 17,000 instructions on a Mali, and spills.
#include "storage.cl"

// Unlike the built-in clamp, it lets a NaN through.
INLINE float bound(float x, float lowest, float highest) {
  const float raised = x < lowest ? lowest : x;
  return raised > highest ? highest : raised;
}
INLINE float logistic(float x) { return 1.0f / (1.0f + exp(-x)); }
INLINE float soft_relu(float x) { return fmax(x, 0.0f) + log1p(exp(-fabs(x))); }

#ifndef FUNCTIONS
#define FUNCTIONS 0
#endif
#define FUNCTION(name, value) \
  if ((FUNCTIONS >> name & 1) && kind == name) return value

// With all functions it is a real call: a copy for each accumulator of a tile would take the compiler minutes.
#if FUNCTIONS == ARMATURE_ALL_FUNCTIONS
#define CALLED __attribute__((noinline))
#else
#define CALLED INLINE
#endif

CALLED float any_function(float x, int kind, float a, float b) {
  FUNCTION(kFunctionLeakyRelu, x < 0.0f ? a * x : x);
  FUNCTION(kFunctionElu, b * (x < 0.0f ? a * expm1(x) : x));
  FUNCTION(kFunctionSoftRelu, soft_relu(x));
  FUNCTION(kFunctionLogistic, logistic(x));
  FUNCTION(kFunctionTanh, a * tanh(b * x));
  FUNCTION(kFunctionLinear, a * x + b);
  FUNCTION(kFunctionSwish, x * logistic(a * x));
  FUNCTION(kFunctionHardSigmoid, bound(a * x + b, 0.0f, 1.0f));
  FUNCTION(kFunctionHardSwish, x * bound(a * x + b, 0.0f, 1.0f));
  FUNCTION(kFunctionGelu, 0.5f * x * (1.0f + erf(x * M_SQRT1_2_F)));
  FUNCTION(kFunctionGeluTanh, 0.5f * x * (1.0f + tanh(M_2_SQRTPI_F * M_SQRT1_2_F * (x + 0.044715f * x * x * x))));
  FUNCTION(kFunctionMish, x * tanh(soft_relu(x)));
  FUNCTION(kFunctionAbs, fabs(x));
  FUNCTION(kFunctionNegate, -x);
  FUNCTION(kFunctionSign, isnan(x) ? x : sign(x));
  FUNCTION(kFunctionSquare, x * x);
  FUNCTION(kFunctionSqrt, sqrt(x));
  FUNCTION(kFunctionRsqrt, rsqrt(x));
  FUNCTION(kFunctionReciprocal, 1.0f / x);
  FUNCTION(kFunctionExp, exp(x));
  FUNCTION(kFunctionLog, log(x));
  FUNCTION(kFunctionErf, erf(x));
  FUNCTION(kFunctionSin, sin(x));
  FUNCTION(kFunctionCos, cos(x));
  FUNCTION(kFunctionFloor, floor(x));
  FUNCTION(kFunctionCeil, ceil(x));
  FUNCTION(kFunctionRound, rint(x));
  return x;
}

// The host passes the identity as a clamp between infinities. Values are taken one by one, since Mesa makes four times
// the instructions of a choice between vectors, and runs out of registers for the longer functions.
INLINE float4 activate(float4 x, Function f) {
  if (FUNCTIONS != 0 && f.kind != kFunctionClamp) {
    return (float4)(any_function(x.x, f.kind, f.a, f.b), any_function(x.y, f.kind, f.a, f.b),
                    any_function(x.z, f.kind, f.a, f.b), any_function(x.w, f.kind, f.a, f.b));
  }
  return (float4)(bound(x.x, f.a, f.b), bound(x.y, f.a, f.b), bound(x.z, f.a, f.b), bound(x.w, f.a, f.b));
}
