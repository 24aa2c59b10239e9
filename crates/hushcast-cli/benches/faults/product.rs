//! What a trial needs of a product, and which ones are compared.

use std::any::Any;
use std::env;
use std::path::Path;

use crate::reader::{Reader, Screen};
use crate::{hushcast, js_waku, ntfy};

/// Where writer and reader reach the server. Each trial has a network to itself.
pub const SERVER_PORT: u16 = 7000;

/// A running server. Dropping it is `kill -9`.
pub type Server = Box<dyn Any>;

pub trait Product: Sync {
    /// Starts the server on the files and the address that it had before.
    fn serve(&self) -> Server;
    /// Starts the reader with whatever it kept from before.
    fn read(&self, screen: Screen) -> Reader;
    /// Whether the writer's user was told that the line is accepted.
    fn write(&self, line: &str) -> bool;
}

pub struct Contender {
    pub name: &'static str,
    /// Why it cannot run on this machine.
    pub lacks: fn() -> Option<String>,
    pub set_up: fn() -> (Box<dyn Product>, Server),
}

pub static CONTENDERS: [Contender; 5] = [
    Contender { name: "hushcast", lacks: || None, set_up: hushcast::set_up },
    Contender { name: "js-waku stock", lacks: js_waku::lacks, set_up: || js_waku::set_up(js_waku::Client::Stock) },
    Contender { name: "js-waku tuned", lacks: js_waku::lacks, set_up: || js_waku::set_up(js_waku::Client::Tuned) },
    Contender { name: "ntfy CLI", lacks: ntfy::lacks, set_up: || ntfy::set_up(ntfy::Client::Cli) },
    Contender { name: "ntfy scripted", lacks: ntfy::lacks, set_up: || ntfy::set_up(ntfy::Client::Scripted) },
];

pub fn lacks_program(variable: &str) -> Option<String> {
    let found = env::var_os(variable).is_some_and(|path| Path::new(&path).is_file());
    (!found).then(|| format!("set {variable} to the program's absolute path"))
}
