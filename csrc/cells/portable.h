// Marks the code that runs on a unit's values, so that any back end can compile it.
#pragma once

#ifdef __CUDACC__
#define PYRNN_INLINE __host__ __device__ __forceinline__
#else
#define PYRNN_INLINE inline __attribute__((always_inline))
#endif
