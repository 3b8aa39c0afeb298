// A user's program on the first release's client.h: client_user URL, against the bundled model in explicit mode.
// It stands for programs that cannot be changed, so it is only ever added to.
#include <cstdlib>
#include <future>
#include <iostream>

#include "client/client.h"

#define REQUIRE(...) ((__VA_ARGS__) || (std::cerr << "failed: " #__VA_ARGS__ "\n", std::exit(1), false))

using namespace armature::client;
using namespace std::chrono_literals;

int main(int, char** argv) {
  const Options::Tls tls{"ca", "cert", "key"};
  REQUIRE(tls.ca + tls.cert + tls.key == "cacertkey");
  const std::unique_ptr<Client> client =
      Client::Create({.url = argv[1], .tls = std::nullopt, .token = "", .timeout = 120s, .attempts = 2}).value();

  REQUIRE(client->Load("upscale").ok() && client->IsReady("").value() && client->IsReady("upscale").value());
  const ModelState state = client->ListModels().value().at(0);
  REQUIRE(state.name == "upscale" && state.version == "1" && state.state == "READY" && state.reason.empty());
  const ModelDescription description = client->Describe("upscale", "1").value();
  const ModelDescription::Port& port = description.inputs.at(0);
  REQUIRE(port.datatype == "FP32" && port.shape.size() == 4 && !port.takes_pictures && !port.has_labels);

  Request request{.model = "upscale",
                  .version = "1",
                  .id = "first",
                  .inputs = {Tensor{port.name, "FP32", {1, 3, 1, 1}, std::string(3 * sizeof(float), '\0')}},
                  .outputs = {Request::Output{description.outputs.at(0).name, 0}},
                  .parameters = {{"priority", int64_t{1}}, {"newest_wins", "camera"}},
                  .timeout = 120s};
  const Response response = client->Infer(request).value();
  const Tensor& large = response.outputs.at(0);
  REQUIRE(response.version == "1" && response.id == "first" && large.name == request.outputs[0].name);
  REQUIRE(large.datatype == "FP32" && large.shape == std::vector<int64_t>{1, 3, 2, 2} && large.bytes.size() == 48);

  std::promise<absl::StatusOr<Response>> later;
  const Client::Callback done = [&](absl::StatusOr<Response> answer) { later.set_value(std::move(answer)); };
  client->InferAsync(request, done);
  REQUIRE(later.get_future().get().value().outputs.at(0).bytes == large.bytes);

  const std::unique_ptr<Stream> stream = client->OpenStream();
  request.outputs[0].classes = 2;
  REQUIRE(stream->Send(request) && BytesElements(stream->Receive().value().outputs.at(0)).value().size() == 2);
  REQUIRE(BytesElements(BytesTensor("files", {"a", "bc"})).value() == std::vector<std::string>{"a", "bc"});

  REQUIRE(client->Unload("upscale").ok() && absl::IsNotFound(client->Infer(request).status()));
}
