// Convolution in which p.parts work-items share each tile of PIXELS by SLICES sums, and meet in local memory. That
// fills a large GPU when the output is small and the sums are long.
#include "weighted.cl"

// Like read_input, but by a signed index. An unsigned offset may wrap, so a compiler works each address out anew, which
// costs this kernel a sixth of its time on an NVIDIA GPU.
INLINE factor4 read_by_index(const ConvolutionParams* p, const Operands* in, Corner corner, int down, int right,
                             int slice) {
  if (!within(corner.row + down, p->rows.in_extent) || !within(corner.column + right, p->columns.in_extent)) return 0;
  const int at = corner.start + (down * p->columns.in_extent + right) * p->in_pitch + 4 * slice;
  const Operands there = {.x = (global const uchar*)(AT_BYTE(const stored, in->x, in->x_start) + at)};
  return read_factors(p, &there, 0, p->in_channels - 4 * slice, true);
}

kernel void convolve_split(WEIGHTED_ARGUMENTS, local number4* shares) {
  const int parts = p.parts;
  const int lanes = get_local_size(0) / parts;
  const int part = get_local_id(0) / lanes;
  const int lane = get_local_id(0) - part * lanes;
  const int item = GROUP_ID * lanes + lane;
  const Operands in = OPEN_OPERANDS;
  int rest = min(item, p.items - 1);
  // An item's slices are interleaved with its neighbours', so that neighbours read neighbouring weights.
  const int first_slice = peel(&rest, p.slice_tiles);
  const int group = peel(&rest, p.groups);
  const int first_pixel = rest * PIXELS;

  Corner corners[PIXELS];
  int slices[SLICES];
  factor4 zeros[SLICES];
  number4 sums[PIXELS][SLICES];
  UNROLL for (int i = 0; i < PIXELS; ++i) corners[i] = find_corner(&p, min(first_pixel + i, p.pixels - 1), group);
  UNROLL for (int j = 0; j < SLICES; ++j) {
    slices[j] = min(first_slice + j * p.slice_tiles.value, p.out_slices - 1);
    zeros[j] = weight_zeros(&p, &in, group, slices[j]);
    UNROLL for (int i = 0; i < PIXELS; ++i) sums[i][j] = 0;
  }

  const int taps = p.rows.taps.value * p.columns.taps.value;
  for (int tap = 0; tap < taps; ++tap) {
    int tap_row = tap;
    const int right = peel(&tap_row, p.columns.taps) * p.columns.dilation;
    const int down = tap_row * p.rows.dilation;
    for (int in_slice = part; in_slice < p.in_slices.value; in_slice += parts) {
      const uint blocks = ((group * taps + tap) * p.in_slices.value + in_slice) * block_row_bytes(&p);
      factor4 w[SLICES][4];
      UNROLL for (int j = 0; j < SLICES; ++j) read_block(&p, &in, blocks + kLoadBytes * slices[j], zeros[j], w[j]);
      UNROLL for (int i = 0; i < PIXELS; ++i) {
        const factor4 input = read_by_index(&p, &in, corners[i], down, right, in_slice);
        UNROLL for (int j = 0; j < SLICES; ++j) sums[i][j] = accumulate(sums[i][j], input, w[j]);
      }
    }
  }

  const Results out = OPEN_RESULTS;
  const int size = get_local_size(0);
  UNROLL for (int n = 0; n < PIXELS * SLICES; ++n) shares[n * size + get_local_id(0)] = sums[n / SLICES][n % SLICES];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int n = part; n < PIXELS * SLICES; n += parts) {
    const int pixel = first_pixel + n / SLICES;
    const int slice = first_slice + n % SLICES * p.slice_tiles.value;
    number4 sum = 0;
    for (int other = 0; other < parts; ++other) sum += shares[n * size + other * lanes + lane];
    if (item < p.items && pixel < p.pixels && slice < p.out_slices) {
      finish(&p, &out, find_ending(&p, &out, group, slice), sum, output_pixel(&p, pixel));
    }
  }
  sign_off(tally);
}
