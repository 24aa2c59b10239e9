//! Finding peers, and staying connected to enough of them.
//!
//! Three sources, [`dns`], [`exchange`] and `dht`, put signed [`record`]s in the [`book`]. The book
//! decides, without I/O, whom to dial and whom to leave. [`manager`] carries that out, and keeps
//! the peers it has met in a [`file`](mod@file) for the next run.

mod book;
mod config;
#[cfg(feature = "discv5")]
mod dht;
mod dns;
mod exchange;
mod file;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod manager;
mod offer;
mod preset;
mod record;

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use hushcast_net::{Builder, Net};
use tokio::{sync::Notify, task::JoinSet, time::sleep};

use self::book::{Book, Source};
pub(crate) use self::exchange::request as exchange_peers;
pub use self::{
    config::{Bootstrap, DiscoveryConfig, InvalidBootstrap},
    dns::EnrTree,
    exchange::ExchangeError,
    offer::Capability,
    preset::{Preset, PresetError},
    record::{Enr, InvalidEnr},
};
use crate::{Config, Multiaddr, lock};

/// Why discovery did not start.
#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    /// The operating system refused the UDP port.
    #[error("cannot use UDP port {port} for discv5: {cause}; stop what uses it or choose another")]
    Port {
        /// The port asked for.
        port: u16,
        /// What the operating system said.
        cause: io::Error,
    },
    /// The settings cannot work.
    #[error("cannot start discovery: {0}")]
    Settings(String),
}

/// What the sources and the manager share.
struct Shared {
    net: Net,
    book: Mutex<Book>,
    /// Tells the manager that the book has new entries.
    news: Notify,
}

impl Shared {
    fn learn(&self, records: impl IntoIterator<Item = Enr>, source: Source) {
        for record in records {
            lock(&self.book).learn(&Bootstrap::Enr(record), source);
        }
        self.news.notify_one();
    }

    /// Paces a source: quickly at first, and rarely once the node has the peers it needs.
    async fn pause(&self, round: u32) {
        const SHORTEST: Duration = Duration::from_millis(250);
        const WHILE_SHORT_OF_PEERS: Duration = Duration::from_secs(10);
        const LONGEST: Duration = Duration::from_secs(60);
        let mut remaining = LONGEST.min(SHORTEST.saturating_mul(2u32.saturating_pow(round)));
        while !remaining.is_zero() {
            let step = remaining.min(WHILE_SHORT_OF_PEERS);
            sleep(step.mul_f64(rand::random_range(0.75..1.25))).await;
            remaining = if lock(&self.book).is_short_of_peers() { Duration::ZERO } else { remaining - step };
        }
    }
}

/// A node's own record and, if it is turned on, its search for peers. Dropping it ends the search.
pub(crate) struct Discovery {
    record: Enr,
    shared: Option<Arc<Shared>>,
    tasks: Mutex<JoinSet<()>>,
    #[cfg(feature = "discv5")]
    port: Option<dht::Port>,
}

impl Discovery {
    /// Comes after every other service, since the record lists them.
    pub(crate) async fn install(builder: &mut Builder, config: &Config) -> Result<Self, DiscoveryError> {
        let settings = config.discovery.as_ref();
        let udp_port = settings.and_then(|settings| settings.discv5_port);
        #[cfg(feature = "discv5")]
        let socket = udp_port.map(|port| dht::bind(&config.bind, port)).transpose()?;
        #[cfg(feature = "discv5")]
        let udp_port = socket.as_ref().and_then(|socket| socket.local_addr().ok()).map(|bound| bound.port());
        #[cfg(not(feature = "discv5"))]
        if udp_port.is_some() {
            return Err(DiscoveryError::Settings("discv5 needs a build with the `discv5` cargo feature".into()));
        }

        let net = builder.net().clone();
        let capabilities = Capability::served(|protocol| builder.serves(protocol), !config.shards.is_empty());
        let record = Enr::sign(config, net.addresses(), udp_port, &capabilities)?;
        let mut discovery = Self {
            record: record.clone(),
            shared: None,
            tasks: Mutex::default(),
            #[cfg(feature = "discv5")]
            port: None,
        };
        let Some(settings) = settings else {
            return Ok(discovery);
        };

        let mut book = Book::new(config, settings.public_only);
        let mut file = file::PeersFile::new(settings.peers_file.clone(), config.cluster);
        for (contact, last_met) in file.load().await {
            book.learn(&contact, Source::Met(last_met));
        }
        settings.bootstrap.iter().for_each(|contact| book.learn(contact, Source::Bootstrap));
        let shared = Arc::new(Shared { net, book: Mutex::new(book), news: Notify::new() });

        let mut tasks = JoinSet::new();
        #[cfg(feature = "discv5")]
        if let Some(socket) = socket {
            let (dht, port) = dht::start(socket, &record, &config.key, settings.public_only).await?;
            tasks.spawn(dht::search(dht, settings.bootstrap.clone(), shared.clone()));
            discovery.port = Some(port);
        }
        for contact in &settings.bootstrap {
            if let Bootstrap::Tree(tree) = contact {
                tasks.spawn(dns::follow(tree.clone(), dns::resolver(&settings.name_servers)?, shared.clone()));
            }
        }
        if settings.peer_exchange {
            tasks.spawn(exchange::ask_around(shared.clone()));
        }
        builder.serve(exchange::service(record, shared.clone()));
        tasks.spawn(manager::run(shared.clone(), file));
        (discovery.shared, discovery.tasks) = (Some(shared), Mutex::new(tasks));
        Ok(discovery)
    }

    pub(crate) fn record(&self) -> &Enr {
        &self.record
    }

    pub(crate) fn proven_addresses(&self) -> Vec<Multiaddr> {
        self.shared.as_ref().map(|shared| lock(&shared.book).proven_addresses()).unwrap_or_default()
    }

    /// Ends the search, and frees the UDP port.
    pub(crate) async fn stop(&self) {
        let mut tasks = std::mem::take(&mut *lock(&self.tasks));
        tasks.shutdown().await;
        #[cfg(feature = "discv5")]
        if let Some(port) = &self.port {
            port.released().await;
        }
    }
}
