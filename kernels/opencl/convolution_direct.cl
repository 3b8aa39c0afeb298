// Convolution in which each work-item keeps the sums of PIXELS neighbours in a row, by SLICES, in registers, and reads
// straight from global memory. This is the kernel for Mali, whose local memory is no faster than its caches. Mesa
// neither hoists nor simplifies address arithmetic there, so the inner loop only adds to offsets in bytes.
//
// With POINTWISE, each output pixel reads just the input pixel of its own number, there is one group, and all pixels,
// of which there are at least PIXELS, form one row.
#include "weighted.cl"

#ifndef POINTWISE
#define POINTWISE 0
#endif

typedef struct {
  // The bytes at which the next input slice of the first pixel lies, and the next weights of each output slice.
  uint input, weights[SLICES];
  // The first pixel's input column, or one past the end in a row of padding.
  int column;
  factor4 zeros[SLICES];
  number4 sums[SLICES][PIXELS];
} Tile;

// With bytes, a run of sums is kept in floats, if the window's own state leaves registers for that.
#define FLOAT_RUNS (QUANTIZED && POINTWISE)
#if FLOAT_RUNS
typedef factor4 Sum;
#define add_to_sum add_products
#else
typedef number4 Sum;
#define add_to_sum accumulate
#endif

// Takes in the next input slice, from which on the pixels have `channels` left.
INLINE void add_slice(const ConvolutionParams* p, const Operands* in, Tile* tile, int channels, Sum (*sums)[PIXELS]) {
  factor4 w[SLICES][4];
  REPEAT(j, SLICES, {
    read_block(p, in, tile->weights[j], tile->zeros[j], w[j]);
    tile->weights[j] += block_row_bytes(p);
  })
  uint start = tile->input;
  int column = tile->column;
  REPEAT(i, PIXELS, {
    const factor4 input = read_factors(p, in, start, channels, POINTWISE || within(column, p->columns.in_extent));
    UNROLL for (int j = 0; j < SLICES; ++j) sums[j][i] = add_to_sum(sums[j][i], input, w[j]);
    start += p->stride_bytes;
    column += p->columns.stride;
  })
  tile->input += 4 * STORED_BYTES;
}

INLINE void add_tap(const ConvolutionParams* p, const Operands* in, Tile* tile) {
#if FLOAT_RUNS
  for (int left = p->in_channels; left > 0;) {
    Sum sums[SLICES][PIXELS];
    REPEAT(j, SLICES, REPEAT(i, PIXELS, sums[j][i] = 0))
    for (const int end = max(left - kExactProducts, 0); left > end; left -= 4) add_slice(p, in, tile, left, sums);
    REPEAT(j, SLICES, REPEAT(i, PIXELS, tile->sums[j][i] += widen(sums[j][i])))
  }
#else
  for (int left = p->in_channels; left > 0; left -= 4) add_slice(p, in, tile, left, tile->sums);
#endif
}

INLINE void add_window(const ConvolutionParams* p, const Operands* in, Tile* tile, Corner corner) {
  uint row_start = in->x_start + (uint)corner.start * STORED_BYTES;
  int row = corner.row;
  for (int down = 0; down < p->rows.taps.value; ++down) {
    for (int right = 0; right < p->columns.taps.value; ++right) {
      tile->input = row_start + right * p->dilation_bytes;
      tile->column =
          within(row, p->rows.in_extent) ? corner.column + right * p->columns.dilation : p->columns.in_extent;
      add_tap(p, in, tile);
    }
    row += p->rows.dilation;
    row_start += p->rows.dilation * p->row_bytes;
  }
}

kernel void convolve_direct(WEIGHTED_ARGUMENTS) {
  int image = ITEM_ID;
  if (image < p.items) {
    const Operands in = OPEN_OPERANDS;
    // An item's slices are interleaved with its neighbours', so that neighbours read neighbouring weights.
    const int first_slice = peel(&image, p.slice_tiles);
    const int group = POINTWISE ? 0 : peel(&image, p.groups);
    const int group_start = group * p.rows.taps.value * p.columns.taps.value * p.in_slices.value;
    Tile tile;
    REPEAT(j, SLICES, {
      const int slice = j == 0 ? first_slice : min(first_slice + j * p.slice_tiles.value, p.out_slices - 1);
      tile.weights[j] = group_start * block_row_bytes(&p) + kLoadBytes * slice;
      tile.zeros[j] = weight_zeros(&p, &in, group, slice);
      REPEAT(i, PIXELS, tile.sums[j][i] = 0)
    })
#if POINTWISE
    // The last tile moves back to lie inside, and computes some pixels a second time.
    const int first_pixel = min(PIXELS * image, p.pixels - PIXELS), pixels = PIXELS;
    tile.input = in.x_start + first_pixel * p.pixel_bytes;
    tile.column = 0;
    add_tap(&p, &in, &tile);
#else
    const int column = PIXELS * peel(&image, p.column_tiles);
    const int row = peel(&image, p.rows.positions);
    const int first_pixel = output_pixel_at(&p, image, row, column), pixels = p.columns.positions.value - column;
    add_window(&p, &in, &tile, corner_at(&p, image, row, column, group));
#endif

    const Results out = OPEN_RESULTS;
    REPEAT(j, SLICES, {
      const int slice = first_slice + j * p.slice_tiles.value;
      if (j == 0 || slice < p.out_slices) finish_row(&p, &out, tile.sums[j], pixels, first_pixel, group, slice);
    })
  }
  sign_off(tally);
}
