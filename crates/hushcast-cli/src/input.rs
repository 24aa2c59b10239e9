//! The messages on a command's standard input: all of it as one, or one a line.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use hushcast::{ErrorKind, limits};
use tokio::sync::mpsc;

use crate::failure::{Failure, Outcome};
use crate::output::note;

/// Lines that have come together are committed together, up to about this many bytes.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_LINES: usize = 8192;

/// The payloads to send, in batches, read on a thread of their own.
pub fn read_input(text: Option<OsString>, lines: bool) -> mpsc::Receiver<Outcome<Vec<Vec<u8>>>> {
    if text.is_none() && io::stdin().is_terminal() {
        note("reading the message from standard input; end it with Ctrl-D");
    }
    let (batches, receiver) = mpsc::channel(2);
    std::thread::spawn(move || {
        let input: Box<dyn Read> = match text {
            Some(text) => Box::new(io::Cursor::new(text.into_vec())),
            None => Box::new(io::stdin()),
        };
        let emit = |batch| _ = batches.blocking_send(Ok(batch));
        let read = if lines { read_lines(input, emit) } else { read_whole(input).map(|payload| emit(vec![payload])) };
        if let Err(failure) = read {
            let _ = batches.blocking_send(Err(failure));
        }
    });
    receiver
}

fn too_large(what: &str) -> Failure {
    Failure::new(
        ErrorKind::Refused,
        format!("{what} is too large: the limit is 1 MiB ({} bytes); make it smaller", limits::PAYLOAD),
    )
}

fn unreadable(error: io::Error) -> Failure {
    Failure::other(format!("cannot read standard input: {error}"))
}

fn read_whole(input: impl Read) -> Outcome<Vec<u8>> {
    let mut payload = Vec::new();
    input.take(limits::PAYLOAD as u64 + 1).read_to_end(&mut payload).map_err(unreadable)?;
    if payload.len() > limits::PAYLOAD { Err(too_large("the message")) } else { Ok(payload) }
}

/// A file's byte order mark and, if its first line ends in CR LF, its carriage returns belong to no message.
/// Any other byte does, so that a log is listened to as it was sent. With no line feed, lines end in CR.
pub fn read_lines(input: impl Read, mut emit: impl FnMut(Vec<Vec<u8>>)) -> Outcome {
    let mut input = BufReader::new(input);
    let encoding = Encoding::for_bom(input.fill_buf().map_err(unreadable)?);
    let input: Box<dyn Read> = match encoding {
        Some(_) => Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)),
        None => Box::new(input),
    };
    let (end, input) = line_ending(input).map_err(unreadable)?;
    let mut input = BufReader::with_capacity(BATCH_BYTES, input);
    let (mut batch, mut has_crlf) = (Vec::new(), None);
    for number in 1_u64.. {
        let mut line = Vec::new();
        if input.by_ref().take(limits::PAYLOAD as u64 + 1).read_until(end, &mut line).map_err(unreadable)? == 0 {
            break;
        }
        line.pop_if(|last| *last == end);
        if *has_crlf.get_or_insert(line.ends_with(b"\r")) {
            line.pop_if(|last| *last == b'\r');
        }
        if line.len() > limits::PAYLOAD {
            emit(batch);
            return Err(too_large(&format!("line {number}")));
        }
        batch.push(line);
        // The next read may block, so what has come goes first.
        if batch.len() == BATCH_LINES || !input.buffer().contains(&end) {
            emit(std::mem::take(&mut batch));
        }
    }
    Ok(())
}

/// The byte that ends lines, judged by the first one; and all of the input again.
fn line_ending(input: impl Read) -> io::Result<(u8, impl Read)> {
    let (mut input, mut start) = (BufReader::with_capacity(BATCH_BYTES, input), Vec::new());
    input.by_ref().take(limits::PAYLOAD as u64 + 2).read_until(b'\n', &mut start)?;
    let end = if start.contains(&b'\r') && !start.ends_with(b"\n") { b'\r' } else { b'\n' };
    start.extend(input.buffer());
    Ok((end, io::Cursor::new(start).chain(input.into_inner())))
}
