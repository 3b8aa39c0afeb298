// Tensors from and to .npy arrays and pictures.
#pragma once

#include "client/client.h"
#include "formats/npy.h"
#include "formats/picture.h"

namespace armature::client {

using Port = ModelDescription::Port;

// "picture FP32[-1,3,-1,-1]".
std::string ToString(const Port& port);

Tensor FromNpy(const Port& input, formats::NpyArray array);
absl::StatusOr<formats::NpyArray> ToNpy(const Tensor& tensor);

// Stretches the picture to the input's size where that is fixed. The input may be channels-first or channels-last, RGB
// or grey. FP32 runs from 0 to 1, UINT8 from 0 to 255 and INT8 from -128 to 127.
absl::StatusOr<Tensor> FromPicture(const Port& input, const formats::Picture& picture);
// The reverse, for a tensor that holds one picture.
absl::StatusOr<formats::Picture> ToPicture(const Tensor& tensor);

// Zeros, in a shape that may have no dynamic extent but the first, which becomes 1.
absl::StatusOr<Tensor> Zeros(const Port& input);

}  // namespace armature::client
