//! The threads that a command runs on.
//!
//! A small message costs less to relay than a thread costs to wake. So one thread does all that waits for the network,
//! and while many messages come it wakes for several at a time. Disks and proofs have threads of their own.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use hushcast_waku::Node;
use tokio::runtime::{Builder, Runtime};

/// A relay is busy from 500 messages a second.
const WINDOW: Duration = Duration::from_millis(40);
const BUSY: u64 = 20;
/// The longest that a busy relay lets anything wait.
const REST: Duration = Duration::from_millis(4);

static RELAY: Mutex<Option<Gauge>> = Mutex::new(None);

struct Gauge {
    node: Node,
    /// When the window began, and how many messages had come by then.
    since: (Instant, u64),
    busy: bool,
    woke: Instant,
}

impl Gauge {
    /// Under a load that fills its time, the thread has batches already, and a rest would only slow it.
    fn should_rest(&mut self) -> bool {
        let (now, received) = (Instant::now(), self.node.received());
        if now - self.since.0 >= WINDOW {
            self.busy = received.saturating_sub(self.since.1) >= BUSY && now - self.since.0 < 2 * WINDOW;
            self.since = (now, received);
        }
        self.busy && now - self.woke < REST / 4
    }
}

fn gauge<T>(read: impl FnOnce(&mut Gauge) -> T) -> Option<T> {
    RELAY.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(read)
}

pub fn build() -> io::Result<Runtime> {
    // glibc keeps twice the largest block that was freed, and gives the rest back. Without this one, each large message
    // or page of a store has the kernel map its buffers anew.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(1 << 20)));
    let rest = || {
        if gauge(Gauge::should_rest) == Some(true) {
            std::thread::sleep(REST);
        }
    };
    let wake = || _ = gauge(|gauge| gauge.woke = Instant::now());
    Builder::new_multi_thread().worker_threads(1).on_thread_park(rest).on_thread_unpark(wake).enable_all().build()
}

/// Has the network's thread rest between batches whenever this node is busy.
pub fn follow(node: Node) {
    let gauge = Gauge { since: (Instant::now(), node.received()), node, busy: false, woke: Instant::now() };
    *RELAY.lock().unwrap_or_else(PoisonError::into_inner) = Some(gauge);
}
