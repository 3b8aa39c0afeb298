// Stands between a program and the OpenCL loader, through LD_PRELOAD or by being linked first, and breaks the device on
// demand. It goes by the word in the file that ARMATURE_OPENCL_FAULT_FILE names:
//   fail        launches fail
//   hang        every call that waits for the device blocks
//   skip        the second launch of each run is reported as done, but never runs; the later ones do
//   cut         the same, but all its work-groups run except the first
//   slow        a work-group takes a millisecond, and what is past kJobLimit since the last flush is skipped
//   unprofiled  profiling queues are refused, as Mesa does on a kernel without timestamps
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

namespace {

std::string Fault() {
  const char* path = std::getenv("ARMATURE_OPENCL_FAULT_FILE");
  std::string fault;
  if (path != nullptr) std::ifstream(path) >> fault;
  return fault;
}

void BlockWhileHung() {
  while (Fault() == "hang") std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

// Half of panfrost's.
constexpr std::chrono::milliseconds kJobLimit(250);

// Each queue has a thread of its own, and a run ends with a read.
thread_local int launches_in_run = 0;
thread_local std::chrono::milliseconds unflushed(0);

}  // namespace

#define ARMATURE_REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device, cl_command_queue_properties properties,
                                      cl_int* code) {
  if ((properties & CL_QUEUE_PROFILING_ENABLE) != 0 && Fault() == "unprofiled") {
    *code = CL_INVALID_QUEUE_PROPERTIES;
    return nullptr;
  }
  return ARMATURE_REAL(clCreateCommandQueue)(context, device, properties, code);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t* offset,
                              const size_t* items, const size_t* group, cl_uint waits, const cl_event* wait_list,
                              cl_event* event) {
  const std::string fault = Fault();
  if (fault == "fail") return CL_OUT_OF_RESOURCES;
  size_t kept = *items;
  if (++launches_in_run == 2 && (fault == "skip" || fault == "cut")) {
    kept = fault == "cut" ? *items - *group : 0;
    offset = group;
  }
  if (fault == "slow") {
    const std::chrono::milliseconds time(*items / *group);
    std::this_thread::sleep_for(std::min(time, kJobLimit));
    if ((unflushed += time) > kJobLimit) kept = 0;
  }
  if (kept == 0) return clEnqueueMarkerWithWaitList(queue, waits, wait_list, event);
  return ARMATURE_REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, &kept, group, waits, wait_list, event);
}

cl_int clFlush(cl_command_queue queue) {
  unflushed = {};
  return ARMATURE_REAL(clFlush)(queue);
}

cl_int clFinish(cl_command_queue queue) {
  BlockWhileHung();
  unflushed = {};
  return ARMATURE_REAL(clFinish)(queue);
}

cl_int clWaitForEvents(cl_uint count, const cl_event* events) {
  BlockWhileHung();
  return ARMATURE_REAL(clWaitForEvents)(count, events);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t bytes,
                           void* to, cl_uint waits, const cl_event* wait_list, cl_event* event) {
  BlockWhileHung();
  launches_in_run = 0;
  return ARMATURE_REAL(clEnqueueReadBuffer)(queue, buffer, blocking, offset, bytes, to, waits, wait_list, event);
}

void* clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags, size_t offset,
                         size_t bytes, cl_uint waits, const cl_event* wait_list, cl_event* event, cl_int* code) {
  BlockWhileHung();
  launches_in_run = 0;
  return ARMATURE_REAL(clEnqueueMapBuffer)(queue, buffer, blocking, flags, offset, bytes, waits, wait_list, event,
                                           code);
}
