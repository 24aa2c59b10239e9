//! Frames on a stream: an unsigned varint length, then that many bytes.

use std::io;

use bytes::Bytes;
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MORE: u8 = 0x80;
/// Five groups of seven bits describe any frame worth accepting.
const MAX_PREFIX_BITS: u32 = 35;
/// A length is only a claim, so memory beyond this is taken as the bytes arrive.
const MAX_PREALLOCATION: u64 = 64 * 1024;

/// Reads one frame of at most `limit` bytes, and nothing beyond it.
pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Bytes> {
    let length = read_length(stream).await?;
    read_body(stream, length, limit).await
}

pub(crate) async fn read_body(stream: &mut (impl AsyncRead + Unpin), length: u64, limit: usize) -> io::Result<Bytes> {
    if length > limit as u64 {
        let text = format!("a frame of {length} bytes is over the limit of {limit}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, text));
    }
    let mut frame = Vec::with_capacity(length.min(MAX_PREALLOCATION) as usize);
    if stream.take(length).read_to_end(&mut frame).await? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(frame.into())
}

pub(crate) async fn read_length(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<u64> {
    let mut length = 0;
    for shift in (0..MAX_PREFIX_BITS).step_by(7) {
        let mut byte = [0];
        stream.read_exact(&mut byte).await?;
        length |= u64::from(byte[0] & !MORE) << shift;
        if byte[0] & MORE == 0 {
            return Ok(length);
        }
    }
    Err(io::Error::new(io::ErrorKind::InvalidData, "the length of a frame does not end"))
}

/// Writes and flushes one frame.
pub async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), body: &[u8]) -> io::Result<()> {
    // One buffer, so that a small frame is one packet.
    let mut frame = Vec::with_capacity(body.len() + 5);
    let mut length = body.len();
    while length >= usize::from(MORE) {
        frame.push(length as u8 | MORE);
        length >>= 7;
    }
    frame.push(length as u8);
    frame.extend_from_slice(body);
    stream.write_all(&frame).await?;
    stream.flush().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn frames_round_trip_back_to_back() {
        let sizes = [0, 1, 127, 128, 16_384, 200_000];
        let mut wire = Vec::new();
        for size in sizes {
            write_frame(&mut wire, &vec![7; size]).await.unwrap();
        }
        let mut wire = wire.as_slice();
        for size in sizes {
            assert_eq!(read_frame(&mut wire, size).await.unwrap(), vec![7; size]);
        }
    }

    #[tokio::test]
    async fn long_short_and_endless_frames_are_errors() {
        for (mut wire, kind) in [
            (&[11_u8][..], io::ErrorKind::InvalidData),
            (&[3, 1, 2], io::ErrorKind::UnexpectedEof),
            (&[0x80; 12], io::ErrorKind::InvalidData),
        ] {
            assert_eq!(read_frame(&mut wire, 10).await.unwrap_err().kind(), kind);
        }
    }
}
