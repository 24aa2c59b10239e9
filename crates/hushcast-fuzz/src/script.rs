//! The form of every input: a byte that chooses, then pieces with a mark between them. A mark, unlike a length, still
//! holds after the fuzzer has inserted or removed bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;

const MARK: &[u8] = b"\n~\n";
const MOST_PIECES: usize = 64;

/// One of `choices`, and the pieces.
pub fn read<'a, T: Copy>(input: &'a [u8], choices: &[T]) -> (T, Vec<&'a [u8]>) {
    let (&choice, mut rest) = input.split_first().unwrap_or((&0, &[]));
    let mut pieces = Vec::new();
    while let Some(at) = rest.windows(MARK.len()).position(|bytes| bytes == MARK) {
        pieces.push(&rest[..at]);
        rest = &rest[at + MARK.len()..];
    }
    pieces.push(rest);
    pieces.truncate(MOST_PIECES);
    (choices[usize::from(choice) % choices.len()], pieces)
}

pub fn write(choice: usize, pieces: &[impl AsRef<[u8]>]) -> Vec<u8> {
    [vec![choice as u8], Vec::from_iter(pieces.iter().map(AsRef::as_ref)).join(MARK)].concat()
}

/// The pieces that begin with a step, each with the bytes after it.
pub fn steps<T: DeserializeOwned>(pieces: Vec<&[u8]>) -> impl Iterator<Item = (T, &[u8])> {
    pieces.into_iter().filter_map(|piece| postcard::take_from_bytes(piece).ok())
}

pub fn step(step: impl Serialize, rest: impl AsRef<[u8]>) -> Vec<u8> {
    [&encode(step), rest.as_ref()].concat()
}

/// In postcard, as the protocol and the steps are.
pub fn encode(value: impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&value).unwrap()
}
