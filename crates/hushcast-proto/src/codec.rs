//! The one binary encoding, for wire and disk alike: postcard.

use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

const INFALLIBLE: &str = "every sequence of ours knows its length";

pub(crate) fn size<T: Serialize + ?Sized>(value: &T) -> usize {
    postcard::serialize_with_flavor(value, Size::default()).expect(INFALLIBLE)
}

/// Allocates once, so that no copy of a secret is left behind by a growing buffer.
pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = vec![0; size(value)];
    postcard::to_slice(value, &mut bytes).expect(INFALLIBLE);
    bytes
}

pub(crate) fn encode_secret<T: Serialize + ?Sized>(value: &T) -> Zeroizing<Vec<u8>> {
    Zeroizing::new(encode(value))
}

/// Ignores what follows the value: that is padding, or fields that a later version appended.
pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}
