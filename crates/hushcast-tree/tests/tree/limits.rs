//! The limiter, the shares of streams, and the cache when all are full.

use std::fs;
use std::time::Duration;

use hushcast_tree::{
    CACHED_PACKETS, Cache, EncryptedFile, Full, MAX_BODY, Message, OWN_STREAMS, Place, Rejection, STREAMS, Writer,
};

use crate::scripted::{Scripted, leaf, subscribe, writer};

const MILLISECOND: Duration = Duration::from_millis(1);

/// A stream that `poster` opens and fills, and that 20 other leaves are owed.
fn flood(node: &mut Scripted, writer: &Writer, poster: u8) {
    std::iter::once(poster).chain(10..30).for_each(|from| _ = node.hear(leaf(from), subscribe(writer.key())));
    (1..=32).for_each(|number| node.packet(leaf(poster), &writer.sign(number, vec![]).unwrap()));
}

#[test]
fn the_limiter_keeps_its_rate_under_late_and_coarse_timers() {
    for rate in [10, 300, 1000, 2500, 20_000] {
        let mut node = Scripted::new(Place([0; 32]), rate);
        let seconds = 10_000_u32.div_ceil(rate).min(60);
        (0..=rate * seconds / 640).for_each(|stream| flood(&mut node, &writer(stream as usize), 0));
        // Wake-ups come 1, 2, 3 and 4 ms apart, whatever was asked for.
        let sent: usize = (0..seconds * 400).map(|step| node.packets_within(MILLISECOND * (1 + step % 4)).len()).sum();
        assert!((sent as u32).abs_diff(rate * seconds) <= 1, "{sent} in {seconds} s at {rate}");
    }
}

#[test]
fn idle_time_earns_no_burst() {
    let mut node = Scripted::new(Place([0; 32]), 100);
    node.wait(Duration::from_secs(60));
    flood(&mut node, &writer(0), 0);
    assert_eq!(node.packets_within(9 * MILLISECOND).len(), 1);
}

#[test]
fn floods_delay_a_quiet_stream_by_one_round() {
    // The quiet stream is the flooder's own, or another's against one flood or against fifty.
    for (floods, quiet_poster) in [(1, 0), (1, 1), (50, 1)] {
        let mut node = Scripted::new(Place([0; 32]), 1000);
        (1..=floods).for_each(|stream| flood(&mut node, &writer(stream), 0));
        [quiet_poster, 2].into_iter().for_each(|from| _ = node.hear(leaf(from), subscribe(writer(0).key())));
        for number in 1..=20 {
            node.wait(MILLISECOND * number as u32);
            let quiet = writer(0).sign(number, vec![]).unwrap();
            node.packet(leaf(quiet_poster), &quiet);
            let sent = node.packets_within(10 * MILLISECOND);
            assert_eq!((sent.len(), sent.iter().position(|(_, packet)| *packet == quiet)), (10, Some(1)));
        }
    }
}

/// Opens streams for a leaf, within its rate, until it is refused. Returns how many.
fn open_all(node: &mut Scripted<impl Cache>, from: u8, first: usize) -> usize {
    let refused = |stream: &usize| {
        node.wait(2 * MILLISECOND);
        let answer = node.hear(leaf(from), subscribe(writer(*stream).key()));
        matches!(answer[..], [(_, Message::Rejected { why: Rejection::Full, .. })])
    };
    (first..).find(refused).unwrap() - first
}

#[test]
fn a_full_node_refuses_new_streams_and_serves_those_it_has() {
    let mut node = Scripted::new(Place([0; 32]), 1000);
    let mut opened = open_all(&mut node, 0, 0);
    assert_eq!(opened, (STREAMS - OWN_STREAMS) / 2);
    (1..16).for_each(|from| opened += open_all(&mut node, from, opened));
    assert_eq!((opened, node.forest.status().counters.refused), (STREAMS - OWN_STREAMS, 16));
    (opened..STREAMS).for_each(|own| node.forest.follow(node.now, writer(own).key()).unwrap());
    assert_eq!(node.forest.follow(node.now, writer(STREAMS).key()), Err(Full));

    let packet = writer(0).sign(1, vec![1]).unwrap();
    node.packet(leaf(0), &packet);
    node.hear(leaf(20), subscribe(packet.key));
    assert_eq!(node.packets_within(MILLISECOND), [(leaf(20), packet.clone())]);

    // Streams that nobody wants make room, and those with packets go last.
    [0, 20].into_iter().for_each(|gone| node.forest.handle_lost(node.now, leaf(gone)));
    node.wait(Duration::from_secs(6));
    assert!(open_all(&mut node, 21, STREAMS) > 900);
    assert_eq!(node.forest.tree(packet.key).unwrap().cached, 1);
}

#[test]
fn a_flood_of_subscriptions_is_dropped_and_counted_and_delays_no_other_neighbour() {
    let (mut node, key) = (Scripted::new(Place([0; 32]), 1000), writer(0).key());
    (0..10_000).for_each(|_| _ = node.hear(leaf(0), subscribe(key)));
    assert_eq!(node.forest.status().counters.flooded, 10_000 - 2001);
    assert!(matches!(node.hear(leaf(1), subscribe(key))[0], (_, Message::Accepted { .. })));
}

#[test]
fn the_file_holds_no_plaintext_and_a_restart_replaces_it() {
    const TEXT: &[u8] = b"plain text";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cache");
    let mut node = Scripted::with(Place([0; 32]), 100_000, EncryptedFile::create(&path).unwrap());
    let packets = |stream| (1..=40).map(move |number| writer(stream).sign(number, TEXT.repeat(MAX_BODY / 10)).unwrap());
    for stream in 0..8 {
        node.hear(leaf(0), subscribe(writer(stream).key()));
        packets(stream).for_each(|packet| node.packet(leaf(0), &packet));
    }
    let bytes = fs::read(&path).unwrap();
    assert_eq!(bytes.len(), 8 * CACHED_PACKETS * 1024);
    assert!(!bytes.windows(TEXT.len()).any(|it| it == TEXT || it == &writer(3).key().0[..TEXT.len()]));

    node.hear(leaf(1), subscribe(writer(3).key()));
    let recent: Vec<_> = node.packets_within(MILLISECOND).into_iter().map(|(_, packet)| packet).collect();
    assert_eq!(recent, Vec::from_iter(packets(3).skip(8)));

    fs::write(&path, vec![0; bytes.len()]).unwrap();
    node.hear(leaf(2), subscribe(writer(3).key()));
    assert_eq!((node.packets_within(MILLISECOND).len(), node.forest.status().counters.damaged), (0, 32));

    EncryptedFile::create(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().len(), 0);
}
