// Copies what a filter covers at each pixel to one run of terms.
//
// Padding, strides, dilation, signedness and widening are then settled before the matrix kernel's inner loop, which is
// the same for every layer.
#include "kernels/cpu/encoding.h"

namespace armature::kernels::ARMATURE_ISA {
namespace {

// The taps of one filter row, of which those from x on lie in `row`.
ARMATURE_INLINE void GatherRow(const PatchArgs& args, const TermWriter<Term>& writer, const char* row, int64_t x,
                               Term* to) {
  if (args.horizontal.dilation == 1 && args.input.pixel_stride == args.channels) {
    const int64_t size = args.horizontal.size, first = Greater(-x, 0), end = Lesser(args.input.width - x, size);
    if (end <= first) return writer.Pad(to, size * args.channels);
    writer.Pad(to, first * args.channels);
    writer.Copy(row + (x + first) * args.channels, to + first * args.channels, (end - first) * args.channels);
    return writer.Pad(to + end * args.channels, (size - end) * args.channels);
  }
  for (int64_t tap = 0; tap < args.horizontal.size; ++tap, x += args.horizontal.dilation, to += args.channels) {
    if (x >= 0 && x < args.input.width) {
      writer.Copy(row + x * args.input.pixel_stride, to, args.channels);
    } else {
      writer.Pad(to, args.channels);
    }
  }
}

// The patches of `count` neighbouring pixels that touch no padding, each row of which is read as pieces of kPiece
// bytes. Short rows go in short pieces, since a store that crosses cache lines costs two.
template <int kPiece>
void GatherInterior(const PatchArgs& args, int64_t top, int64_t left, int64_t count, char* patch) {
  using Piece = typename BytesOf<kPiece>::Type;
  const Piece flip = args.encoding.is_signed == kUnsignedTerms ? Piece{} + INT8_MIN : Piece{};
  const Image& input = args.input;
  const int64_t run = args.horizontal.size * args.channels, taps = args.vertical.size, pitch = args.terms.stride;
  const int64_t step = args.horizontal.stride * input.pixel_stride,
                row_step = args.vertical.dilation * input.row_stride;
  if (taps == 3 && run <= kPiece) {
    // A picture's first layer. An in-order core would wait for each load that a store followed at once.
    const char* rows[3];
    ARMATURE_UNROLL for (int tap = 0; tap < 3; ++tap) rows[tap] = input.Row(top + tap * args.vertical.dilation);
    for (int64_t at = left * input.pixel_stride; count > 0; --count, at += step, patch += pitch) {
      Piece pieces[3];
      ARMATURE_UNROLL for (int tap = 0; tap < 3; ++tap) pieces[tap] = LoadAs<Piece>(rows[tap] + at) ^ flip;
      ARMATURE_UNROLL for (int tap = 0; tap < 3; ++tap)
          StoreTerms(reinterpret_cast<Term*>(patch) + tap * run, pieces[tap]);
    }
    return;
  }
  const int64_t ring_bytes = (input.ring_rows > 0 ? input.ring_rows : input.height) * input.row_stride;
  const int64_t first_row = input.Row(top) - input.data;
  for (const char* from = input.data + left * input.pixel_stride; count > 0; --count, from += step, patch += pitch) {
    auto* to = reinterpret_cast<Term*>(patch);
    for (int64_t tap = 0, row = first_row; tap < taps; ++tap, to += run) {
      StoreTerms(to, LoadAs<Piece>(from + row) ^ flip);
      for (int64_t at = kPiece; kPiece == kVecBytes && at < run; at += kPiece) {
        StoreTerms(to + at, LoadAs<Piece>(from + row + at) ^ flip);
      }
      if ((row += row_step) >= ring_bytes) row -= ring_bytes;
    }
  }
}

}  // namespace

void GatherPatches(const PatchArgs& shared) {
  const PatchArgs args = shared;  // Stores of bytes could alias the caller's copy.
  const TermWriter<Term> writer(args.encoding, args.input, args.channels);
  const Image& input = args.input;
  const Sweep &vertical = args.vertical, &horizontal = args.horizontal;
  const int64_t run = horizontal.size * args.channels;
  const bool taps_adjoin = horizontal.size == 1 || horizontal.dilation * input.pixel_stride == args.channels;
  const int64_t piece = run <= 16 ? 16 : run <= 32 ? Lesser(32, kVecBytes) : kVecBytes;
  const auto gather_interior = piece == kVecBytes ? GatherInterior<kVecBytes>
                               : piece == 16      ? GatherInterior<16>
                                                  : GatherInterior<32>;
  // The output columns whose windows lie within an input row, and whose pieces end no more than `beyond` bytes after
  // it.
  const int64_t first_inside = (horizontal.pad + horizontal.stride - 1) / horizontal.stride;
  const int64_t row_bytes = (input.width - 1) * input.pixel_stride + args.channels;
  const int64_t overshoot = (run + piece - 1) / piece * piece - run;
  const auto end_within = [&](int64_t beyond) -> int64_t {
    const int64_t spare = row_bytes - run - overshoot + beyond;
    return taps_adjoin && spare >= 0 ? (spare / input.pixel_stride + horizontal.pad) / horizontal.stride + 1 : 0;
  };
  const int64_t end_of_last_rows = end_within(0), end_of_others = end_within(overshoot);

  char* patch = args.terms.data;
  int64_t top = vertical.First(args.first / args.output_width), column = args.first % args.output_width;
  for (int64_t pending = args.pixels; pending > 0; top += vertical.stride, column = 0) {
    const bool rows_inside = top >= 0 && top + vertical.Span(1) <= input.height;
    const int64_t bytes_below = input.ring_rows > 0 ? 0 : (input.height - top - vertical.Span(1)) * input.row_stride;
    const int64_t end_inside = bytes_below >= overshoot ? end_of_others : end_of_last_rows;
    const int64_t end = Lesser(args.output_width, column + pending);
    pending -= end - column;
    for (int64_t count = 0; column < end; column += count, patch += count * args.terms.stride) {
      if (rows_inside && column >= first_inside && column < end_inside) {
        count = Lesser(end, end_inside) - column;
        gather_interior(args, top, horizontal.First(column), count, patch);
        continue;
      }
      count = 1;
      auto* to = reinterpret_cast<Term*>(patch);
      for (int64_t tap = 0, y = top; tap < vertical.size; ++tap, y += vertical.dilation, to += run) {
        y >= 0 && y < input.height ? GatherRow(args, writer, input.Row(y), horizontal.First(column), to)
                                   : writer.Pad(to, run);
      }
    }
  }
}

}  // namespace armature::kernels::ARMATURE_ISA
