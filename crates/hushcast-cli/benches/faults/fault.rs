//! The faults, and the lines that are written through them.

use std::process::Command;

use crate::product::SERVER_PORT;

pub const FAULTS: [Fault; 4] = [Fault::ReaderRestart, Fault::ServerRestart, Fault::Partition, Fault::IdenticalPayloads];

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    ReaderRestart,
    ServerRestart,
    Partition,
    IdenticalPayloads,
}

impl Fault {
    pub fn name(self) -> &'static str {
        match self {
            Self::ReaderRestart => "Reader restart",
            Self::ServerRestart => "Server restart",
            Self::Partition => "Partition",
            Self::IdenticalPayloads => "Identical payloads",
        }
    }

    pub fn line(self, number: u32) -> String {
        match self {
            Self::IdenticalPayloads => "disk full".into(),
            _ => format!("line {number}"),
        }
    }
}

/// Drops packets on arrival, so that neither end is told.
pub fn cut_off_server() {
    nft(&format!(
        "table inet partition {{ chain input {{ type filter hook input priority 0; \
         tcp dport {SERVER_PORT} drop; tcp sport {SERVER_PORT} drop; }}; }}"
    ));
}

pub fn reconnect_server() {
    nft("delete table inet partition");
}

fn nft(rules: &str) {
    assert!(Command::new("nft").arg(rules).status().expect("nftables is installed").success());
}
