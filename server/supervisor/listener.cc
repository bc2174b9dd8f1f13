#include "server/supervisor/listener.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "absl/strings/numbers.h"
#include "proto/base/text.h"
#include "proto/base/time.h"
#include "proto/ipc/socket_path.h"
#include "proto/ipc/tcp.h"

namespace outboard::supervisor {
namespace {

absl::StatusOr<ipc::UniqueFd> MakeSocket(int family) {
  return ipc::Own(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                  "cannot make a socket");
}

absl::Status InUse(const std::string& path) {
  return absl::AlreadyExistsError("another server is listening on " + Quote(path) +
                                  "; stop it, replace it with --take-over, or choose another "
                                  "--socket");
}

absl::Status SetPermissions(const SocketOptions& socket) {
  ASSIGN_OR_RETURN(const gid_t id, GroupOf(socket));
  if (!socket.group.empty() && chown(socket.path.c_str(), -1, id) != 0)
    return SystemError(errno, "cannot give the socket to group " + Quote(socket.group));
  if (chmod(socket.path.c_str(), 0660) == 0) return absl::OkStatus();
  return SystemError(errno, "cannot set the socket's mode");
}

}  // namespace

absl::StatusOr<gid_t> GroupOf(const SocketOptions& socket) {
  gid_t id = -1;
  if (socket.group.empty()) return id;
  if (const group* found = getgrnam(socket.group.c_str())) return found->gr_gid;
  if (absl::SimpleAtoi(socket.group, &id)) return id;
  return absl::NotFoundError("there is no group " + Quote(socket.group));
}

absl::StatusOr<ipc::UniqueFd> ConnectToListener(const std::string& path) {
  ASSIGN_OR_RETURN(const sockaddr_un address, ipc::SocketAddress(path));
  ASSIGN_OR_RETURN(ipc::UniqueFd connection, MakeSocket(AF_UNIX));
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0)
    return connection;
  if (errno == ENOENT || errno == ECONNREFUSED) return absl::NotFoundError("no server is there");
  return errno == EAGAIN ? InUse(path) : SystemError(errno, "cannot connect to " + Quote(path));
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(const SocketOptions& socket) {
  const std::string& path = socket.path;
  ASSIGN_OR_RETURN(const sockaddr_un address, ipc::SocketAddress(path));
  if (struct stat file; lstat(path.c_str(), &file) == 0 && !S_ISSOCK(file.st_mode))
    return absl::AlreadyExistsError(Quote(path) + " exists and is not a socket");
  auto listener = std::make_unique<Listener>();
  RETURN_IF_ERROR(listener->Lock(path));
  const absl::Status other = ConnectToListener(path).status();
  if (!absl::IsNotFound(other)) return other.ok() ? InUse(path) : other;
  unlink(path.c_str());

  ASSIGN_OR_RETURN(listener->socket_, MakeSocket(AF_UNIX));
  const int fd = listener->socket_.get();
  if (bind(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return SystemError(errno, "cannot listen on " + Quote(path));
  }
  listener->path_ = path;
  RETURN_IF_ERROR(SetPermissions(socket));  // Nobody can connect before listen().
  return listener;
}

absl::Status Listener::Listen() {
  if (listen(socket_.get(), SOMAXCONN) == 0) return absl::OkStatus();
  return SystemError(errno, "cannot listen on " + Quote(path_));
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::BindTcp(const std::string& address) {
  ASSIGN_OR_RETURN(const std::vector<ipc::TcpAddress> found, ipc::Resolve(address));
  const ipc::TcpAddress& first = found.front();
  auto listener = std::make_unique<Listener>();
  ASSIGN_OR_RETURN(listener->socket_, MakeSocket(first.get()->sa_family));
  const int fd = listener->socket_.get(), on = 1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(fd, first.get(), first.size) == 0 && listen(fd, SOMAXCONN) == 0) return listener;
  return SystemError(errno, "cannot listen on " + Quote(address));
}

// The lock keeps two servers that start together from each taking the other's socket for stale.
absl::Status Listener::Lock(const std::string& path) {
  const std::string name = path + ".lock";
  // One that ends removes the file, perhaps after we have opened it.
  for (struct stat file = {}; file.st_nlink == 0;) {
    ASSIGN_OR_RETURN(lock_,
                     ipc::Own(open(name.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600),
                              "cannot listen on " + Quote(path)));
    if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 || fstat(lock_.get(), &file) != 0)
      return InUse(path);
  }
  lock_path_ = name;
  return absl::OkStatus();
}

Listener::~Listener() {
  if (!path_.empty()) unlink(path_.c_str());
  if (!lock_path_.empty()) unlink(lock_path_.c_str());
  if (!acceptor_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  acceptor_.join();
}

absl::Status Listener::Start(Handlers handlers) {
  ASSIGN_OR_RETURN(stop_, ipc::Own(eventfd(0, EFD_CLOEXEC), "cannot make an eventfd"));
  acceptor_ = std::thread([this, handlers = std::move(handlers)] { Accept(handlers); });
  return absl::OkStatus();
}

void Listener::Accept(const Handlers& handlers) {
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
      handlers.serve(std::move(connection));
    } else if (const int error = errno; error != EAGAIN && error != ECONNABORTED) {
      spare = ipc::UniqueFd();
      if (const ipc::UniqueFd refused = accept(); !refused) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      } else if (handlers.refuse) {
        handlers.refuse(refused.get(), SystemError(error, "the server cannot take a connection"));
      }
    }
  }
}

}  // namespace outboard::supervisor
