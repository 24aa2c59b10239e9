//! Producers of numbered messages. Each repeats a message, under one id, until it is told that it is safe.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::audit::Sent;
use crate::machine::Machine;

/// Enough that whatever is kept of each message shows on the disk.
const TEXT_BYTES: usize = 1500;
const ID_LIFETIME: &str = "5d";
const RETRY: Duration = Duration::from_millis(200);
/// The exit status for a message that is in the outbox, but not yet stored.
const QUEUED: i32 = 75;

fn write(
    machine: &Machine,
    channel: &'static str,
    pause: Duration,
    end: Instant,
    send: impl Fn(u64, &str) -> bool,
) -> Sent {
    let mut count = 0;
    while Instant::now() < end {
        count += 1;
        while !send(count, &format!("{count:<TEXT_BYTES$}")) {
            assert!(Instant::now() < end + Duration::from_secs(60), "{} takes no messages", machine.name);
            thread::sleep(RETRY);
        }
        thread::sleep(pause.mul_f64(rand::random_range(0.0..2.0)));
    }
    Sent { from: machine.name, channel, count }
}

pub fn by_http(machine: &Machine, channel: &'static str, pause: Duration, end: Instant) -> Sent {
    let token = format!("Bearer {}", machine.run(&["token", "new", "--channel", channel]).trim());
    let path = format!("/v1/channels/{channel}/messages");
    write(machine, channel, pause, end, |number, text| {
        let body = json!({ "text": text, "id": number.to_string(), "id_ttl": ID_LIFETIME }).to_string();
        let answer = hushcast_testkit::http(machine.http_port, "POST", &path, &[("Authorization", &token)], &body);
        answer.is_ok_and(|answer| answer.status == 200)
    })
}

/// One `send` for each message, of which a third are killed on the way. Now and then it reads as well.
pub fn by_command(machine: &Machine, channel: &'static str, pause: Duration, end: Instant) -> Sent {
    write(machine, channel, pause, end, |number, text| {
        if number.is_multiple_of(5) {
            machine.listen_once(channel);
        }
        let args = ["send", channel, text, "--id", &number.to_string(), "--id-ttl", ID_LIFETIME];
        let mut send = machine.command(&args).stdout(Stdio::null()).spawn().unwrap();
        if rand::random_ratio(1, 3) {
            thread::sleep(Duration::from_millis(rand::random_range(0..100)));
            send.kill().unwrap();
        }
        matches!(send.wait().unwrap().code(), Some(0 | QUEUED))
    })
}
