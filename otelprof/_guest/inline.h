/* For the modules of the hot path, where `cdef inline` must be more than a hint: compilers take Cython's error handling
 * for bulk, and the calls that they then leave are a twentieth of a region's cost.
 */
#ifdef __OPTIMIZE__
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif
