#include "server/telemetry/tcp_traffic.h"

// glibc's own tcp_info lacks the byte counts, and cannot be in one translation unit with the kernel's.
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace armature::server {

TcpTraffic TrafficOf(int socket) {
  tcp_info info{};
  socklen_t size = sizeof(info);
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return {.received = info.tcpi_bytes_received, .acknowledged = info.tcpi_bytes_acked};
}

}  // namespace armature::server
