// Batched products of two computed matrices, either of which may be transposed. Constant weights take the convolution
// kernels instead.
//
// With WIDE, both are read in whole slices: `a` along the depth, and `b` along its columns or, with B_BY_DEPTH, along
// the depth too.
#define RAGGED 1
#include "storage.cl"

// Four products of bytes are exact as floats, which a Mali multiplies four times as fast as integers.
INLINE number4 add_products(number4 sum, float4 a, const float4* b) {
#if QUANTIZED
  return sum + convert_int4(a.x * b[0] + a.y * b[1] + a.z * b[2] + a.w * b[3]);
#else
  return sum + a.x * b[0] + a.y * b[1] + a.z * b[2] + a.w * b[3];
#endif
}

// Each work-item computes four rows of one slice of columns.
kernel void matmul(PIECE, MatMulParams p, IN(a), IN(b), OUT(y)) {
  int batch = ITEM_ID;
  if (batch < p.items) {
    const int slice = peel(&batch, p.column_tiles);
    const int first_row = 4 * peel(&batch, p.row_tiles);
    const int3 start = locate(&p.batches, batch);
    global const stored* a = element(OPEN(const stored, a), start.x);
    global const stored* b = element(OPEN(const stored, b), start.y);
    int rows[4], columns[4];
    UNROLL for (int i = 0; i < 4; ++i) {
      rows[i] = min(first_row + i, p.rows - 1) * p.a_row_stride;
      columns[i] = min(4 * slice + i, p.columns - 1) * p.b_column_stride;
    }

    number4 sums[4] = {0, 0, 0, 0};
#ifdef WIDE
    for (int k = 0; k < p.depth; k += 4) {
      float4 right[4];
#ifdef B_BY_DEPTH
      float4 runs[4];
      UNROLL for (int j = 0; j < 4; ++j) runs[j] = convert_float4(read4(b, columns[j] + k, p.b));
      right[0] = (float4)(runs[0].x, runs[1].x, runs[2].x, runs[3].x);
      right[1] = (float4)(runs[0].y, runs[1].y, runs[2].y, runs[3].y);
      right[2] = (float4)(runs[0].z, runs[1].z, runs[2].z, runs[3].z);
      right[3] = (float4)(runs[0].w, runs[1].w, runs[2].w, runs[3].w);
#else
      UNROLL for (int j = 0; j < 4; ++j, columns[0] += p.b_depth_stride) {
        right[j] = convert_float4(read4(b, columns[0], p.b));
      }
#endif
      UNROLL for (int i = 0; i < 4; ++i) {
        sums[i] = add_products(sums[i], convert_float4(read4(a, rows[i] + k, p.a)), right);
      }
    }
#else
    for (int k = 0, a_at = 0, b_at = 0; k < p.depth; ++k, a_at += p.a_depth_stride, b_at += p.b_depth_stride) {
      const number4 right = (number4)(read1(b, columns[0] + b_at, p.b), read1(b, columns[1] + b_at, p.b),
                                      read1(b, columns[2] + b_at, p.b), read1(b, columns[3] + b_at, p.b));
      UNROLL for (int i = 0; i < 4; ++i) sums[i] += read1(a, rows[i] + a_at, p.a) * right;
    }
#endif
    REPEAT(i, 4, {
      const int row_start = (batch * p.rows + first_row + i) * p.columns;
      const float4 value = convert_float4(sums[i]) * p.scale;
      if (first_row + i < p.rows) store_slice(value, OPEN(stored, y), row_start, slice, p.columns, p.y);
    })
  }
  sign_off(tally);
}
