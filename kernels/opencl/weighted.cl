// What the convolution kernels share: their arguments, the products and the epilogue.
//
// Weights are [group][tap][input channel][output channel], with both channel counts padded to whole slices. Bytes have
// the 16 weights from one input slice to one output slice together instead, for one load to fetch. Depthwise weights
// are [tap][channel]. `bias`, and for quantized weights `scales` and `zeros`, are padded alike.
//
// A program for input channels that are not whole slices is built with RAGGED_INPUT.
#include "activation.cl"

#define WEIGHTED_ARGUMENTS \
  PIECE, ConvolutionParams p, IN(x), IN(weights), IN(bias), IN(scales), IN(zeros), IN(residual), OUT(y)

// Results are opened only when the sums are done, or their addresses would hold registers all along.
typedef struct {
  // The input's whole buffer, and where in it the input starts.
  global const uchar* x;
  uint x_start;
  global const stored* weights;
  global const int4* zeros;
} Operands;
#define OPEN_OPERANDS \
  { x_buffer, x_offset, OPEN_CONSTANT(stored, weights), OPEN_CONSTANT(int4, zeros) }

typedef struct {
  global const number4* bias;
  global const float4* scales;
  global const stored* residual;
  global stored* y;
} Results;
#define OPEN_RESULTS \
  { OPEN_CONSTANT(number4, bias), OPEN_CONSTANT(float4, scales), OPEN(const stored, residual), OPEN(stored, y) }

// Inputs and weights are multiplied as `factor4`. A few products are added in that type, and `widen` makes them a part
// of a long sum. In half precision, many would lose their small terms. Bytes are multiplied as floats, which a Mali
// does four times as fast as integers, and which is exact below 2^24: for kExactProducts of them.
#ifdef HALF_ARITHMETIC
typedef half4 factor4;
#define narrow convert_half4
#define widen convert_float4
#elif QUANTIZED
enum { kExactProducts = 256 };
typedef float4 factor4;
#define widen convert_int4
#else
typedef float4 factor4;
#define narrow
#define widen
#endif

// The products of one input slice with the four rows of weights that belong to its channels, added to `sum`.
INLINE factor4 add_products(factor4 sum, factor4 x, const factor4* w) {
  return sum + x.x * w[0] + x.y * w[1] + x.z * w[2] + x.w * w[3];
}

INLINE number4 accumulate(number4 sum, factor4 x, const factor4* w) {
#if QUANTIZED || defined(HALF_ARITHMETIC)
  return sum + widen(x.x * w[0] + x.y * w[1] + x.z * w[2] + x.w * w[3]);
#else
  return add_products(sum, x, w);
#endif
}

#if QUANTIZED
INLINE factor4 unpack(uint bytes) {
  return (float4)((float)(bytes & 255), (float)(bytes >> 8 & 255), (float)(bytes >> 16 & 255), (float)(bytes >> 24));
}
#endif

// The slice at the byte `start`, as it is stored.
INLINE factor4 read_stored(global const void* tensor, uint start) {
#if QUANTIZED
  return unpack(*AT_BYTE(const uint, tensor, start));
#elif defined(HALF_ARITHMETIC)
  return *AT_BYTE(const half4, tensor, start);
#else
  return read4(AT_BYTE(const stored, tensor, start), 0, unquantized());
#endif
}

INLINE factor4 weight_zeros(const ConvolutionParams* p, const Operands* in, int group, int slice) {
#if QUANTIZED
  return convert_float4(*AT_BYTE(const int4, in->zeros, 16 * (group * p->out_slices + slice)));
#else
  return 0;
#endif
}

INLINE factor4 read_weights(const Operands* in, uint start, factor4 zeros) {
  return QUANTIZED ? read_stored(in->weights, start) - zeros : read_stored(in->weights, start);
}

// The weights from one input slice to one output slice are a block, and those to all output slices a row of blocks.
enum { kRowsPerLoad = QUANTIZED ? 4 : 1, kLoadBytes = kRowsPerLoad * 4 * STORED_BYTES };
INLINE uint block_row_bytes(const ConvolutionParams* p) { return p->load_pitch * (4 / kRowsPerLoad); }

// Reads the four rows of the block that starts at the byte `start`.
INLINE void read_block(const ConvolutionParams* p, const Operands* in, uint start, factor4 zeros, factor4* rows) {
#if QUANTIZED
  const uint4 words = *AT_BYTE(const uint4, in->weights, start);
  rows[0] = unpack(words.x) - zeros;
  rows[1] = unpack(words.y) - zeros;
  rows[2] = unpack(words.z) - zeros;
  rows[3] = unpack(words.w) - zeros;
#else
  UNROLL for (int k = 0; k < 4; ++k, start += p->load_pitch) rows[k] = read_stored(in->weights, start);
#endif
}

// The input slice at the byte `start` of its buffer, from which on the pixel has `channels` left. Padding, which is not
// `inside`, gives zero. Something is read all the same, since a branch would keep loads from overlapping.
INLINE factor4 read_factors(const ConvolutionParams* p, const Operands* in, uint start, int channels, bool inside) {
  start = inside ? start : in->x_start;
#if QUANTIZED
#ifdef RAGGED_INPUT
  uint bytes = 0;
  UNROLL for (int k = 3; k >= 0; --k) {
    const uint byte = *AT_BYTE(const uchar, in->x, start + (k < channels ? k : 0));
    bytes = bytes << 8 | (k < channels ? byte : p->x.zero ^ p->x.flip);
  }
#else
  const uint bytes = *AT_BYTE(const uint, in->x, start);
#endif
  return unpack(inside ? bytes ^ in_each_byte(p->x.flip) : in_each_byte(p->x.zero)) - (float)p->x.zero;
#elif defined(RAGGED_INPUT)
  const factor4 value = narrow(read_ragged(in->x, start, channels, p->x));
  return inside ? value : (factor4)0;
#else
  const factor4 value = read_stored(in->x, start);
  return inside ? value : (factor4)0;
#endif
}

// Where an output pixel's window starts. `start` indexes the input, and may lie outside it as row and column may.
typedef struct {
  int start, row, column;
} Corner;

INLINE Corner corner_at(const ConvolutionParams* p, int image, int row, int column, int group) {
  const int left = column * p->columns.stride - p->columns.pad;
  const int top = row * p->rows.stride - p->rows.pad;
  const int at = (image * p->rows.in_extent + top) * p->columns.in_extent + left;
  return (Corner){at * p->in_pitch + group * p->in_channels, top, left};
}

INLINE Corner find_corner(const ConvolutionParams* p, int pixel, int group) {
  const int column = peel(&pixel, p->columns.positions);
  const int row = peel(&pixel, p->rows.positions);
  return corner_at(p, pixel, row, column, group);
}

// An input slice, `down` and `right` from a corner. Padding reads as zero, which is also right for a quantized input.
INLINE factor4 read_input(const ConvolutionParams* p, const Operands* in, Corner corner, int down, int right,
                          int slice) {
  if (!within(corner.row + down, p->rows.in_extent) || !within(corner.column + right, p->columns.in_extent)) return 0;
  const uint at = corner.start + (down * p->columns.in_extent + right) * p->in_pitch + 4 * slice;
  return read_factors(p, in, in->x_start + at * STORED_BYTES, p->in_channels - 4 * slice, true);
}

// The number in the output of one of this launch's pixels. They differ for the phases of a deconvolution.
INLINE int output_pixel_at(const ConvolutionParams* p, int image, int row, int column) {
  const int out_row = image * p->rows.out_extent + p->rows.out_first + row * p->rows.out_step;
  return out_row * p->columns.out_extent + p->columns.out_first + column * p->columns.out_step;
}

INLINE int output_pixel(const ConvolutionParams* p, int pixel) {
  if (p->rows.out_step == 1 && p->columns.out_step == 1) return pixel;
  const int column = peel(&pixel, p->columns.positions);
  const int row = peel(&pixel, p->rows.positions);
  return output_pixel_at(p, pixel, row, column);
}

// What the epilogue needs to know of an output slice.
typedef struct {
  int slice, channel;
  number4 bias;
  float4 scale;
} Ending;

INLINE Ending find_ending(const ConvolutionParams* p, const Results* out, int group, int slice) {
  const uint entry = 16 * (group * p->out_slices + slice);
  return (Ending){slice, group * p->out_channels, *AT_BYTE(const number4, out->bias, entry),
                  QUANTIZED ? *AT_BYTE(const float4, out->scales, entry) : (float4)1.0f};
}

// The epilogue: bias, activation, residual, activation, requantization and the store.
INLINE void finish(const ConvolutionParams* p, const Results* out, Ending e, number4 sum, int out_pixel) {
  float4 value = activate(real4(sum + e.bias, p->x) * e.scale, p->before);
  if (p->has_residual) {
    const int start = out_pixel * p->residual_pitch + e.channel;
    value = activate(value + load_slice(out->residual, start, e.slice, p->out_channels, p->residual), p->after);
  }
  store_slice(value, out->y, out_pixel * p->out_pitch + p->out_first_channel + e.channel, e.slice, p->out_channels,
              p->y);
}

#ifdef PIXELS
// Finishes the first `count`, at most, of PIXELS neighbours in a row. So that there is one copy of the epilogue, this
// is a real loop, and the sums move up: an index that varies would send them to memory.
INLINE void finish_row(const ConvolutionParams* p, const Results* out, number4* sums, int count, int out_pixel,
                       int group, int slice) {
  const Ending ending = find_ending(p, out, group, slice);
  for (int left = min(count, PIXELS); left > 0; --left, out_pixel += p->columns.out_step) {
    finish(p, out, ending, sums[0], out_pixel);
    UNROLL for (int i = 1; i < PIXELS; ++i) sums[i - 1] = sums[i];
  }
}
#endif
