//! The certificate of a secure WebSocket listener.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use libp2p::websocket::tls;
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use zeroize::Zeroizing;

/// A chain has a few kilobytes.
const MAX_FILE: u64 = 1 << 20;

/// Why a certificate cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    /// A file is missing, unreadable or not PEM.
    #[error("cannot read {what} from {}: {cause}; it must be a PEM file", path.display())]
    Unreadable {
        /// A certificate or a private key.
        what: &'static str,
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: String,
    },
    /// TLS will not work with the two.
    #[error("the TLS certificate and key cannot be used: {0}; check that they belong together")]
    Unusable(String),
}

/// A TLS certificate chain with its private key.
#[derive(Clone)]
pub struct Certificate(pub(crate) tls::Config);

impl Certificate {
    /// Reads a chain, leaf first, and its key from PEM files.
    ///
    /// When dialling, a node trusts the end of its own chain as well as the public authorities, so
    /// nodes that share a private authority reach each other. Peers prove their ids by Noise anyway.
    pub fn read(chain_file: &Path, key_file: &Path) -> Result<Self, CertificateError> {
        let unreadable =
            |what, path: &Path, cause: String| CertificateError::Unreadable { what, path: path.to_owned(), cause };
        let no_chain = |cause| unreadable("a certificate", chain_file, cause);
        let chain = CertificateDer::pem_slice_iter(&read(chain_file).map_err(|error| no_chain(error.to_string()))?)
            .map(|der| der.map(|der| tls::Certificate::new(der.to_vec())))
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| no_chain(error.to_string()))?;
        let anchor = chain.last().ok_or_else(|| no_chain("there is none in it".to_owned()))?.clone();

        // The parser's own errors can quote the file.
        let no_key = |cause: String| unreadable("a private key", key_file, cause);
        let pem = read(key_file).map_err(|error| no_key(error.to_string()))?;
        let key = PrivateKeyDer::from_pem_slice(&pem).ok();
        // libp2p panics on a key whose bytes do not show its format.
        let key = key.filter(|key| PrivateKeyDer::try_from(key.secret_der()).is_ok());
        let key = key.ok_or_else(|| no_key("there is no unencrypted one in it".to_owned()))?;

        let mut builder = tls::Config::builder();
        builder
            .server(tls::PrivateKey::new(key.secret_der().to_vec()), chain)
            .and_then(|builder| builder.add_trust(&anchor))
            .map_err(|error| CertificateError::Unusable(error.to_string()))?;
        Ok(Self(builder.finish()))
    }
}

fn read(file: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    // Room for any key, of which growing would leave copies.
    let mut pem = Zeroizing::new(Vec::with_capacity(16 << 10));
    match File::open(file)?.take(MAX_FILE + 1).read_to_end(&mut pem)? as u64 {
        ..=MAX_FILE => Ok(pem),
        _ => Err(io::Error::other("it is over the limit of 1 MiB")),
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Certificate(..)")
    }
}
