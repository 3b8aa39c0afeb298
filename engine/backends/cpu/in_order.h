// Lets an in-order core decide between the two schedules of each matrix kernel.
#pragma once

#include "engine/backends/cpu/machine.h"

namespace armature::cpu {

// The machine with tables whose matrix kernels take the quicker schedule. Both give the same bits.
//
// The in-order schedules come from a model of those cores, so each thread times them against the plain ones once, in
// about a millisecond. Under emulation, where times mean nothing, set ARMATURE_SCHEDULE to "in-order" or "plain".
Machine WithInOrderKernels(Machine machine);

}  // namespace armature::cpu
