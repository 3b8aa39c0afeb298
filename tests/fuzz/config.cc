// Any bytes as a config.pbtxt, as a config in a load request, and as a label file.

#include "server/repository/config.h"

#include <google/protobuf/stubs/logging.h>

#include "server/repository/text_file.h"
#include "tests/fuzz/example_model.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace armature::server;
  const google::protobuf::LogSilencer silence;
  const absl::StatusOr<std::string> text = DecodeText({data, data + size});
  if (!text.ok()) return 0;
  SplitLabels(*text);
  const absl::StatusOr<Config> config = text->starts_with('{') ? ParseJsonConfig(*text) : ParseConfig(*text);
  if (!config.ok()) return 0;
  MakePolicy(config->message, false);
  if (const auto signature = ExampleSignature(config->message); signature.ok())
    CompleteConfig(config->message, *signature);
  return 0;
}
