// The server's certificate and key, and the authority that it trusts.

#ifndef OUTBOARD_SERVER_SUPERVISOR_TLS_FILES_H_
#define OUTBOARD_SERVER_SUPERVISOR_TLS_FILES_H_

#include <string>

#include "proto/base/status.h"

namespace outboard::supervisor {

// In PEM.
struct TlsFiles {
  std::string authority, certificate, key;
};

// It checks them, as gRPC would only fail each handshake.
absl::StatusOr<TlsFiles> ReadTlsFiles(const std::string& folder);

// Of a certificate in PEM. Safe from many threads.
bool HasExpired(const std::string& certificate);

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_TLS_FILES_H_
