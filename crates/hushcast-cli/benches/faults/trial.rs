//! One product under one fault, on a schedule that is the same for all.

use std::thread;
use std::time::{Duration, Instant};

use crate::fault::{Fault, cut_off_server, reconnect_server};
use crate::product::{Contender, Product};
use crate::reader::Screen;
use crate::score::{Score, Written};

const LINES: u32 = 60;
const PACE: Duration = Duration::from_secs(1);
const FAULT_STARTS: Duration = Duration::from_millis(14_500);
const FAULT_ENDS: Duration = Duration::from_millis(44_500);
/// Long enough for js-waku's slowest timers in a row: 60 s before it dials again, then 30 s before it resends.
const TIME_TO_RECOVER: Duration = Duration::from_secs(120);
const WARM_UP_LINES: u32 = 60;

pub fn run(contender: &Contender, fault: Fault) -> Score {
    let (product, mut server) = (contender.set_up)();
    let (product, screen) = (&*product, Screen::default());
    let mut reader = product.read(screen.clone());
    warm_up(product, &screen);

    let start = Instant::now();
    let (fault_ends, deadline) = (start + FAULT_ENDS, start + FAULT_ENDS + TIME_TO_RECOVER);
    let (written, _server, _reader) = thread::scope(|scope| {
        let writing = scope.spawn(|| write_lines(product, fault, start));
        sleep_until(start + FAULT_STARTS);
        match fault {
            Fault::ReaderRestart => {
                drop(reader);
                sleep_until(fault_ends);
                reader = product.read(screen.clone());
            }
            Fault::ServerRestart => {
                drop(server);
                sleep_until(fault_ends);
                server = product.serve();
            }
            Fault::Partition => {
                cut_off_server();
                sleep_until(fault_ends);
                reconnect_server();
            }
            Fault::IdenticalPayloads => {}
        }
        // Also when everything has arrived: a duplicate may still be on its way.
        sleep_until(deadline);
        (writing.join().unwrap(), server, reader)
    });

    let mut seen = screen.sightings();
    seen.retain(|sighting| sighting.at <= deadline && !sighting.text.starts_with("warm-up"));
    for sighting in &seen {
        eprintln!("seen at {:.2} s: {}", (sighting.at - start).as_secs_f64(), sighting.text);
    }
    Score::of(&written, &seen, (fault != Fault::IdenticalPayloads).then_some(fault_ends))
}

/// Nobody is measured while still connecting.
fn warm_up(product: &dyn Product, screen: &Screen) {
    let connected = (0..WARM_UP_LINES).any(|number| {
        let line = format!("warm-up {number}");
        product.write(&line);
        thread::sleep(PACE);
        screen.sightings().iter().any(|sighting| sighting.text == line)
    });
    assert!(connected, "no line arrived in time even without a fault");
}

/// Like a script that reads a pipe: while one send blocks, later lines wait.
fn write_lines(product: &dyn Product, fault: Fault, start: Instant) -> Vec<Written> {
    let write = |number| {
        let (text, due) = (fault.line(number), start + PACE * number);
        sleep_until(due);
        Written { accepted: product.write(&text), text, due }
    };
    (0..LINES).map(write).collect()
}

fn sleep_until(moment: Instant) {
    thread::sleep(moment.saturating_duration_since(Instant::now()));
}
