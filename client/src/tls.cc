#include "client/src/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "proto/base/text.h"

namespace outboard::client {
namespace {

// OpenSSL's errors are the thread's, and our host may use it too. So this leaves none behind.
std::string TakeError() {
  const unsigned long code = ERR_peek_error();
  const char* const reason = ERR_reason_error_string(code);
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return std::generic_category().message(ERR_GET_REASON(code));
  return reason != nullptr ? reason : "TLS has failed";
}

bool ExpiresWithin(const X509* certificate, time_t seconds) {
  time_t then = time(nullptr) + seconds;
  return X509_cmp_time(X509_get0_notAfter(certificate), &then) < 0;
}

// Room for two hosts' clocks to differ.
constexpr time_t kSoon = 60;

class Connection final : public Tls {
 public:
  explicit Connection(SSL_CTX* context) : ssl_(SSL_new(context), SSL_free) {}

  bool Prepare(const std::string& host) {
    if (ssl_ == nullptr) return false;
    SSL* const ssl = ssl_.get();
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_connect_state(ssl);
    if (SSL_get_rbio(ssl) == nullptr || SSL_get_wbio(ssl) == nullptr) return false;
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host.c_str()) == 1) return true;
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(ssl, host.c_str()) == 1 &&
           SSL_set_tlsext_host_name(ssl, host.c_str()) == 1;
  }

  absl::Status Decrypt(std::string_view received, std::string& plain, std::string& wire) override {
    ERR_clear_error();
    if (size_t size = 0;
        !received.empty() &&
        BIO_write_ex(SSL_get_rbio(ssl_.get()), received.data(), received.size(), &size) != 1) {
      return Failure();
    }
    char record[SSL3_RT_MAX_PLAIN_LENGTH];
    for (size_t size = 0; SSL_read_ex(ssl_.get(), record, sizeof record, &size) == 1;)
      plain.append(record, size);
    const int state = SSL_get_error(ssl_.get(), 0);
    TakeOutput(wire);
    return state == SSL_ERROR_WANT_READ || state == SSL_ERROR_ZERO_RETURN ? absl::OkStatus()
                                                                          : Failure();
  }

  bool is_established() const override { return SSL_is_init_finished(ssl_.get()) == 1; }

  bool expires_soon() const override {
    return ExpiresWithin(SSL_get_certificate(ssl_.get()), kSoon);
  }

  absl::Status Encrypt(std::string_view plain, std::string& wire) override {
    ERR_clear_error();
    if (size_t size = 0; SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &size) != 1)
      return Failure();
    TakeOutput(wire);
    return absl::OkStatus();
  }

 private:
  void TakeOutput(std::string& wire) {
    BIO* const output = SSL_get_wbio(ssl_.get());
    char* bytes = nullptr;
    if (const long size = BIO_get_mem_data(output, &bytes); size > 0) wire.append(bytes, size);
    BIO_reset(output);
  }

  absl::Status Failure() const {
    const std::string reason = TakeError();
    const long verdict = SSL_get_verify_result(ssl_.get());
    if (verdict == X509_V_OK)
      return absl::UnavailableError("TLS with the server failed: " + reason);
    return absl::UnavailableError(std::string("the server's certificate is refused: ") +
                                  X509_verify_cert_error_string(verdict));
  }

  const std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
};

class Context final : public Credentials {
 public:
  absl::Status Load(const std::string& folder) {
    SSL_CTX* const context = context_.get();
    if (context == nullptr) return absl::InternalError(TakeError());
    constexpr unsigned char kHttp2[] = {2, 'h', '2'};
    SSL_CTX_set_alpn_protos(context, kHttp2, sizeof kHttp2);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    // It would ask at the terminal.
    SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });

    const std::string authority = folder + "/ca.crt", own = folder + "/tls.crt",
                      key = folder + "/tls.key";
    const auto refuse = [](const std::string& file, const std::string& why = TakeError()) {
      return absl::InvalidArgumentError("cannot use " + Quote(file) + ": " + why);
    };
    if (SSL_CTX_load_verify_file(context, authority.c_str()) != 1) return refuse(authority);
    if (SSL_CTX_use_certificate_chain_file(context, own.c_str()) != 1) return refuse(own);
    if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1)
      return refuse(key);
    // The server would only hang up.
    if (ExpiresWithin(SSL_CTX_get0_certificate(context), 0)) return refuse(own, "it has expired");
    return absl::OkStatus();
  }

  bool expires_soon() const override {
    return ExpiresWithin(SSL_CTX_get0_certificate(context_.get()), kSoon);
  }

  absl::StatusOr<std::unique_ptr<Tls>> Begin(const std::string& host) const override {
    auto connection = std::make_unique<Connection>(context_.get());
    if (!connection->Prepare(host)) return absl::InternalError(TakeError());
    return connection;
  }

 private:
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context_{SSL_CTX_new(TLS_client_method()),
                                                              SSL_CTX_free};
};

}  // namespace

void outboard_load_credentials(const char* folder, LoadedCredentials* result) {
  // Static destructors may still make calls.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  ERR_clear_error();
  const auto context = std::make_shared<Context>();
  const absl::Status status = context->Load(folder);
  *result = status.ok() ? LoadedCredentials(context) : status;
}

}  // namespace outboard::client
