#include "server/supervisor/listener.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "proto/base/text.h"
#include "proto/base/time.h"
#include "proto/ipc/socket_path.h"

namespace outboard::supervisor {
namespace {

// Every client speaks first.
constexpr Duration kFirstByteTime = std::chrono::seconds(30);

absl::StatusOr<ipc::UniqueFd> MakeSocket() {
  return ipc::Own(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                  "cannot make a socket");
}

absl::Status InUse(const std::string& path) {
  return absl::AlreadyExistsError("another server is listening on " + Quote(path) +
                                  "; stop it, or choose another --socket");
}

absl::Status SetPermissions(const std::string& path, const std::string& group_name) {
  if (!group_name.empty()) {
    const group* found = getgrnam(group_name.c_str());
    if (found == nullptr) return absl::NotFoundError("there is no group " + Quote(group_name));
    if (chown(path.c_str(), -1, found->gr_gid) != 0) {
      return SystemError(errno, "cannot give the socket to group " + Quote(group_name));
    }
  }
  if (chmod(path.c_str(), 0660) != 0) return SystemError(errno, "cannot set the socket's mode");
  return absl::OkStatus();
}

void Route(ipc::UniqueFd connection, const Listener::Handlers& handlers) {
  char first = 0;
  if (!ipc::Poll(connection.get(), POLLIN, In(kFirstByteTime)) ||
      recv(connection.get(), &first, 1, MSG_PEEK) != 1) {
    return;
  }
  first == 0 ? handlers.side(connection.get()) : handlers.grpc(std::move(connection));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(const std::string& path,
                                                         const std::string& group) {
  ASSIGN_OR_RETURN(const sockaddr_un address, ipc::SocketAddress(path));
  auto listener = std::make_unique<Listener>();
  RETURN_IF_ERROR(listener->ClearPath(path));
  ASSIGN_OR_RETURN(listener->stop_, ipc::Own(eventfd(0, EFD_CLOEXEC), "cannot make an eventfd"));
  ASSIGN_OR_RETURN(listener->socket_, MakeSocket());
  const int fd = listener->socket_.get();
  if (bind(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return SystemError(errno, "cannot listen on " + Quote(path));
  }
  listener->path_ = path;
  RETURN_IF_ERROR(SetPermissions(path, group));  // Nobody can connect before listen().
  if (listen(fd, SOMAXCONN) != 0) return SystemError(errno, "cannot listen on " + Quote(path));
  return listener;
}

// The lock keeps two servers that start together from each taking the other's socket for stale.
absl::Status Listener::ClearPath(const std::string& path) {
  struct stat file;
  const bool exists = lstat(path.c_str(), &file) == 0;
  if (exists && !S_ISSOCK(file.st_mode)) {
    return absl::AlreadyExistsError(Quote(path) + " exists and is not a socket");
  }
  ASSIGN_OR_RETURN(lock_, ipc::Own(open((path + ".lock").c_str(),
                                        O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600),
                                   "cannot listen on " + Quote(path)));
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) return InUse(path);

  ASSIGN_OR_RETURN(const sockaddr_un address, ipc::SocketAddress(path));
  ASSIGN_OR_RETURN(const ipc::UniqueFd probe, MakeSocket());
  if (connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
      errno == EAGAIN) {
    return InUse(path);
  }
  if (errno == ECONNREFUSED) unlink(path.c_str());
  return absl::OkStatus();
}

Listener::~Listener() {
  if (!path_.empty()) unlink(path_.c_str());
  if (!acceptor_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  acceptor_.join();
}

void Listener::Start(Handlers handlers) {
  acceptor_ = std::thread(&Listener::Accept, this, std::make_shared<Handlers>(std::move(handlers)));
}

void Listener::Accept(const std::shared_ptr<const Handlers>& handlers) {
  const auto accept = [&] {
    return ipc::UniqueFd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  };
  // Out of descriptors, we give this one up to tell the next client so, rather than leave it
  // waiting.
  ipc::UniqueFd spare;
  for (;;) {
    if (!spare) spare = ipc::UniqueFd(fcntl(stop_.get(), F_DUPFD_CLOEXEC, 0));
    pollfd entries[] = {{socket_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}};
    ipc::Poll(entries, kNever);
    if (entries[1].revents != 0) return;

    if (ipc::UniqueFd connection = accept()) {
      if (const absl::Status admitted = handlers->admit(connection.get()); !admitted.ok()) {
        handlers->refuse(connection.get(), admitted);
        continue;
      }
      try {
        std::thread([handlers, connection = std::move(connection)]() mutable {
          Route(std::move(connection), *handlers);
        }).detach();
      } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
        // With no thread to be had, the connection closes.
      }
    } else if (const int error = errno; error != EAGAIN) {
      spare = ipc::UniqueFd();
      if (const ipc::UniqueFd refused = accept()) {
        handlers->refuse(refused.get(), SystemError(error, "the server cannot take a connection"));
      } else {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    }
  }
}

}  // namespace outboard::supervisor
