//! The library: two homes on disk, in this process.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use hushcast::{Event, Home, Listener, Options};

use crate::middle::{CLUSTER, Middle};
use crate::{Figures, percentile};

const PAYLOAD: [u8; 200] = [b'x'; 200];

pub fn measure(middle: &Middle) -> Figures {
    let folder = tempfile::tempdir().unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let options =
            Options { cluster: Some(CLUSTER), peers: vec![middle.address().parse().unwrap()], ..Options::default() };
        let writer = Home::open(folder.path().join("writer"), options.clone()).await.unwrap();
        let reader = Home::open(folder.path().join("reader"), options).await.unwrap();
        writer.create("ops", Default::default()).await.unwrap();
        reader.join(&writer.invite("ops", Default::default()).await.unwrap(), Default::default()).await.unwrap();
        let mut inbox = reader.listen("ops", "bench").await.unwrap();

        let mut delays = Vec::new();
        let mut pace = tokio::time::interval(Duration::from_millis(10));
        for _ in 0..500 {
            pace.tick().await;
            let started = Instant::now();
            tokio::join!(async { writer.send("ops", PAYLOAD).await.unwrap() }, receive(&mut inbox, 1));
            delays.push(started.elapsed());
        }
        let mut figures = vec![
            ("Library: `send` to `listen` at 100/s, median".into(), percentile(delays.clone(), 50), "ms"),
            ("The same, 99th percentile ".into(), percentile(delays, 99), "ms"),
        ];
        for (count, at_once) in [(3000, 1), (100_000, 256)] {
            let started = Instant::now();
            let sends = stream::iter(0..count).map(|_| writer.send("ops", PAYLOAD)).buffer_unordered(at_once);
            tokio::join!(sends.for_each(async |sent| _ = sent.unwrap()), receive(&mut inbox, count));
            let work = format!("Library: 200 B messages to a listener, {at_once} `send` at a time");
            figures.push((work, count as f64 / started.elapsed().as_secs_f64(), "/s"));
        }
        tokio::try_join!(writer.close(), reader.close()).unwrap();
        figures
    })
}

async fn receive(inbox: &mut Listener, count: usize) {
    for _ in 0..count {
        let event = inbox.try_next().await.unwrap().unwrap().event;
        assert!(matches!(event, Event::Message(message) if message.content.payload == PAYLOAD));
    }
}
