//! hushcast with its defaults: `up` as the server, `up` and `send` as the writer, `listen` as the reader.

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use crate::product::{Product, SERVER_PORT, Server};
use crate::reader::{Reader, Screen};
use crate::support::{Home, Up, writer_and_reader};

struct Hushcast {
    _writer_node: Mutex<Up>,
    server: Home,
    writer: Home,
    reader: Arc<Home>,
}

pub fn set_up() -> (Box<dyn Product>, Server) {
    let server = Home::new();
    let serving = serve(&server);
    // The reader joins before the writer has an address, so it has no way round the server.
    let (writer, reader) = writer_and_reader(&[&serving.address], &[], "group");
    let hushcast = Hushcast { _writer_node: Mutex::new(writer.up(&[])), server, writer, reader: Arc::new(reader) };
    (Box::new(hushcast), Box::new(serving))
}

fn serve(home: &Home) -> Up {
    home.up_on(&format!("/ip4/127.0.0.1/tcp/{SERVER_PORT}"), &[])
}

impl Product for Hushcast {
    fn serve(&self) -> Server {
        Box::new(serve(&self.server))
    }

    fn read(&self, screen: Screen) -> Reader {
        let home = self.reader.clone();
        Reader::start(
            move || home.command(&["listen", "ops", "--json"]),
            move |line| match serde_json::from_str::<serde_json::Value>(line).unwrap()["text"].as_str() {
                Some(text) => screen.show(text),
                None => eprintln!("{line}"),
            },
        )
    }

    fn write(&self, line: &str) -> bool {
        self.writer.command(&["send", "ops", line]).stdout(Stdio::null()).status().unwrap().success()
    }
}
