//! The one way in which hushcast's crates call a web server.

use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

use crate::node::AGENT;

/// A client that trusts the system's authorities, and hands back every status as it came.
pub fn http_client(timeout: Duration) -> ureq::Agent {
    #[allow(deprecated, reason = "the other provider would be a second TLS stack")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider.into());
    let config = ureq::Agent::config_builder()
        .timeout_global(Some(timeout))
        .user_agent(AGENT)
        // A redirect would turn a POST into a GET, and its success into ours.
        .max_redirects(0)
        .http_status_as_error(false)
        .tls_config(tls.build());
    config.build().into()
}
