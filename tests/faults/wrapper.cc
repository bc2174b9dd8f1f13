#include "tests/faults/wrapper.h"

#include <filesystem>
#include <iomanip>
#include <sstream>

#include "tests/support/status.h"

namespace outboard::test {
namespace {

std::string Rule(const std::string& action, const std::string& function, Calls calls) {
  return action + " " + function + " " + std::to_string(calls.first) + " " +
         std::to_string(calls.last);
}

}  // namespace

std::string Version(int version) { return "version " + std::to_string(version); }
std::string Lack(const std::string& function) { return "lack " + function; }
std::string Fail(const std::string& function, CUresult error, Calls calls) {
  return Rule("fail", function, calls) + " " + std::to_string(error);
}
std::string Crash(const std::string& function, Calls calls) {
  return Rule("crash", function, calls);
}
std::string Hang(const std::string& function, Calls calls) { return Rule("hang", function, calls); }
std::string Hold(const std::string& function, Calls calls) { return Rule("hold", function, calls); }
std::string Once() { return "once"; }
std::string Exclusive() { return "exclusive"; }

Wrapper::Wrapper(const std::vector<std::string>& rules) {
  WriteFile(path(), ReadFile(DataPath("wrapper_driver.so")));
  SetRules(rules);
}

void Wrapper::SetRules(const std::vector<std::string>& rules) const {
  // In this order no old rule strikes once more, and no strike of a new one is forgotten.
  Publish({});
  std::filesystem::remove(path() + ".struck");
  Publish(rules);
}

void Wrapper::Publish(const std::vector<std::string>& rules) const {
  std::ostringstream settings;
  settings << "over " << std::quoted(TreePath("lib/liboutboard_cpu_driver.so")) << '\n';
  for (const std::string& rule : rules) settings << rule << '\n';
  WriteFile(folder_ / "draft", settings.str());
  std::filesystem::rename(folder_ / "draft", path() + ".conf");
}

std::vector<pid_t> Wrapper::strikes() const {
  std::istringstream lines(ReadFile(path() + ".struck"));
  std::vector<pid_t> pids;
  for (pid_t pid = 0; lines >> pid;) pids.push_back(pid);
  return pids;
}

pid_t Wrapper::AwaitStrike() const {
  if (!Eventually([this] { return !strikes().empty(); })) Abandon("no call has met the rule");
  return strikes().front();
}

std::vector<std::string> Wrapper::TakePriorities() const {
  std::istringstream text(ReadFile(path() + ".priorities"));
  std::filesystem::remove(path() + ".priorities");
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

void Wrapper::Rename(const std::string& old_name, const std::string& new_name) const {
  std::string library = ReadFile(path());
  const size_t at = library.find(old_name);  // The dynamic string table comes first.
  if (at == std::string::npos) Abandon("the wrapper has no " + old_name);
  WriteFile(path(), library.replace(at, old_name.size(), new_name));
}

void Wrapper::MarkAsDropIn() const { WriteFile(path(), ReadFile(DataPath("wrapper_drop_in.so"))); }

}  // namespace outboard::test
