//! Text as editors and shells save it: UTF-8, or UTF-16 with a byte order mark.

use std::borrow::Cow;
use std::path::Path;
use std::{fs, io};

pub fn decode(bytes: &[u8]) -> io::Result<Cow<'_, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (.., true) => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8; save it as UTF-8")),
    }
}

pub fn read(file: &Path) -> io::Result<String> {
    decode(&fs::read(file)?).map(Cow::into_owned)
}
