// Kernels that work out each result from a window of its neighbours: pooling, resizing and local normalization.
#define RAGGED 1
#include "storage.cl"

kernel void pool(PIECE, PoolParams p, IN(x), OUT(y)) {
  int pixel = ITEM_ID;
  if (pixel < p.items) {
    const int slice = peel(&pixel, p.slices);
    int image = pixel;
    const int left = peel(&image, p.columns.positions) * p.columns.stride - p.columns.pad;
    const int top = peel(&image, p.rows.positions) * p.rows.stride - p.rows.pad;

    float4 result = p.kind == kPoolMax ? -INFINITY : 0.0f;
    int count = 0;
    for (int i = 0; i < p.rows.taps.value; ++i) {
      const int row = top + i * p.rows.dilation;
      for (int j = 0; j < p.columns.taps.value; ++j) {
        const int column = left + j * p.columns.dilation;
        count += row >= p.rows_counted_from && row < p.rows_counted_to && column >= p.columns_counted_from &&
                 column < p.columns_counted_to;
        if (!within(row, p.rows.in_extent) || !within(column, p.columns.in_extent)) continue;
        const int start = ((image * p.rows.in_extent + row) * p.columns.in_extent + column) * p.channels;
        const float4 value = load_slice(OPEN(const stored, x), start, slice, p.channels, p.x);
        if (p.kind == kPoolMax) {
          result = isnan(value) || value > result ? value : result;
        } else {
          result += p.kind == kPoolAverage ? value : p.kind == kPoolL2 ? value * value : powr(fabs(value), p.power);
        }
      }
    }
    // One division for both kinds makes the compiler of PoCL 6 abort.
    if (p.kind == kPoolAverage) result /= (float)max(count, 1);
    if (p.kind == kPoolL2) result = sqrt(result / (float)max(count, 1));
    if (p.kind == kPoolLp) result = powr(result, 1.0f / p.power);
    store_slice(result, OPEN(stored, y), pixel * p.channels, slice, p.channels, p.y);
  }
  sign_off(tally);
}

// The host works out the taps, so that this one kernel serves every mode, sampling and border.
typedef struct {
  int index;
  float weight;
} Tap;

kernel void resize(PIECE, ResizeParams p, IN(x), IN(row_taps), IN(column_taps), OUT(y)) {
  int pixel = ITEM_ID;
  if (pixel < p.items) {
    const int slice = peel(&pixel, p.slices);
    int image = pixel;
    global const Tap* columns = OPEN(const Tap, column_taps) + peel(&image, p.columns.positions) * p.columns.taps.value;
    global const Tap* rows = OPEN(const Tap, row_taps) + peel(&image, p.rows.positions) * p.rows.taps.value;

    float4 sum = 0.0f;
    for (int i = 0; i < p.rows.taps.value; ++i) {
      for (int j = 0; j < p.columns.taps.value; ++j) {
        const float weight = rows[i].weight * columns[j].weight;
        const int start =
            ((image * p.rows.in_extent + rows[i].index) * p.columns.in_extent + columns[j].index) * p.channels;
        // Skipping keeps an infinity that has no weight from making a NaN.
        if (weight != 0.0f) sum += weight * load_slice(OPEN(const stored, x), start, slice, p.channels, p.x);
      }
    }
    store_slice(sum, OPEN(stored, y), pixel * p.channels, slice, p.channels, p.x);
  }
  sign_off(tally);
}

kernel void normalize_locally(PIECE, NormalizeParams p, IN(x), OUT(y)) {
  const int item = ITEM_ID;
  if (item < p.items) {
    global const stored* x = OPEN(const stored, x);
    int outer = item;
    const int inner = peel(&outer, p.inner);
    const int left = peel(&outer, p.columns.positions) - p.columns.pad;
    const int top = peel(&outer, p.rows.positions) - p.rows.pad;

    float squares = 0.0f;
    for (int row = max(top, 0); row < min(top + p.rows.taps.value, p.rows.in_extent); ++row) {
      for (int column = max(left, 0); column < min(left + p.columns.taps.value, p.columns.in_extent); ++column) {
        const int at = ((outer * p.rows.in_extent + row) * p.columns.in_extent + column) * p.inner.value + inner;
        const float value = load1(x, at, unquantized());
        squares += value * value;
      }
    }
    const float divisor = pow(p.kappa + p.coefficient * squares, p.beta);
    store1(load1(x, item, unquantized()) / divisor, OPEN(stored, y), item, unquantized());
  }
  sign_off(tally);
}
