// Samples that Linux keeps about this process and the board.
#pragma once

#include <filesystem>

#include "server/telemetry/scrape.h"

namespace armature::server {

void CollectProcess(Scrape& scrape);
// Temperatures and the supply, where the board reports them. `root` is where sys is found.
void CollectSensors(Scrape& scrape, const std::filesystem::path& root = "/");

}  // namespace armature::server
