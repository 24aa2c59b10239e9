//! A hub under silence, garbage and floods on every port. With `--nocapture` the delays of alerts are printed.

mod floods;

use std::sync::Mutex;
use std::time::Instant;

use hushcast_testkit::{free_port, require_loopback_only};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::floods::{FLOODS, Target};
use crate::crowd::peak_mib;
use crate::support::*;

/// The floods offer gigabytes.
const MEMORY_LIMIT_MIB: u64 = 400;
const ALERTS: usize = 3;
/// Few, so that a crowd of real nodes can outnumber them.
const PEERS: &str = "24";

type Way<'a> = (&'a str, &'a dyn Fn(&str));

#[test]
#[ignore = "needs Linux, prlimit, 4,096 open files and only loopback"]
fn alerts_get_through_every_flood() {
    withstand(16_384);
}

#[test]
#[ignore = "needs Linux, prlimit, 4,096 open files and only loopback"]
fn alerts_get_through_every_flood_with_few_open_files() {
    withstand(1024);
}

fn withstand(open_files: u64) {
    require_loopback_only().unwrap();
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let open_files = open_files.min(most.unwrap_or(u64::MAX));

    let [mut hub, reader, member, visitor] = [(); 4].map(|()| Home::new());
    let [websocket, discv5] = [(); 2].map(|()| free_port().unwrap());
    hub.wrapper = vec!["prlimit".into(), format!("--nofile={open_files}")];
    let ports = ["--bind", &format!("/ip4/127.0.0.1/tcp/{websocket}/ws"), "--discv5-port", &discv5.to_string()];
    let up = hub.up(&[&ports[..], &["--waku-rest", "127.0.0.1:0", "--max-connections", PEERS]].concat());
    hub.ok(&["new", "ops"]);
    for joiner in [&reader, &member, &visitor] {
        joiner.ok(&["join", &hub.invite(&[])]);
    }
    let _connected = member.up(&["--no-store"]);
    let inbox = Mutex::new(reader.start(&["listen", "ops", "--json"]));
    let target = Target::new(&up, websocket, discv5, hub.path.join("socket"));

    let ways: [Way; 4] = [
        ("A connected member", &|text| drop(member.ok(&["send", "ops", text]))),
        ("A one-shot `send`", &|text| drop(visitor.ok(&["send", "ops", text, "--timeout", "100s"]))),
        ("HTTP", &|text| drop(up.client().post("/ops", text).json())),
        ("The hub's socket", &|text| drop(hub.ok(&["send", "ops", text]))),
    ];
    let headings = ways.map(|(name, _)| name).join(" | ");
    let mut table = format!("| With {open_files} open files | {headings} | Peak memory |\n|{}", "---|".repeat(6));
    // The token is made before any flood.
    up.client();
    for (name, begin) in FLOODS {
        let flood = begin(&target);
        let delays = ways.map(|(way, send)| {
            let delays = (0..ALERTS).map(|number| {
                let (text, start) = (format!("{name}, {way}, {number}"), Instant::now());
                std::thread::scope(|scope| {
                    let heard = scope.spawn(|| (brief(&inbox.lock().unwrap().event()), start.elapsed()));
                    send(&text);
                    let (heard, delay) = heard.join().unwrap();
                    assert_eq!(heard, text);
                    delay
                })
            });
            format!("{} ms", delays.max().unwrap().as_millis())
        });
        let (row, peak) = (format!("| {name} | {} |", delays.join(" | ")), peak_mib(&up));
        assert!(peak < MEMORY_LIMIT_MIB, "{table}\n{row} {peak} MiB");
        table += &format!("\n{row} {peak} MiB |");
        drop(flood);
    }
    println!("{table}");
}
