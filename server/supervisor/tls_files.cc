#include "server/supervisor/tls_files.h"

#include <openssl/pem.h>

#include <ctime>
#include <map>
#include <memory>
#include <mutex>

#include "proto/base/text.h"
#include "server/supervisor/values.h"

namespace outboard::supervisor {
namespace {

template <typename T>
auto Parse(const std::string& text, T* (*read)(BIO*, T**, pem_password_cb*, void*),
           void (*release)(T*)) {
  const std::unique_ptr<BIO, int (*)(BIO*)> source(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  const auto no_password = [](char*, int, int, void*) { return -1; };
  return std::unique_ptr<T, void (*)(T*)>(read(source.get(), nullptr, no_password, nullptr),
                                          release);
}

}  // namespace

absl::StatusOr<TlsFiles> ReadTlsFiles(const std::string& folder) {
  TlsFiles files;
  ASSIGN_OR_RETURN(files.authority, ReadSmallFile(folder + "/ca.crt"));
  ASSIGN_OR_RETURN(files.certificate, ReadSmallFile(folder + "/tls.crt"));
  ASSIGN_OR_RETURN(files.key, ReadSmallFile(folder + "/tls.key"));
  const auto refuse = [&](const char* name, const char* why) {
    return absl::InvalidArgumentError("has " + Quote(folder + name) + ", which is " + why);
  };
  const auto certificate = Parse(files.certificate, PEM_read_bio_X509, X509_free);
  const auto key = Parse(files.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!Parse(files.authority, PEM_read_bio_X509, X509_free))
    return refuse("/ca.crt", "no certificate in PEM format");
  if (!certificate) return refuse("/tls.crt", "no certificate in PEM format");
  if (!key) return refuse("/tls.key", "no key in PEM format, or has a password");
  if (X509_check_private_key(certificate.get(), key.get()) != 1)
    return refuse("/tls.key", "not the key of tls.crt");
  return files;
}

// Parsing takes longer than most calls do.
bool HasExpired(const std::string& certificate) {
  static auto& ends = *new std::map<std::string, std::time_t>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (ends.size() > 1024) ends.clear();
  const auto [known, is_new] = ends.try_emplace(certificate, 0);
  if (is_new) {
    const auto parsed = Parse(certificate, PEM_read_bio_X509, X509_free);
    if (std::tm end = {}; parsed && ASN1_TIME_to_tm(X509_get0_notAfter(parsed.get()), &end) == 1)
      known->second = timegm(&end);
  }
  return known->second < std::time(nullptr);
}

}  // namespace outboard::supervisor
