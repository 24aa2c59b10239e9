//! Stores that are slow or lie, and what an honest one can tell from a reader's requests.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use crate::node::wait_for;
use crate::support::*;

/// A line to a node that delays what the node sends, and counts it. Returns the node's address through it.
fn line_to(up: &Up, delay: Duration) -> (String, Arc<AtomicUsize>) {
    let port = up.bind().rsplit('/').next().unwrap().to_owned();
    let (listener, downloaded) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let address =
        up.address.replace(&format!("/tcp/{port}/"), &format!("/tcp/{}/", listener.local_addr().unwrap().port()));
    let counter = downloaded.clone();
    let pump = |mut from: TcpStream, mut to: TcpStream, delay, counter: Arc<AtomicUsize>| {
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(size @ 1..) = from.read(&mut buffer) {
                counter.fetch_add(size, Ordering::Relaxed);
                thread::sleep(delay);
                if to.write_all(&buffer[..size]).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(std::net::Shutdown::Both);
        })
    };
    thread::spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            let Ok(node) = TcpStream::connect(format!("127.0.0.1:{port}")) else { return };
            pump(client.try_clone().unwrap(), node.try_clone().unwrap(), Duration::ZERO, Arc::default());
            pump(node, client, delay, counter.clone());
        }
    });
    (address, downloaded)
}

fn reroute(home: &Home, from: &Up, to: &str) {
    home.ok(&["peers", "remove", &from.address]);
    home.ok(&["peers", "add", to]);
}

#[test]
fn a_fast_empty_store_does_not_hide_a_slow_full_one() {
    let hubs = [Home::new(), Home::new()];
    let (full, empty) = (hubs[0].up(&[]), hubs[1].up(&[]));
    let (writer, reader) = writer_and_reader(&[&full.address], &[], "group");
    writer.ok(&["send", "ops", "only in the slow one"]);
    reroute(&reader, &full, &line_to(&full, Duration::from_millis(100)).0);
    reader.ok(&["peers", "add", &empty.address]);
    assert_eq!(reader.news(), ["only in the slow one"]);
}

#[test]
fn ours_and_strangers_envelopes_are_each_downloaded_once() {
    let hub = Home::new();
    let middle = hub.up(&[]);
    let (writer, reader) = writer_and_reader(&[&middle.address], &[], "group");
    let (stranger, _) = writer_and_reader(&[&middle.address], &[], "group");
    for home in [&writer, &stranger] {
        home.feed(&["send", "ops"], &vec![b'x'; 500_000]).ok();
    }
    let (address, downloaded) = line_to(&middle, Duration::ZERO);
    reroute(&reader, &middle, &address);
    assert_eq!(reader.news().len(), 1);
    assert!((1_000_000..1_400_000).contains(&downloaded.swap(0, Ordering::Relaxed)));
    assert_eq!(reader.news().len(), 0);
    assert!(downloaded.load(Ordering::Relaxed) < 100_000);
}

#[test]
fn a_store_that_garbles_what_it_holds_hides_nothing_that_another_has() {
    let hubs = [Home::new(), Home::new()];
    let (honest, lying) = (hubs[0].up(&[]), hubs[1].up(&[]));
    let (writer, reader) = writer_and_reader(&[&honest.address, &lying.address], &[], "group");
    let both_connected = writer.up(&["--no-store"]);
    wait_for(|| writer.run(&["doctor"]).status == 0);
    writer.ok(&["send", "ops", "text", "--wait", "stored"]);
    drop(both_connected);

    // Every envelope keeps its hash and its nametag, and loses a bit of its ciphertext.
    let (bind, archive) = (lying.bind(), hubs[1].path.join("archive.db"));
    assert_eq!(lying.process.stop(), Some(0));
    let mut bytes = fs::read(&archive).unwrap();
    let framing = [&[0, 0][..], &998_u64.to_le_bytes(), &[1]].concat();
    let envelopes: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(&framing)).collect();
    envelopes.iter().for_each(|at| bytes[at + 40] ^= 1);
    assert!(!envelopes.is_empty());
    fs::write(archive, bytes).unwrap();
    let _lying = hubs[1].up_on(&bind, &[]);

    reroute(&reader, &honest, &line_to(&honest, Duration::from_millis(50)).0);
    assert_eq!(reader.news(), ["text"]);
}
