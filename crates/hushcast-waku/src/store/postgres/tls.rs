//! TLS to the database, with or without checking who answers.

use std::{error::Error, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_postgres_rustls::MakeRustlsConnect;

/// Whose signature the server's certificate must bear.
pub(super) enum Trust<'a> {
    /// Anyone's, as libpq does by default: that hides traffic only from those who merely listen.
    Anyone,
    System,
    File(&'a str),
}

pub(super) fn connector(trust: &Trust) -> Result<MakeRustlsConnect, Box<dyn Error + Send + Sync>> {
    #[allow(deprecated, reason = "the other provider would be a second TLS stack")]
    let provider = Arc::new(ring::default_provider());
    let any_certificate = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let certificates = match trust {
        Trust::Anyone => {
            let unchecked = builder.dangerous().with_custom_certificate_verifier(any_certificate);
            return Ok(MakeRustlsConnect::new(unchecked.with_no_client_auth()));
        }
        Trust::System => rustls_native_certs::load_native_certs().certs,
        Trust::File(path) => (CertificateDer::pem_file_iter(path).and_then(Iterator::collect))
            .map_err(|error| format!("cannot read the file that sslrootcert names: {error}"))?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Ok(MakeRustlsConnect::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

/// Still checks that the server holds its certificate's key, on which channel binding rests.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
