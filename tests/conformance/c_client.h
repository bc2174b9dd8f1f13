/* Checks of the C API that are written in C. Each returns NULL, or the first check that failed. */

#ifndef OUTBOARD_TESTS_CONFORMANCE_C_CLIENT_H_
#define OUTBOARD_TESTS_CONFORMANCE_C_CLIENT_H_

#include "outboard/outboard.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `module_path` names the module of basic.cu, or for RecoverInC that of symbols.cu. */
const char* RunVectorAddInC(const char* socket, outboard_transport transport,
                            const char* module_path);
const char* RecoverInC(outboard_server* server, outboard_transport transport,
                       const char* module_path);
const char* PassNullHandlesInC(void);
const char* PassNullPointersInC(outboard_server* server, outboard_session* session,
                                const char* module_path);
const char* PassStructsOfOtherSizesInC(outboard_session* session, outboard_stream* stream,
                                       const outboard_kernel* increment);

#ifdef __cplusplus
}
#endif

#endif /* OUTBOARD_TESTS_CONFORMANCE_C_CLIENT_H_ */
