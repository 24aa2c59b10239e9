//! `kill -9` at random moments, of the writer, the reader and the store, while numbered lines flow.

use std::process::Child;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::support::*;

#[test]
fn every_line_that_was_accepted_survives_kills() {
    survive(30);
}

#[test]
#[ignore = "takes a minute"]
fn every_line_that_was_accepted_survives_200_kills() {
    survive(200);
}

fn survive(kills: usize) {
    let hub = Home::new();
    let middle = hub.up(&[]);
    let bind = middle.bind();
    let (writer, reader) = writer_and_reader(&[&middle.address], &[], "group");
    let start = |which: usize| match which {
        0 => hub.start(&["up", "--bind", &bind, "--http", "127.0.0.1:0"]),
        _ => [&writer, &reader][which - 1].start(&[
            "up",
            "--bind",
            "/ip4/127.0.0.1/tcp/0",
            "--http",
            "127.0.0.1:0",
            "--no-store",
        ]),
    };
    let mut nodes = [Some(middle.process), Some(start(1)), Some(start(2))];
    let (done, sending) = (AtomicBool::new(false), Mutex::new(None::<Child>));

    let (accepted, attempted) = thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let (mut accepted, mut number) = (Vec::new(), 0_u32);
            // On a slow machine, few sends succeed while the kills last.
            while !done.load(Ordering::Relaxed) || accepted.len() <= kills {
                number += 1;
                *sending.lock().unwrap() =
                    Some(writer.command(&["send", "ops", &number.to_string(), "--wait", "queued"]).spawn().unwrap());
                let status = loop {
                    if let Some(status) = sending.lock().unwrap().as_mut().unwrap().try_wait().unwrap() {
                        break status;
                    }
                    thread::sleep(Duration::from_millis(1));
                };
                assert!(status.code().is_none_or(|code| code == 0), "only a kill may make a send fail");
                accepted.extend(status.success().then_some(number));
            }
            (accepted, number)
        });
        for _ in 0..kills {
            // These pauses are the random moments, not waits for anything.
            thread::sleep(Duration::from_millis(rand::random_range(0..300)));
            let which = rand::random_range(0..3);
            if which == 1 && rand::random() {
                sending.lock().unwrap().as_mut().map(Child::kill);
            }
            nodes[which] = None;
            thread::sleep(Duration::from_millis(rand::random_range(0..100)));
            nodes[which] = Some(start(which));
        }
        done.store(true, Ordering::Relaxed);
        sender.join().unwrap()
    });

    writer.ok(&["send", "ops", "0", "--wait", "delivered", "--timeout", "100s"]);
    let mut inbox: Vec<u32> =
        reader.news().iter().map(|line| line.parse().expect("no gap, and nothing late")).collect();
    assert_eq!(inbox.pop(), Some(0));
    assert!(inbox.is_sorted_by(|earlier, later| earlier < later), "once each, and in order");
    assert!(accepted.iter().all(|number| inbox.binary_search(number).is_ok()));
    println!("{kills} kills: {attempted} sends, {} succeeded, {} in the inbox", accepted.len(), inbox.len());
}
