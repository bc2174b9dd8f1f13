// The methods of proto/outboard/v1/outboard.proto.

#ifndef OUTBOARD_SERVER_SUPERVISOR_GRPC_SERVICE_H_
#define OUTBOARD_SERVER_SUPERVISOR_GRPC_SERVICE_H_

#include <memory>

#include "server/supervisor/commons.h"
#include "server/supervisor/devices.h"
#include "server/supervisor/sessions.h"
#include "server/supervisor/tokens.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace outboard::supervisor {

std::unique_ptr<grpc::Service> MakeGrpcService(Commons& commons, Tokens& tokens, Devices& devices,
                                               Sessions& sessions);

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_GRPC_SERVICE_H_
