//! Text as editors and shells save it: UTF-8, or UTF-16 with a byte order mark.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use zeroize::Zeroizing;

/// Far more than any settings, schema, key or keystore.
const LARGEST_FILE: u64 = 1 << 20;

pub fn decode(bytes: &[u8]) -> io::Result<Cow<'_, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (.., true) => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8; save it as UTF-8")),
    }
}

pub fn read(file: &Path) -> io::Result<String> {
    decode(&read_bytes(File::open(file)?)?).map(Cow::into_owned)
}

/// Stops at the limit, as the source may be a device or a pipe that never ends.
pub fn read_bytes(source: impl Read) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(1024));
    match source.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 {
        ..=LARGEST_FILE => Ok(bytes),
        _ => Err(io::Error::other("it is over the limit of 1 MiB; check that it is the right file")),
    }
}
