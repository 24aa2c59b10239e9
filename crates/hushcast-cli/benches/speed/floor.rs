//! What a message has to cost on this machine: the bare ciphers, hashes, sockets and disk syncs that its path needs.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use ed25519_dalek::{Signer, SigningKey, Verifier};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use sha2::{Digest, Sha256};

use crate::{median_of, middle};

const SMALLEST_ENVELOPE: usize = 1 << 10;
const LARGEST_ENVELOPE: usize = 128 << 10;
const SYNCS: u32 = 200;

/// Microseconds a message.
pub struct Floor {
    pub ciphers: f64,
    pub hashes: f64,
    pub sockets: f64,
    pub disk: f64,
}

/// Noise in and out, and the message's id.
pub fn relay(size: usize, per_second: f64) -> Floor {
    Floor { ciphers: 2.0 * cipher(size), hashes: hash(size), sockets: forwarding(size, per_second), disk: 0.0 }
}

/// The CPU of three nodes: a message's share of a full envelope, and its id at both ends.
pub fn private_flow(size: usize) -> Floor {
    let (Floor { ciphers, hashes, sockets, disk }, share) =
        (envelope(LARGEST_ENVELOPE, &|| middle::cpu("/proc/self".as_ref(), "")), size as f64 / LARGEST_ENVELOPE as f64);
    Floor {
        ciphers: ciphers * share,
        hashes: hashes * share + 2.0 * hash(size),
        sockets: sockets * share,
        disk: disk * share,
    }
}

pub fn private_delay() -> Floor {
    let started = Instant::now();
    envelope(SMALLEST_ENVELOPE, &|| started.elapsed())
}

/// Each end has two seals, a signature, the digest under it and a sync; each of two hops, Noise at both ends and a
/// socket; each of three nodes, a message's id and its hash. A sync is measured by `clock`.
fn envelope(size: usize, clock: &dyn Fn() -> Duration) -> Floor {
    let (key, mut file) = (SigningKey::from_bytes(&rand::random()), tempfile::tempfile().unwrap());
    let signature = micros(|| key.verifying_key().verify(&[0; 32], &key.sign(&[0; 32])).unwrap());
    let (bytes, before) = (vec![1; size], clock());
    (0..SYNCS).for_each(|_| file.write_all(&bytes).and_then(|()| file.sync_data()).unwrap());
    let sync = ((clock() - before) / SYNCS).as_secs_f64() * 1e6;
    let sockets = 2.0 * forwarding(size, 100.0);
    Floor { ciphers: 8.0 * cipher(size) + signature, hashes: 8.0 * hash(size), sockets, disk: 2.0 * sync }
}

fn micros(work: impl FnMut()) -> f64 {
    median_of(1001, work) * 1000.0
}

fn cipher(size: usize) -> f64 {
    let key = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &[1; 32]).unwrap());
    let (mut bytes, nonce) = (vec![1; size], || Nonce::assume_unique_for_key([0; 12]));
    micros(|| _ = black_box(key.seal_in_place_separate_tag(nonce(), Aad::empty(), &mut bytes)))
}

fn hash(size: usize) -> f64 {
    let bytes = vec![1; size];
    micros(|| _ = black_box(Sha256::digest(black_box(&bytes))))
}

/// The CPU of a thread that wakes for each message, reads it from one socket and writes it to another.
fn forwarding(size: usize, per_second: f64) -> f64 {
    let connect = || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let writer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        writer.set_nodelay(true).unwrap();
        (writer, listener.accept().unwrap().0)
    };
    let ((mut source, mut inbound), (mut outbound, mut sink), count) = (connect(), connect(), 2 * per_second as usize);
    let forward = move || {
        let mut message = vec![0; size];
        (0..count).for_each(|_| inbound.read_exact(&mut message).and_then(|()| outbound.write_all(&message)).unwrap());
        middle::cpu("/proc/self".as_ref(), "forwarder")
    };
    let (forwarder, mut message) = (thread::Builder::new().name("forwarder".into()).spawn(forward), vec![1; size]);
    for _ in 0..count {
        thread::sleep(Duration::from_secs_f64(1.0 / per_second));
        source.write_all(&message).and_then(|()| sink.read_exact(&mut message)).unwrap();
    }
    forwarder.unwrap().join().unwrap().as_secs_f64() * 1e6 / count as f64
}
