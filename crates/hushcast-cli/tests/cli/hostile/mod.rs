//! A hub under silence, garbage and floods on every port. With `--nocapture` the delays of alerts are printed,
//! `FLOOD` picks floods by a part of their names, and `OPEN_FILES` is the hub's limit.

mod floods;

use std::env;
use std::time::Instant;

use hushcast_testkit::{free_port, http, require_loopback_only};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::floods::{FLOODS, Target};
use crate::crowd::peak_mib;
use crate::node::wait_for;
use crate::support::*;

/// The floods offer gigabytes.
const MEMORY_LIMIT_MIB: u64 = 400;
/// The ids of relayed messages, which reach their limit only if a flood of gossip lasts two minutes.
const IDS_MIB: u64 = 430;
const ALERTS: usize = 2;
/// Few, so that a crowd of real nodes can outnumber them.
const PEERS: &str = "48";

type Way<'a> = (&'a str, &'a dyn Fn(&str));

#[test]
#[ignore = "needs Linux, prlimit, 4,096 open files and only loopback"]
fn alerts_get_through_every_flood() {
    require_loopback_only().unwrap();
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let open_files = env::var("OPEN_FILES").unwrap_or("1024".into());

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
    let inbox = reader.start(&["listen", "ops", "--json"]);
    let target = Target::new(&up, websocket, discv5, hub.path.join("socket"));

    let token = format!("Bearer {}", up.client().token);
    // From the flood's own address, a client that is slow to speak is taken for one of it, and tries again.
    let post = |text: &str| {
        let headers = [("Authorization", &*token), ("Idempotency-Key", text)];
        wait_for(|| http(target.http, "POST", "/ops", &headers, text).is_ok_and(|answer| answer.status == 200));
    };
    let ways: [Way; 4] = [
        ("A connected member", &|text| drop(member.ok(&["send", "ops", text]))),
        ("A one-shot `send`", &|text| drop(visitor.ok(&["send", "ops", text, "--timeout", "100s"]))),
        ("HTTP", &post),
        ("The hub's socket", &|text| drop(hub.ok(&["send", "ops", text]))),
    ];
    let headings = ways.map(|(name, _)| name).join(" | ");
    println!("\n| With {open_files} open files | {headings} | Peak memory |\n|{}", "---|".repeat(6));
    let chosen = env::var("FLOOD").unwrap_or_default();
    for (name, begin) in FLOODS.into_iter().filter(|(name, _)| name.contains(&chosen)) {
        let _flood = begin(&target);
        let delays = ways.map(|(way, send)| {
            let delays = (0..ALERTS).map(|number| {
                let (text, start) = (format!("{name}, {way}, {number}"), Instant::now());
                send(&text);
                assert_eq!(brief(&inbox.event()), text);
                start.elapsed()
            });
            format!("{} ms", delays.max().unwrap().as_millis())
        });
        println!("| {name} | {} | {} MiB |", delays.join(" | "), peak_mib(&up));
        assert!(peak_mib(&up) < MEMORY_LIMIT_MIB + if name == "Gossip" { IDS_MIB } else { 0 });
    }
    println!("{} messages were relayed", up.client().metric("waku_relay_messages_total"));
}
