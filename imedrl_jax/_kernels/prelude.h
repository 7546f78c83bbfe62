// What every kernel begins with. All that differs between a GPU and a CPU is in the first part.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#ifdef __CUDACC__
#define ENTRY extern "C" __global__ __launch_bounds__(32, 8)
#define INLINE __device__ __forceinline__
#define TABLE __device__ const
#define FIRST_ROW (i64(blockIdx.x) * blockDim.x + threadIdx.x)
#define ROW_STEP (i64(gridDim.x) * blockDim.x)
#define UNROLLED _Pragma("unroll")
#define PARTLY_UNROLLED _Pragma("unroll 4")
#define ROLLED _Pragma("unroll 1")
INLINE int leading_zeros(u64 x) { return __clzll(x); }
INLINE int ones(u64 x) { return __popcll(x); }
#else
#include <math.h>
#include <string.h>
#define ENTRY extern "C"
#define INLINE static inline __attribute__((always_inline))
#define TABLE static const
#define FIRST_ROW 0
#define ROW_STEP 1
#define UNROLLED _Pragma("GCC unroll 16")
#define PARTLY_UNROLLED
#define ROLLED
INLINE int leading_zeros(u64 x) { return x ? __builtin_clzll(x) : 64; }
INLINE int ones(u64 x) { return __builtin_popcountll(x); }
#endif

template <class To, class From> INLINE To bits(From x) {
  To same;
  memcpy(&same, &x, sizeof same);
  return same;
}

// The maximum. A NaN wins, and so does 0 against -0.
template <class Word, class T> INLINE T greater(T x, T y) {
  return x == y ? bits<T>(bits<Word>(x) & bits<Word>(y)) : x > y || x != x ? x : y;
}

// An integer that is ordered as the floats are, with NaN at the ends.
template <class Integer, class T> INLINE Integer ordinal(T x) {
  const Integer word = bits<Integer>(x);
  return word < 0 ? word ^ Integer(~0ull >> (65 - 8 * sizeof x)) : word;
}

// The nearest of 0, ..., last.
template <class T> INLINE int clamped(T x, int last) {
  return x <= 0 ? 0 : u64(x) > u64(last) ? last : int(x);
}

// A stable merge sort of the positions below n. The result is in `order` or in `spare`.
template <class Less> INLINE const int* sorted(int* order, int* spare, int n, Less less) {
  ROLLED for (int i = 0; i < n; i++) order[i] = i;
  ROLLED for (int width = 1; width < n; width *= 2) {
    ROLLED for (int start = 0; start < n; start += 2 * width) {
      const int middle = clamped(start + width, n), end = clamped(middle + width, n);
      ROLLED for (int i = start, j = middle, k = start; k < end; k++)
        spare[k] = i == middle || (j < end && less(order[j], order[i])) ? order[j++] : order[i++];
    }
    int* const merged = spare;
    spare = order;
    order = merged;
  }
  return order;
}
