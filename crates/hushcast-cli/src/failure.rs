//! How a command fails: a sentence, and an exit status from `sysexits.h`.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use hushcast::ErrorKind;

use crate::output::note;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn other(message: impl Display) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn unfinished(message: impl Display) -> Self {
        Self::new(ErrorKind::Unfinished, message)
    }

    pub fn report(self) -> ExitCode {
        if !self.message.is_empty() {
            note(self.message);
        }
        ExitCode::from(match self.kind {
            ErrorKind::Other => 1,
            ErrorKind::Usage => 2,
            ErrorKind::Refused => 65,
            ErrorKind::Unfinished => 75,
        })
    }
}

impl From<hushcast::Error> for Failure {
    fn from(error: hushcast::Error) -> Self {
        Self::new(error.kind(), error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        // Whoever closed the pipe needs no telling.
        Self::other(if error.kind() == io::ErrorKind::BrokenPipe { String::new() } else { error.to_string() })
    }
}
