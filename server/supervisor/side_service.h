// Serves the side protocol: identity, descriptors and liveness.

#ifndef OUTBOARD_SERVER_SUPERVISOR_SIDE_SERVICE_H_
#define OUTBOARD_SERVER_SUPERVISOR_SIDE_SERVICE_H_

#include <sys/types.h>

#include <optional>

#include "outboard/wire/side.pb.h"
#include "proto/base/status.h"
#include "server/supervisor/sessions.h"
#include "server/supervisor/tokens.h"

namespace outboard::supervisor {

class SideService {
 public:
  // With `only_user`, every other user is refused.
  SideService(Commons& commons, Tokens& tokens, Sessions& sessions, std::optional<uid_t> only_user)
      : commons_(commons), tokens_(tokens), sessions_(sessions), only_user_(only_user) {}

  // Counts a new connection of either protocol against its user. It never blocks.
  absl::Status Admit(int socket);

  // Serves one connection until it closes or misbehaves, and then ends the sessions that it holds.
  void Serve(int socket);

  // Tells a new connection why it is not served. It never blocks.
  static void Refuse(int socket, const absl::Status& why);

 private:
  absl::Status Share(int socket, uid_t user, const wire::SideRequest& request,
                     const wire::SideReply& reply);

  Commons& commons_;
  Tokens& tokens_;
  Sessions& sessions_;
  const std::optional<uid_t> only_user_;
};

}  // namespace outboard::supervisor

#endif  // OUTBOARD_SERVER_SUPERVISOR_SIDE_SERVICE_H_
