// The command line of outboard-server.

#ifndef OUTBOARD_SERVER_SUPERVISOR_FLAGS_H_
#define OUTBOARD_SERVER_SUPERVISOR_FLAGS_H_

#include "server/supervisor/options.h"

namespace outboard::supervisor {

// For --help and --version it exits with 0, and for wrong usage with 2.
Options ParseFlags(int argc, char** argv);

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_FLAGS_H_
