// Marks the code that runs on a unit's values, which a back end compiles into its own loops.
#pragma once

#define PYRNN_INLINE inline __attribute__((always_inline))
