//! A relay with a store: ingest, size, queries, and catching up from it.

use std::time::{Duration, Instant};

use hushcast_waku::{Config, MessageHash, Node, StoreConfig, StoreQuery};

use crate::load::{Load, TOPIC, random_message};
use crate::middle::{CLUSTER, Middle};
use crate::support::Home;
use crate::table::{Figure, Table};
use crate::{block_on, percentile};

const STORED: usize = 100_000;
/// Of those, the ones whose cost is measured. The rest come at a rate that both keep up with.
const MEASURED: usize = 10_000;
const FILL_RATE: f64 = 2000.0;
const QUERIES: [(&str, f64); 3] = [("a page of 100", 10.0), ("a topic with no messages", 100.0), ("one by hash", 1.0)];

struct Figures {
    cpu: f64,
    megabytes: f64,
    queries: [f64; 3],
    paging: f64,
}

pub fn measure(table: &mut Table) {
    let (ours, theirs) = (figures(&Middle::hushcast(true)), Middle::nwaku(true).map(|nwaku| figures(&nwaku)));
    let nwaku = |figure: &dyn Fn(&Figures) -> f64| ("nwaku", theirs.as_ref().map(figure));
    table.contest("CPU to relay and store a 1 KiB message", Figure(ours.cpu, "µs"), nwaku(&|it| it.cpu), 4.0);
    table.contest(
        "Size of 100,000 of them, journal included",
        Figure(ours.megabytes, "MB"),
        nwaku(&|it| it.megabytes),
        3.0,
    );
    let among_a_million = among(10 * STORED);
    for (place, (query, target)) in QUERIES.into_iter().enumerate() {
        let (work, time) = (format!("Store query among 100,000: {query}"), Figure(ours.queries[place], "ms"));
        table.contest(&work, time, nwaku(&|it| it.queries[place]), target);
        table.timing(&work, time, among_a_million[place]);
    }
    table.contest("Paging through all 100,000", Figure(ours.paging, "s"), nwaku(&|it| it.paging), None);
    let catch_up = Figure(crate::commands::catch_up(STORED, 1024).as_secs_f64(), "s");
    table.contest(
        "Catch-up of 100,000 private messages of 1 KiB",
        catch_up,
        ("paging nwaku", nwaku(&|it| it.paging).1),
        10.0,
    );

    if let Ok(postgres) = hushcast_testkit::Postgres::start() {
        table.growth(MEASURED, |count| {
            let middle =
                Middle::on(Home::new(), &["--store-url", &postgres.url(), "--retention", &format!("capacity:{count}")]);
            block_on(async {
                let load = Load::on(&middle).await;
                let started = Instant::now();
                let hashes = load.run(count, None, || random_message(1024)).await.unwrap().hashes;
                let [page, ..] = queries(&load, &hashes[count / 2]).await;
                let rate = Figure(count as f64 / started.elapsed().as_secs_f64(), "/s");
                vec![
                    (format!("PostgreSQL: storing {count} × 1 KiB"), rate),
                    ("A page of 100 among them".into(), Figure(page, "ms")),
                ]
            })
        });
    }
}

fn on(topic: &str) -> StoreQuery {
    let content_topics = vec![topic.into()];
    StoreQuery {
        shard: Some(0),
        content_topics,
        include_data: true,
        forward: true,
        limit: Some(100),
        ..StoreQuery::default()
    }
}

fn figures(middle: &Middle) -> Figures {
    block_on(async {
        let load = Load::on(middle).await;
        let (_, cpu) = load.cost((middle, ""), MEASURED, 1000.0, || random_message(1024)).await;
        let (rest, _) = load.cost((middle, ""), STORED - MEASURED, FILL_RATE, || random_message(1024)).await;
        let queries = queries(&load, &rest.hashes[STORED / 2]).await;

        let (started, mut next, mut count) = (Instant::now(), Some(on(TOPIC)), 0);
        while let Some(query) = next {
            let page = load.publisher.query(load.middle, query.clone()).await.unwrap();
            (count, next) =
                (count + page.entries.len(), page.cursor.map(|cursor| StoreQuery { cursor: Some(cursor), ..query }));
        }
        assert_eq!(count, STORED, "the store did not keep them all");
        Figures { cpu, megabytes: middle.store_bytes() as f64 / 1e6, queries, paging: started.elapsed().as_secs_f64() }
    })
}

/// Medians, in milliseconds.
async fn queries(load: &Load, midway: &MessageHash) -> [f64; 3] {
    let by_hash = StoreQuery { hashes: vec![*midway], include_data: true, ..StoreQuery::default() };
    let asked =
        [(StoreQuery { cursor: Some(*midway), ..on(TOPIC) }, 100), (on("/bench/1/none/proto"), 0), (by_hash, 1)];
    let mut medians = [0.0; 3];
    for ((query, entries), median) in asked.into_iter().zip(&mut medians) {
        let mut times = Vec::new();
        while times.len() < 5 || times.len() < 101 && times.iter().sum::<Duration>().as_secs() < 1 {
            let started = Instant::now();
            assert_eq!(load.publisher.query(load.middle, query.clone()).await.unwrap().entries.len(), entries);
            times.push(started.elapsed());
        }
        *median = percentile(&times, 50);
    }
    medians
}

/// The archive is filled by a node in this process, and then served by `up`.
fn among(count: usize) -> [f64; 3] {
    let home = Home::new();
    home.ok(&["new", "unused"]);
    block_on(async {
        let store = Some(StoreConfig { path: Some(home.path.join("archive.db")), ..StoreConfig::default() });
        let (node, mut hashes) = (Node::start(Config { store, ..Config::new(CLUSTER, 8) }).await.unwrap(), Vec::new());
        for _ in 0..count {
            hashes.push(node.publish(0, random_message(1024)).await.unwrap().hash);
        }
        node.shutdown().await;
        let middle = Middle::on(home, &[]);
        assert!(middle.store_bytes() > 1024 * count as u64);
        queries(&Load::on(&middle).await, &hashes[count / 2]).await
    })
}
