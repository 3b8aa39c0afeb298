// POST /v2/models/NAME/infer, with a body of JSON, of JSON and binary tensors, of one raw tensor, or of one
// picture file.
#pragma once

#include <memory>
#include <string>

#include "server/api/http_server.h"
#include "server/api/service.h"
#include "server/api/work_queue.h"

namespace armature::server {

// Returns at once. Large bodies are read and written on `codec`. `query` is what follows "?" in the target.
void InferOverRest(Service& service, WorkQueue& codec, std::shared_ptr<HttpExchange> exchange, const std::string& model,
                   const std::string& version, const std::string& query);

}  // namespace armature::server
