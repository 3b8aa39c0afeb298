// Convolution as a matrix product whose operands pass through local memory, for GPUs that have a fast one. A
// work-group of DOWN by ACROSS work-items computes a tile, and each work-item PIXELS by SLICES of it. While one stage
// of DEPTH input slices is multiplied, the next is already on its way from global memory.
#include "weighted.cl"

#define ITEMS (DOWN * ACROSS)
#define TILE_PIXELS (DOWN * PIXELS)
#define TILE_SLICES (ACROSS * SLICES)
// What each work-item fetches for a stage.
#define INPUT_FETCHES (TILE_PIXELS * DEPTH / ITEMS)
#define WEIGHT_FETCHES ((4 * DEPTH * TILE_SLICES + ITEMS - 1) / ITEMS)
// Spreads the work-items that store one pixel's slices over different banks.
#define INPUT_PITCH (TILE_PIXELS + 8 / DEPTH)

typedef struct {
  factor4 inputs[DEPTH][INPUT_PITCH];
  factor4 weights[4 * DEPTH][TILE_SLICES];
} Stage;

// One work-item's share of fetching the stages. A depth counts input slices through all the taps.
typedef struct {
  Corner corners[INPUT_FETCHES];
  int depth, first_row, slice;
  factor4 zeros;
  factor4 inputs[INPUT_FETCHES];
  factor4 weights[WEIGHT_FETCHES];
} Fetcher;

INLINE int weight_row(int fetch) { return (int)get_local_id(0) / TILE_SLICES + fetch * (ITEMS / TILE_SLICES); }

INLINE void fetch(const ConvolutionParams* p, const Operands* in, Fetcher* f, int from_depth) {
  int tap = from_depth + (int)get_local_id(0) % DEPTH;
  const bool wanted = tap < f->depth;
  const int in_slice = peel(&tap, p->in_slices);
  const int right = peel(&tap, p->columns.taps) * p->columns.dilation;
  const int down = tap * p->rows.dilation;
  UNROLL for (int n = 0; n < INPUT_FETCHES; ++n) {
    f->inputs[n] = wanted ? read_input(p, in, f->corners[n], down, right, in_slice) : 0;
  }
  UNROLL for (int n = 0; n < WEIGHT_FETCHES; ++n) {
    const int row = 4 * from_depth + weight_row(n);
    const uint load = (uint)(f->first_row + row) / kRowsPerLoad * p->out_slices + f->slice;
    const uint start = load * kLoadBytes + (uint)row % kRowsPerLoad * (4 * STORED_BYTES);
    f->weights[n] = row < 4 * f->depth ? read_weights(in, start, f->zeros) : 0;
  }
}

INLINE void deposit(const Fetcher* f, local Stage* stage) {
  const int id = get_local_id(0);
  UNROLL for (int n = 0; n < INPUT_FETCHES; ++n) {
    stage->inputs[id % DEPTH][id / DEPTH + n * (ITEMS / DEPTH)] = f->inputs[n];
  }
  UNROLL for (int n = 0; n < WEIGHT_FETCHES; ++n) {
    if (weight_row(n) < 4 * DEPTH) stage->weights[weight_row(n)][id % TILE_SLICES] = f->weights[n];
  }
}

__attribute__((reqd_work_group_size(ITEMS, 1, 1))) kernel void convolve_tiled(WEIGHTED_ARGUMENTS) {
  local Stage stages[2];
  const Operands in = OPEN_OPERANDS;
  const int id = get_local_id(0);
  const int across = id % ACROSS, down = id / ACROSS;
  int rest = GROUP_ID;
  const int first_slice = peel(&rest, p.slice_tiles) * TILE_SLICES;
  const int group = peel(&rest, p.groups);
  const int first_pixel = rest * TILE_PIXELS;

  Fetcher f;
  UNROLL for (int n = 0; n < INPUT_FETCHES; ++n) {
    f.corners[n] = find_corner(&p, min(first_pixel + id / DEPTH + n * (ITEMS / DEPTH), p.pixels - 1), group);
  }
  f.depth = p.rows.taps.value * p.columns.taps.value * p.in_slices.value;
  f.first_row = 4 * group * f.depth;
  f.slice = min(first_slice + id % TILE_SLICES, p.out_slices - 1);
  f.zeros = weight_zeros(&p, &in, group, f.slice);

  number4 sums[PIXELS][SLICES];
  UNROLL for (int n = 0; n < PIXELS * SLICES; ++n) sums[n / SLICES][n % SLICES] = 0;

  fetch(&p, &in, &f, 0);
  for (int depth = 0; depth < f.depth; depth += DEPTH) {
    local Stage* stage = &stages[depth / DEPTH % 2];
    deposit(&f, stage);
    barrier(CLK_LOCAL_MEM_FENCE);
    fetch(&p, &in, &f, depth + DEPTH);
    UNROLL for (int d = 0; d < DEPTH; ++d) {
      factor4 w[SLICES][4];
      UNROLL for (int n = 0; n < 4 * SLICES; ++n) w[n / 4][n % 4] =
          stage->weights[4 * d + n % 4][across + n / 4 * ACROSS];
      UNROLL for (int i = 0; i < PIXELS; ++i) {
        const factor4 input = stage->inputs[d][down + i * DOWN];
        UNROLL for (int j = 0; j < SLICES; ++j) sums[i][j] = accumulate(sums[i][j], input, w[j]);
      }
    }
  }

  const Results out = OPEN_RESULTS;
  UNROLL for (int i = 0; i < PIXELS; ++i) {
    const int pixel = first_pixel + down + i * DOWN;
    const int out_pixel = output_pixel(&p, pixel);
    UNROLL for (int j = 0; j < SLICES; ++j) {
      const int slice = first_slice + across + j * ACROSS;
      if (pixel < p.pixels && slice < p.out_slices) {
        finish(&p, &out, find_ending(&p, &out, group, slice), sums[i][j], out_pixel);
      }
    }
  }
  sign_off(tally);
}
