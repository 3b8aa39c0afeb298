// What the kernel knows of a TCP connection's progress, which buffers and libraries hide.
#pragma once

#include <cstdint>

namespace armature::server {

struct TcpTraffic {
  uint64_t received = 0;
  uint64_t acknowledged = 0;  // Of what was sent.
};

// Zeros if `socket` is no TCP socket.
TcpTraffic TrafficOf(int socket);

}  // namespace armature::server
