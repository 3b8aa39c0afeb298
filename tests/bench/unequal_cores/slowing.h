// Makes some of a machine's equal cores slow, without the engine's knowing.
#pragma once

namespace armature::bench {

// A thread that is pinned to `first_cpu` and later ones takes `slowness` times as long over each task, and over each
// run that it does alone. Call it before any such thread starts.
void SlowCoresFrom(int first_cpu, double slowness);

}  // namespace armature::bench
