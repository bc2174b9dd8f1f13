// The commonly used part of CUDA's <math_constants.h>, which a source has to include itself.

#ifndef OUTBOARD_KERNELS_CPU_MATH_CONSTANTS_H_
#define OUTBOARD_KERNELS_CPU_MATH_CONSTANTS_H_

#include <math.h>

#define CUDART_INF __builtin_inf()
#define CUDART_NAN __builtin_nan("")
#define CUDART_PI M_PI
#define CUDART_PIO2 M_PI_2
#define CUDART_PIO4 M_PI_4
#define CUDART_SQRT_TWO M_SQRT2
#define CUDART_SQRT_HALF M_SQRT1_2
#define CUDART_L2E M_LOG2E
#define CUDART_LN2 M_LN2

#define CUDART_INF_F __builtin_inff()
#define CUDART_NAN_F __builtin_nanf("")
#define CUDART_MAX_NORMAL_F __FLT_MAX__
#define CUDART_PI_F static_cast<float>(CUDART_PI)
#define CUDART_PIO2_F static_cast<float>(CUDART_PIO2)
#define CUDART_PIO4_F static_cast<float>(CUDART_PIO4)
#define CUDART_SQRT_TWO_F static_cast<float>(CUDART_SQRT_TWO)
#define CUDART_SQRT_HALF_F static_cast<float>(CUDART_SQRT_HALF)
#define CUDART_L2E_F static_cast<float>(CUDART_L2E)
#define CUDART_LN2_F static_cast<float>(CUDART_LN2)

#endif  // OUTBOARD_KERNELS_CPU_MATH_CONSTANTS_H_
