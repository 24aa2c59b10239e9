//! A TLS certificate for loopback.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

/// Writes a self-signed certificate for 127.0.0.1 and its key into a folder, and returns both paths.
pub fn self_signed(folder: &Path) -> io::Result<(PathBuf, PathBuf)> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).map_err(io::Error::other)?;
    let (chain, key) = (folder.join("chain.pem"), folder.join("key.pem"));
    fs::write(&chain, made.cert.pem())?;
    fs::write(&key, made.signing_key.serialize_pem())?;
    Ok((chain, key))
}
