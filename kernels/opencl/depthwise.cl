// Depthwise convolution. Each work-item computes one slice of channels.
#include "weighted.cl"

#ifndef STRIDE
// Any window, one pixel at a time.
kernel void depthwise(WEIGHTED_ARGUMENTS) {
  int image = ITEM_ID;
  if (image < p.items) {
    const Operands in = OPEN_OPERANDS;
    const int slice = peel(&image, p.slice_tiles);
    const int column = peel(&image, p.columns.positions);
    const int row = peel(&image, p.rows.positions);
    const Corner corner = corner_at(&p, image, row, column, 0);
    const factor4 zeros = weight_zeros(&p, &in, 0, slice);
    number4 sum = 0;
    uint weights = slice * (4 * STORED_BYTES);
    for (int down = 0; down < p.rows.taps.value; ++down) {
      for (int right = 0; right < p.columns.taps.value; ++right, weights += p.load_pitch) {
        const factor4 input = read_input(&p, &in, corner, down * p.rows.dilation, right * p.columns.dilation, slice);
        sum += widen(input * read_weights(&in, weights, zeros));
      }
    }
    const Results out = OPEN_RESULTS;
    finish(&p, &out, find_ending(&p, &out, 0, slice), sum, output_pixel_at(&p, image, row, column));
  }
  sign_off(tally);
}
#else
// A window of TAPS by TAPS with STRIDE on both axes, for PIXELS neighbours in each of ROWS rows, which share their
// reads. With ROLLED, the rows of taps take turns in a real loop, so that a Mali's 64 registers are enough.
#define SPAN ((PIXELS - 1) * STRIDE + TAPS)

// Adds the products of an input, which is `right` from the window's corner, to each pixel that it reaches.
INLINE void add_input(factor4 input, int right, const factor4* w, factor4* sums) {
  REPEAT(i, PIXELS, {
    if (within(right - i * STRIDE, TAPS)) sums[i] += input * w[right - i * STRIDE];
  });
}

// Adds the products of one row of taps and of the input row `down` from a corner.
INLINE void add_row(const ConvolutionParams* p, const Operands* in, Corner corner, int slice, int down,
                    const factor4* w, float4* sums) {
#ifdef HALF_ARITHMETIC
  factor4 parts[PIXELS];
  REPEAT(i, PIXELS, parts[i] = 0)
#else
  factor4* parts = sums;
#endif
  const int left = within(corner.row + down, p->rows.in_extent) ? corner.column : p->columns.in_extent;
  uint start = in->x_start + (uint)(corner.start + 4 * slice) * STORED_BYTES + down * p->row_bytes;
  REPEAT(fours, (SPAN + 3) / 4, {
    REPEAT(ones, SPAN - 4 * fours, {
      const bool inside = within(left + 4 * fours + ones, p->columns.in_extent);
      add_input(read_factors(p, in, start, p->in_channels - 4 * slice, inside), 4 * fours + ones, w, parts);
      start += p->pixel_bytes;
    });
  });
#ifdef HALF_ARITHMETIC
  REPEAT(i, PIXELS, sums[i] += widen(parts[i]))
#endif
}

kernel void depthwise(WEIGHTED_ARGUMENTS) {
  int image = ITEM_ID;
  if (image < p.items) {
    const Operands in = OPEN_OPERANDS;
    const int slice = peel(&image, p.slice_tiles);
    const int column = peel(&image, p.column_tiles) * PIXELS;
    const int row = peel(&image, p.row_tiles) * ROWS;
    const int first_pixel = (image * p.rows.out_extent + row) * p.columns.out_extent + column;
    const Corner corner = corner_at(&p, image, row, column, 0);
    const factor4 zeros = weight_zeros(&p, &in, 0, slice);
    float4 sums[ROWS][PIXELS];
    REPEAT(i, ROWS, REPEAT(j, PIXELS, sums[i][j] = 0))

    uint weights = slice * (4 * STORED_BYTES);
#ifdef ROLLED
    for (int tap = 0; tap < p.rows.taps.value; ++tap) {
#else
    UNROLL for (int tap = 0; tap < TAPS; ++tap) {
#endif
      factor4 w[TAPS];
      UNROLL for (int k = 0; k < TAPS; ++k, weights += p.load_pitch) w[k] = read_weights(&in, weights, zeros);
      REPEAT(i, ROWS, add_row(&p, &in, corner, slice, i * STRIDE + tap, w, sums[i]))
    }

    const Results out = OPEN_RESULTS;
    REPEAT(i, ROWS, {
      number4 wide[PIXELS];
      REPEAT(j, PIXELS, wide[j] = to_number4(sums[i][j]))
      const int pixels = row + i < p.rows.out_extent ? p.columns.out_extent - column : 0;
      finish_row(&p, &out, wide, pixels, first_pixel + i * p.columns.out_extent, 0, slice);
    })
  }
  sign_off(tally);
}
#endif
