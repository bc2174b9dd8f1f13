#include "tests/support/fixture.h"

#include <map>

namespace outboard::test {
namespace {

std::map<Transport, Client> shared_clients;

}  // namespace

void OnBothTransportsAtOnce(const std::function<void(Transport)>& body) {
  InChildren(2, 2, [&](int i) {
    const Transport transport = i == 0 ? Transport::kRing : Transport::kGrpc;
    SCOPED_TRACE(testing::PrintToString(transport));
    body(transport);
  });
}

void SessionTest::CloseSharedSessions() { shared_clients.clear(); }

void SessionTest::SetUp() {
  if (!shared_clients.contains(GetParam())) shared_clients.emplace(GetParam(), NewClient());
}

void SessionTest::TearDown() {
  if (!shared_clients.contains(GetParam())) return;
  EXPECT_OK(session().Synchronize(kPatience));
  if (HasFailure()) shared_clients.erase(GetParam());
}

const Client& SessionTest::client() { return shared_clients.at(GetParam()); }

Module SessionTest::Load(const std::string& name) {
  return Must(session().LoadModuleFile(ModulePath(name), {}, kPatience));
}

}  // namespace outboard::test
