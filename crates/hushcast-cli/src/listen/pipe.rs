//! Standard output, with an honest answer to "has this line been taken?".
//!
//! A write to a pipe succeeds whether or not anyone will read it, and a reader like `head` throws away
//! what it has read ahead. So the first lines go one at a time, each when the one before has left the
//! pipe; and a larger write counts only once the reader has drained it and stayed.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};

const CAREFUL_LINES: u32 = 1000;
/// A reader that is slower than this is no longer waited for line by line.
const PATIENCE: Duration = Duration::from_secs(1);
/// At the end, a reader is waited for as long as it takes something this often.
const LAST_PATIENCE: Duration = Duration::from_secs(10);
/// How long a reader has to stay after draining several lines at once.
const STAYING: Duration = Duration::from_millis(100);

struct Written<T> {
    /// Where it ends in the stream.
    end: u64,
    several: bool,
    drained_at: Option<Instant>,
    receipt: T,
}

pub struct Sink<T> {
    is_pipe: bool,
    careful: u32,
    length: u64,
    drained: u64,
    held: VecDeque<Written<T>>,
    taken: Option<T>,
}

impl<T> Sink<T> {
    pub fn new() -> io::Result<Self> {
        let is_pipe = FileType::from_raw_mode(fstat(io::stdout())?.st_mode) == FileType::Fifo;
        Ok(Self {
            is_pipe,
            careful: if is_pipe { CAREFUL_LINES } else { 0 },
            length: 0,
            drained: 0,
            held: VecDeque::new(),
            taken: None,
        })
    }

    /// Whether to write one event at a time.
    pub fn is_careful(&self) -> bool {
        self.careful > 0
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// The receipt of the last write that is known to have been taken, if it is new.
    pub fn taken(&mut self) -> Option<T> {
        self.taken.take()
    }

    pub fn write(&mut self, bytes: &[u8], events: usize, receipt: T) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        let written = stdout.write_all(bytes).and_then(|()| stdout.flush());
        written.map_err(|error| io::Error::new(error.kind(), format!("cannot write to standard output: {error}")))?;
        if !self.is_pipe {
            self.taken = Some(receipt);
            return Ok(());
        }
        self.length += bytes.len() as u64;
        self.held.push_back(Written {
            end: self.length,
            several: events > 1 || self.is_holding(),
            drained_at: None,
            receipt,
        });
        if self.is_careful() {
            self.careful = if self.drain(PATIENCE)? { self.careful - 1 } else { 0 };
        }
        Ok(())
    }

    /// Notes what the reader has taken. Fails if it has gone and left something.
    pub fn look(&mut self) -> io::Result<()> {
        if !self.is_holding() {
            return Ok(());
        }
        let (closed, unread) = inspect()?;
        let drained = unread.map_or(self.drained, |unread| self.length.saturating_sub(unread));

        self.drained = drained;
        let now = Instant::now();
        self.held
            .iter_mut()
            .take_while(|written| written.end <= drained)
            .for_each(|written| _ = written.drained_at.get_or_insert(now));
        let is_taken = |written: &mut Written<T>| {
            written.drained_at.is_some_and(|at| !written.several || !closed && at + STAYING <= now)
        };
        while let Some(written) = self.held.pop_front_if(is_taken) {
            self.taken = Some(written.receipt);
        }
        if closed && self.is_holding() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }

    /// Returns whether the reader took everything in time. No event tells of a drained pipe.
    fn drain(&mut self, patience: Duration) -> io::Result<bool> {
        let started = Instant::now();
        loop {
            self.look()?;
            if !self.is_holding() || started.elapsed() > patience {
                return Ok(!self.is_holding());
            }
            thread::sleep((started.elapsed() / 4).min(STAYING / 10));
        }
    }

    /// Returns whether the reader took everything. What it did not may yet be thrown away, so is not taken.
    pub fn finish(&mut self) -> io::Result<bool> {
        loop {
            let before = self.drained;
            if self.drain(LAST_PATIENCE)? || self.drained == before {
                return Ok(!self.is_holding());
            }
        }
    }
}

/// Whether the pipe's reader has gone, and how many bytes it has not read, where that can be known.
fn inspect() -> io::Result<(bool, Option<u64>)> {
    let stdout = io::stdout();
    let is_closed = || {
        // macOS reports a hang-up only along with some event that was asked for.
        let mut state = [PollFd::new(&stdout, PollFlags::OUT)];
        rustix::io::retry_on_intr(|| poll(&mut state, Some(&Timespec::default())))?;
        io::Result::Ok(state[0].revents().intersects(PollFlags::ERR | PollFlags::HUP))
    };
    if cfg!(target_os = "linux") {
        return Ok((is_closed()?, Some(rustix::io::ioctl_fionread(&stdout)?)));
    }
    // On macOS the writing end's FIONREAD is always zero. Its size is right, but only while the reader is there.
    let size = fstat(&stdout)?.st_size;
    let closed = is_closed()?;
    Ok((closed, u64::try_from(size).ok().filter(|_| !closed)))
}
