// Prints what a saved model may hold in the domain "armature": each operator, each attribute with its kind and its
// default (which a file leaves out), and each name that an enumerated attribute takes.
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/ops/fields.h"

namespace armature::ops {
namespace {

struct DefaultText {
  std::string operator()(int64_t value) const { return absl::StrCat("int = ", value); }
  std::string operator()(double value) const { return absl::StrCat("float = ", value); }
  std::string operator()(const std::string& value) const { return "string = " + value; }
  std::string operator()(const Ints& values) const { return "ints = [" + absl::StrJoin(values, ",") + "]"; }
  std::string operator()(const std::vector<double>& values) const {
    return "floats = [" + absl::StrJoin(values, ",") + "]";
  }
};

// They are in the message that refuses any other.
std::vector<std::string> Enumerators(const Op& op, const std::string& field) {
  const std::string message(WithFields(op, {{field, std::string()}}).status().message());
  const std::pair<std::string, std::string> halves = absl::StrSplit(message, "expected one of ");
  return absl::StrSplit(halves.second, ", ");
}

void Print(const Op& op) {
  std::cout << op.name() << "\n";
  for (const Field& field : ListFields(op)) {
    const std::string place = op.name() + " " + field.name + " ";
    std::cout << place << std::visit(DefaultText(), field.value) << "\n";
    if (!std::holds_alternative<std::string>(field.value)) continue;
    std::cout << place << "takes " << absl::StrJoin(Enumerators(op, field.name), "\n" + place + "takes ") << "\n";
  }
}

}  // namespace
}  // namespace armature::ops

int main() {
  for (const armature::ops::Op& op : armature::ops::AllOperators()) armature::ops::Print(op);
}
