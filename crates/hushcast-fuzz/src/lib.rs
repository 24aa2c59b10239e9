//! Fuzz targets. Each takes any bytes, and panics if they break the code or one of its promises.
#![allow(clippy::unwrap_used, reason = "a panic is how a target reports")]

mod envelope;
mod invite;
mod member;
mod script;
mod tree;
mod waku;
mod world;

// The command has no library, so its handlers are compiled here too, around a home that only checks messages.
#[allow(dead_code)]
#[path = "../../hushcast-cli/src/event.rs"]
mod event;
#[allow(dead_code)]
#[path = "../../hushcast-cli/src/failure.rs"]
mod failure;
#[allow(dead_code)]
mod http;
#[allow(dead_code)]
#[path = "../../hushcast-cli/src/output.rs"]
mod output;
#[allow(dead_code)]
#[path = "../../hushcast-cli/src/text.rs"]
mod text;
mod commands {
    pub mod send {
        pub const DEFAULT_ID_TTL: std::time::Duration = std::time::Duration::MAX;
    }
}

use std::collections::BTreeSet;

pub use self::script::encode;

/// Names for the things that inputs have brought about.
pub type Reached = BTreeSet<String>;

/// One thing to fuzz.
pub struct Target {
    /// Tries an input.
    pub run: fn(&[u8], &mut Reached),
    /// Makes inputs to start from: valid ones, and attacks that once worked.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// What the seeds must reach. Otherwise a change of format would leave the fuzzer at the door, unnoticed.
    pub goals: &'static [&'static str],
}

impl Target {
    /// The target of this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        Some(match name {
            "envelope" => &envelope::TARGET,
            "invite" => &invite::TARGET,
            "member" => &member::TARGET,
            "tree" => &tree::TARGET,
            "waku" => &waku::TARGET,
            "webhook" => &http::TARGET,
            _ => return None,
        })
    }
}

/// The name of an enum's variant.
fn variant(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphanumeric).collect()
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
