// What is known of each model of Arm core, for what the kernel does not say.
#pragma once

#include <string_view>

namespace armature {

struct CoreModel {
  int id = 0;  // The implementer's code, then the three hexadecimal digits of the part.
  std::string_view name;
  // A rough guess at the work done in a cycle, against a Cortex-A76. It ranks cores where sysfs has no capacities.
  double work_per_cycle = 1;
  bool in_order = false;
  // One core's share, as boards usually have it.
  int l1_kib = 32;
  int l2_kib = 256;
};

// A nameless model with the defaults above if the core is not known.
CoreModel FindCoreModel(int implementer, int part);

}  // namespace armature
