#include "formats/npy.h"

#include <gmock/gmock.h>

namespace armature::formats {
namespace {

using testing::HasSubstr;
using namespace std::string_literals;

std::string File(const std::string& header, const std::string& data) {
  return "\x93NUMPY\x01\x00"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string ErrorOf(const std::string& file) { return std::string(DecodeNpy(file).status().message()); }

TEST(Npy, WritesWhatNumPyWrites) {
  const std::string header = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }";
  EXPECT_EQ(*EncodeNpy({"int16", {2}, "abcd"}), File(header + std::string(117 - header.size(), ' ') + "\n", "abcd"));
}

TEST(Npy, ScalarsAndEmptyArraysSurviveARoundTrip) {
  for (const NpyArray& array : {NpyArray{"float32", {}, "abcd"}, {"bool", {3, 0}, ""}, {"uint8", {1, 2, 2}, "abcd"}}) {
    EXPECT_EQ(*DecodeNpy(*EncodeNpy(array)), array);
  }
}

TEST(Npy, ColumnMajorAndBigEndianAreConverted) {
  EXPECT_EQ(*DecodeNpy(File("{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3), }", "AaDdBbEeCcFf")),
            (NpyArray{"uint16", {2, 3}, "aAbBcCdDeEfF"}));
}

template <typename T>
NpyArray ListOf(const char* type, const std::vector<T>& values) {
  return {type, {std::ssize(values)}, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
}

TEST(Npy, DefaultTypesAreNarrowedWhereTheValuesFit) {
  EXPECT_EQ(FitNpy(ListOf<double>("float64", {0.1, -2}), "float32"), ListOf<float>("float32", {0.1f, -2}));
  EXPECT_EQ(FitNpy(ListOf<int64_t>("int64", {-128, 127}), "int8"), ListOf<int8_t>("int8", {-128, 127}));
  EXPECT_EQ(FitNpy(ListOf<int64_t>("int64", {0, 255}), "uint8"), ListOf<uint8_t>("uint8", {0, 255}));
  for (const auto& [value, type] :
       {std::pair(128, "int8"), {-129, "int8"}, {256, "uint8"}, {-1, "uint64"}, {1, "float32"}}) {
    EXPECT_EQ(FitNpy(ListOf<int64_t>("int64", {value}), type).type, "int64") << value << " as " << type;
  }
}

TEST(Npy, ErrorsSayWhatIsWrong) {
  EXPECT_THAT(ErrorOf("PK\x03\x04 an archive"), HasSubstr("not a .npy file"));
  EXPECT_THAT(ErrorOf(File("{'descr': '|O', 'shape': (1,)}", "")), HasSubstr("'|O'; expected bool, integer or float"));
  EXPECT_THAT(ErrorOf(File("{'descr': [('a', '<f4')], 'shape': (1,)}", "")), HasSubstr("plain element type"));
  EXPECT_THAT(ErrorOf(File("{'descr': '<f4', 'shape': (2,)}", "abcd")), HasSubstr("takes 8 bytes, but there are 4"));
  EXPECT_THAT(ErrorOf(File("{'descr': '<f4', 'shape': (-1,)}", "")), HasSubstr("no array can be float32[-1]"));
  EXPECT_THAT(ErrorOf(File("{'descr': '<f4', 'shape': (4611686018427387904,)}", "")), HasSubstr("no array can be"));
  EXPECT_THAT(ReadNpy("absent.npy").status().ToString(), HasSubstr("cannot read absent.npy"));
}

TEST(Npy, EveryCutOffFileIsRefused) {
  const std::string file = *EncodeNpy({"float32", {2}, "abcdefgh"});
  for (size_t size = 0; size < file.size(); ++size) EXPECT_FALSE(DecodeNpy(file.substr(0, size)).ok()) << size;
}

}  // namespace
}  // namespace armature::formats
