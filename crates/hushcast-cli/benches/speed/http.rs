//! Publishing over HTTP to a subscriber: on another node for hushcast, and on the same one for ntfy.

use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::support::{Client, Home, Running};
use crate::table::{Figure, Table};

const SENDING: Duration = Duration::from_secs(5);

pub fn measure(table: &mut Table) {
    for (connections, target) in [(32, 10.0), (1, 1.0)] {
        let ((home, up), reader) = (Home::serving(&["ops"]), Home::new());
        home.admit(&reader, "reader");
        let reading = reader.up(&[]);
        let ours = rate(up.client(), reading.client(), connections);
        drop((up, reading));

        // ntfy's default, and the settings that its manual gives for a busy server, short of those that can lose messages.
        let settings = ["", "pragma journal_mode = WAL; pragma synchronous = normal; pragma temp_store = memory;"];
        let theirs = settings.into_iter().filter_map(|queries| ntfy(queries, connections)).reduce(f64::max);
        let work = format!("HTTP publish to a subscriber, 200 B, connections: {connections}");
        table.contest(&work, Figure(ours, "/s"), ("ntfy", theirs), target);
    }
}

fn ntfy(queries: &str, connections: usize) -> Option<f64> {
    let (binary, folder) = (env::var_os("NTFY")?, tempfile::tempdir().unwrap());
    let address = format!("127.0.0.1:{}", hushcast_testkit::free_port().unwrap());
    let config = serde_json::json!({
        "listen-http": address, "cache-file": "cache.db", "cache-startup-queries": queries,
        "visitor-request-limit-exempt-hosts": "127.0.0.1", "log-level": "error",
    });
    fs::write(folder.path().join("server.yml"), config.to_string()).unwrap();
    let _server = Running::start(
        Command::new(binary).args(["serve", "--config", "server.yml"]).current_dir(&folder).stderr(Stdio::null()),
    );
    while TcpStream::connect(&address).is_err() {
        thread::sleep(Duration::from_millis(20));
    }
    let client = Client { url: format!("http://{address}"), token: String::new() };
    Some(rate(&client, &client, connections))
}

/// Messages a second, from the first request until the subscriber has the last.
fn rate(publisher: &Client, subscriber: &Client, connections: usize) -> f64 {
    let mut lines = subscriber.stream("/ops/json");
    lines.next().unwrap();
    let (sent, heard, started) = (AtomicUsize::new(0), std::sync::Arc::new(AtomicUsize::new(0)), Instant::now());
    let counter = heard.clone();
    thread::spawn(move || {
        lines.filter(|line| line.contains("xxx")).for_each(|_| _ = counter.fetch_add(1, Ordering::Relaxed))
    });
    let publish = || {
        let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
        while started.elapsed() < SENDING {
            let mut request = agent.post(format!("{}/ops", publisher.url));
            if !publisher.token.is_empty() {
                request = request.header("Authorization", format!("Bearer {}", publisher.token));
            }
            request.send(&[b'x'; 200]).unwrap().body_mut().read_to_vec().unwrap();
            sent.fetch_add(1, Ordering::Relaxed);
        }
    };
    thread::scope(|scope| (0..connections).for_each(|_| _ = scope.spawn(publish)));
    let sent = sent.into_inner();
    while heard.load(Ordering::Relaxed) < sent {
        assert!(started.elapsed() < 10 * SENDING, "a message was lost");
        thread::sleep(Duration::from_millis(1));
    }
    sent as f64 / started.elapsed().as_secs_f64()
}
