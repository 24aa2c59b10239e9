//! A group of real homes, all in memory and in this process, around one that serves.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use hushcast::{Home, InviteOptions, JoinOptions, Options, Stage};

use crate::private::serving;
use crate::table::{Figure, Table};
use crate::{block_on, middle};

/// As a tool that sets up a fleet would. The members share two cores here, which 200 at once would overload.
const AT_ONCE: usize = 10;

pub fn measure(table: &mut Table) {
    table.growth(20, with_owner);
}

/// The owner has a network thread of its own, as it would have a machine.
fn with_owner(members: usize) -> Vec<(String, Figure)> {
    let runtime = crate::runtime();
    block_on(group(runtime.block_on(Home::in_memory(serving())).unwrap(), members))
}

fn cpu() -> Duration {
    middle::cpu("/proc/self".as_ref(), "")
}

async fn group(owner: Home, members: usize) -> Vec<(String, Figure)> {
    owner.create("ops", Default::default()).await.unwrap();
    let invite = owner.invite("ops", InviteOptions { uses: members as u32, ..Default::default() }).await.unwrap();
    let join = async |number: usize| {
        let home = Home::in_memory(Options::default()).await.unwrap();
        home.join(&invite, JoinOptions { member: Some(format!("member{number}")), name: None }).await.unwrap();
        home
    };
    let (started, before) = (Instant::now(), cpu());
    let homes: Vec<_> = stream::iter(1..members).map(join).buffer_unordered(AT_ONCE).collect().await;
    let joining = started.elapsed();
    let first = owner.send("ops", "welcome").await.unwrap();
    owner.wait("ops", first, Stage::Delivered).await.unwrap();
    let settling = cpu() - before;
    // The pause that a group of this size leaves between a member's heads.
    tokio::time::sleep(Duration::from_millis(100) * members as u32).await;

    let (started, before) = (Instant::now(), cpu());
    let sent = owner.send("ops", "disk full").await.unwrap();
    try_join_all(homes.iter().map(|home| home.events("ops", 1, true))).await.unwrap();
    let reaching = started.elapsed();
    owner.wait("ops", sent, Stage::Delivered).await.unwrap();
    let acknowledging = cpu() - before;
    try_join_all(homes.into_iter().chain([owner]).map(async |home| home.close().await)).await.unwrap();

    let millis = |work: String, time: Duration| (work, Figure(time.as_secs_f64() * 1000.0, "ms"));
    vec![
        millis(format!("A group of {members} homes in memory: all join, {AT_ONCE} at a time"), joining),
        millis("CPU a home, until all have acknowledged a first message".into(), settling / members as u32),
        millis("A later message reaches them all".into(), reaching),
        millis("CPU a home, until all have acknowledged that".into(), acknowledging / members as u32),
    ]
}
