//! The options of `up`, which can also stand in `hushcast.toml` in the home.

mod network;
mod rln;

use std::fmt::Display;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::Args;
use data_encoding::HEXLOWER_PERMISSIVE;
use hushcast::{Bootstrap, Certificate, Contract, Limits, Multiaddr, NodeKey, Options, Preset, Retention, Serve};
use hushcast_waku::MAX_SHARDS;
use hushcast_waku::multiaddr::Protocol;
use serde::{Deserialize, Deserializer, de};
use zeroize::Zeroizing;

pub use self::rln::rpc_url;
use crate::args::socket_address;
use crate::failure::{Failure, Outcome};

const FILE: &str = "hushcast.toml";
const DISCOVERY: &str = "Discovery (off at first; what is given holds for later runs too)";
const DEFAULT_BIND: &str = "/ip4/0.0.0.0/tcp/60000";

#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct NodeOptions {
    /// Listen here, for WebSocket if it ends in /ws or /wss; port 0 picks a free one [repeats] [default: /ip4/0.0.0.0/tcp/60000]
    #[arg(long, value_name = "MULTIADDR")]
    #[serde(deserialize_with = "one_or_many")]
    bind: Vec<Multiaddr>,
    /// Stay connected to this node, now and on later runs [repeats]
    #[arg(long, value_name = "MULTIADDR")]
    #[serde(deserialize_with = "one_or_many")]
    peer: Vec<Multiaddr>,
    /// Give out this address in place of the bound ones [repeats]
    #[arg(long, value_name = "MULTIADDR")]
    #[serde(deserialize_with = "one_or_many")]
    announce: Vec<Multiaddr>,
    /// Serve HTTP here; port 0 picks a free one [default: 127.0.0.1:8787]
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    #[serde(deserialize_with = "one_address")]
    pub http: Option<SocketAddr>,
    /// Serve nwaku's REST API here, without authentication; port 0 picks a free one
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    #[serde(deserialize_with = "one_address")]
    pub waku_rest: Option<SocketAddr>,
    /// The certificate chain for /wss, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key_file: Option<PathBuf>,
    /// Accept at most this many connections at once [default: 2048]
    #[arg(long, value_name = "N")]
    max_connections: Option<u32>,
    /// Accept at most this many from one IP address, loopback aside [default: 512]
    #[arg(long, value_name = "N")]
    max_connections_per_address: Option<u32>,
    /// Relay and store nothing, and ask peers for this home's topics only, until a later `up` without it
    #[arg(long)]
    light: bool,
    /// The Waku cluster, now and on later runs [default: 18515]
    #[arg(long, value_name = "N")]
    cluster: Option<u16>,
    /// How many shards the cluster has, now and on later runs [default: 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_SHARDS)))]
    shard_count: Option<u16>,
    /// Relay only this shard [repeats] [default: all]
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "one_or_many")]
    shard: Vec<u16>,
    /// Relay the named topics of this many buckets, for channels with --carrier named [default: 16]
    #[arg(long, value_name = "N")]
    volunteer: Option<u32>,
    /// Carry anyone's feeds on subscription trees, and connect to the other nodes that do
    #[arg(long)]
    trees: bool,
    /// Send at most this many packets of 1 KiB a second on trees [default: 2000]
    #[arg(long, value_name = "N")]
    tree_rate: Option<NonZeroU32>,
    /// Take the node's secp256k1 key, in hex, from this file
    #[arg(long, value_name = "FILE")]
    node_key_file: Option<PathBuf>,
    /// Limit the store by time:7d, capacity:N or size:2GB [repeats] [default: time:7d and size:2GB]
    #[arg(long, value_name = "LIMIT")]
    #[serde(deserialize_with = "one_or_many")]
    retention: Vec<Retention>,
    /// Keep no history for others
    #[arg(long, conflicts_with_all = ["retention", "store_url", "store_sync", "store_sync_interval", "store_sync_range"])]
    no_store: bool,
    /// Keep the store in PostgreSQL, as in postgres://user@host/database; PGPASSWORD can hold the password
    #[arg(long, value_name = "URL")]
    store_url: Option<String>,
    /// Exchange missed messages with the connected stores that do so too
    #[arg(long)]
    store_sync: bool,
    /// Do so this often [default: 1m]
    #[arg(long, value_name = "DURATION")]
    #[serde(deserialize_with = "one")]
    store_sync_interval: Option<humantime::Duration>,
    /// Compare this much history [default: 1h]
    #[arg(long, value_name = "DURATION")]
    #[serde(deserialize_with = "one")]
    store_sync_range: Option<humantime::Duration>,
    /// Join a public network, by peer exchange and discv5: twn (with --rln-rpc), logos.test, logos.dev or status.prod
    #[arg(long, value_name = "NAME", help_heading = DISCOVERY)]
    #[serde(deserialize_with = "one")]
    preset: Option<Preset>,
    /// Begin from this record (enr:…), list in the DNS (enrtree://…) or multiaddr [repeats]
    #[arg(long, visible_alias = "dns-discovery", value_name = "NODE", help_heading = DISCOVERY)]
    #[serde(alias = "dns-discovery", deserialize_with = "one_or_many")]
    bootstrap: Vec<Bootstrap>,
    /// Read such lists through this name server, as in 192.0.2.1:53 [repeats] [default: the system's]
    #[arg(long, value_name = "ADDR", help_heading = DISCOVERY)]
    #[serde(deserialize_with = "one_or_many")]
    dns_server: Vec<SocketAddr>,
    /// Find peers, and be found, by discv5
    #[arg(long, help_heading = DISCOVERY)]
    discv5: bool,
    /// Do so on this UDP port; 0 picks a free one [default: 9000]
    #[arg(long, value_name = "PORT", help_heading = DISCOVERY)]
    discv5_port: Option<u16>,
    /// Ask connected peers for more peers
    #[arg(long, help_heading = DISCOVERY)]
    peer_exchange: bool,
    /// Go back to the peers that you or an invite named
    #[arg(long, conflicts_with_all = ["preset", "bootstrap", "discv5", "discv5_port", "peer_exchange"], help_heading = DISCOVERY)]
    no_discovery: bool,
    /// Carry only the messages of the members in this file, and pick up changes to it
    #[arg(long, value_name = "FILE", help_heading = rln::HEADING)]
    rln_members: Option<PathBuf>,
    /// Read the members from a registry, through this node of its chain
    #[arg(long, value_name = "URL", help_heading = rln::HEADING)]
    rln_rpc: Option<String>,
    /// That registry [default: the preset's]
    #[arg(long, value_name = "ADDRESS", help_heading = rln::HEADING)]
    #[serde(deserialize_with = "one")]
    rln_contract: Option<Contract>,
    /// Refuse any other chain [default: the preset's, or else the first that is found]
    #[arg(long, value_name = "N", help_heading = rln::HEADING)]
    rln_chain_id: Option<u64>,
    /// The time for which each quota lasts, the same on every node [default: 10m]
    #[arg(long, value_name = "DURATION", help_heading = rln::HEADING)]
    #[serde(deserialize_with = "one")]
    rln_epoch: Option<rln::Epoch>,
    /// Spend this home's quota on lightpush clients that have no proof, whoever they are
    #[arg(long, help_heading = rln::HEADING)]
    rln_sponsor: bool,
    /// Turn RLN off again
    #[arg(long, conflicts_with_all = ["rln_members", "rln_rpc", "rln_contract", "rln_chain_id", "rln_epoch", "rln_sponsor"], help_heading = rln::HEADING)]
    no_rln: bool,
}

impl NodeOptions {
    pub fn load(home: &Path) -> Outcome<Self> {
        let path = home.join(FILE);
        let unreadable = |cause: &dyn Display| Failure::other(format!("cannot read {}: {cause}", path.display()));
        let text = match crate::text::read(&path) {
            Ok(text) => text,
            // If it is the home that is wrong, opening the home says so better.
            Err(_) if !path.exists() => return Ok(Self::default()),
            Err(error) => return Err(unreadable(&error)),
        };
        let options: Self = toml::from_str(&text).map_err(|error| match error.span() {
            // The usual message quotes the line, and with it the password of a database or a provider's key.
            // Or it would fill the screen.
            Some(span) if text.contains("postgres") || text.contains("rpc") || error.to_string().len() > 1000 => {
                let line = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
                unreadable(&format!("line {line}: {}", error.message()))
            }
            _ => unreadable(&error),
        })?;
        let in_home = |file: &Option<PathBuf>| file.as_ref().map(|file| home.join(file));
        Ok(Self {
            node_key_file: in_home(&options.node_key_file),
            tls_cert_file: in_home(&options.tls_cert_file),
            tls_key_file: in_home(&options.tls_key_file),
            rln_members: in_home(&options.rln_members),
            ..options
        })
    }

    /// Each option that is given replaces the same one in `file`.
    pub fn over(self, mut file: Self) -> Self {
        fn or<T>(given: Vec<T>, file: Vec<T>) -> Vec<T> {
            if given.is_empty() { file } else { given }
        }
        self.drop_other_group(&mut file);
        Self {
            no_store: self.no_store || file.no_store && !self.names_a_store(),
            no_discovery: self.no_discovery || file.no_discovery && !self.names_discovery(),
            bind: or(self.bind, file.bind),
            peer: or(self.peer, file.peer),
            announce: or(self.announce, file.announce),
            http: self.http.or(file.http),
            waku_rest: self.waku_rest.or(file.waku_rest),
            tls_cert_file: self.tls_cert_file.or(file.tls_cert_file),
            tls_key_file: self.tls_key_file.or(file.tls_key_file),
            max_connections: self.max_connections.or(file.max_connections),
            max_connections_per_address: self.max_connections_per_address.or(file.max_connections_per_address),
            light: self.light || file.light,
            cluster: self.cluster.or(file.cluster),
            shard_count: self.shard_count.or(file.shard_count),
            shard: or(self.shard, file.shard),
            volunteer: self.volunteer.or(file.volunteer),
            trees: self.trees || file.trees,
            tree_rate: self.tree_rate.or(file.tree_rate),
            node_key_file: self.node_key_file.or(file.node_key_file),
            retention: or(self.retention, file.retention),
            store_url: self.store_url.or(file.store_url),
            store_sync: self.store_sync || file.store_sync,
            store_sync_interval: self.store_sync_interval.or(file.store_sync_interval),
            store_sync_range: self.store_sync_range.or(file.store_sync_range),
            preset: self.preset.or(file.preset),
            bootstrap: or(self.bootstrap, file.bootstrap),
            dns_server: or(self.dns_server, file.dns_server),
            discv5: self.discv5 || file.discv5,
            discv5_port: self.discv5_port.or(file.discv5_port),
            peer_exchange: self.peer_exchange || file.peer_exchange,
            rln_members: self.rln_members.or(file.rln_members),
            rln_rpc: self.rln_rpc.or(file.rln_rpc),
            rln_contract: self.rln_contract.or(file.rln_contract),
            rln_chain_id: self.rln_chain_id.or(file.rln_chain_id),
            rln_epoch: self.rln_epoch.or(file.rln_epoch),
            rln_sponsor: self.rln_sponsor || file.rln_sponsor,
            no_rln: self.no_rln || file.no_rln,
        }
    }

    pub fn for_passing_command(&self) -> Outcome<Options> {
        Ok(Options {
            cluster: self.cluster,
            shard_count: self.shard_count,
            peers: self.peer.clone(),
            discovery: self.discovery(),
            light: self.light,
            rln: self.rln()?,
            tree_rate: self.tree_rate,
            ..Options::default()
        })
    }

    pub fn for_up(&self) -> Outcome<Options> {
        self.check_light()?;
        let defaults = Serve::on(DEFAULT_BIND.parse().map_err(Failure::other)?);
        let serve = Serve {
            bind: if self.bind.is_empty() { defaults.bind } else { self.bind.clone() },
            certificate: self.certificate()?,
            limits: Limits {
                connections: self.max_connections.unwrap_or(defaults.limits.connections),
                connections_per_address: (self.max_connections_per_address)
                    .unwrap_or(defaults.limits.connections_per_address),
                ..defaults.limits
            },
            store_url: self.store_url()?,
            store_sync: self.store_sync(),
            trees: self.trees,
            announce: self.announce.clone(),
            shards: self.shard.clone(),
            volunteer: self.volunteer.unwrap_or(defaults.volunteer),
            key: self.node_key_file.as_deref().map(read_key).transpose()?,
            store: match self.no_store {
                true => None,
                false if self.retention.is_empty() => defaults.store,
                false => Some(self.retention.clone()),
            },
        };
        let mut options = self.for_passing_command()?;
        options.rln.sponsor = self.rln_sponsor;
        Ok(Options { serve: Some(serve), ..options })
    }

    /// Not left to the parser, as either option may come from the file.
    fn check_light(&self) -> Outcome {
        let of_a_service_node = [
            ("bind", !self.bind.is_empty()),
            ("announce", !self.announce.is_empty()),
            ("shard", !self.shard.is_empty()),
            ("retention", !self.retention.is_empty()),
            ("store-url", self.store_url.is_some()),
            ("store-sync", self.store_sync().is_some()),
            ("rln-sponsor", self.rln_sponsor),
            ("trees", self.trees),
            ("node-key-file", self.node_key_file.is_some()),
        ];
        match of_a_service_node.into_iter().find(|&(_, given)| given && self.light) {
            None => Ok(()),
            Some((name, _)) => Err(Failure::usage(format!(
                "a light node listens nowhere and relays and stores nothing; leave out --light or --{name}"
            ))),
        }
    }

    fn certificate(&self) -> Outcome<Option<Certificate>> {
        let needed = self.bind.iter().flatten().any(|part| matches!(part, Protocol::Wss(_) | Protocol::Tls));
        match (&self.tls_cert_file, &self.tls_key_file) {
            (Some(chain), Some(key)) => Certificate::read(chain, key).map(Some).map_err(Failure::other),
            (None, None) if !needed => Ok(None),
            _ => Err(Failure::usage("secure WebSocket needs both --tls-cert-file and --tls-key-file")),
        }
    }
}

fn read_key(file: &Path) -> Outcome<NodeKey> {
    let unusable =
        |cause: &dyn Display| Failure::other(format!("cannot use the node key in {}: {cause}", file.display()));
    let text = Zeroizing::new(crate::text::read(file).map_err(|error| unusable(&error))?);
    let digits = text.trim().trim_start_matches("0x");
    let bytes = HEXLOWER_PERMISSIVE.decode(digits.as_bytes()).ok().map(Zeroizing::new);
    let key = bytes
        .and_then(|bytes| bytes[..].try_into().ok())
        .ok_or_else(|| unusable(&"it must be 64 hexadecimal digits"))?;
    NodeKey::from_bytes(key).map_err(|error| unusable(&error))
}

fn one<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<Option<T>, D::Error> {
    parse(serde_json::Value::deserialize(deserializer)?).map(Some).map_err(de::Error::custom)
}

fn one_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SocketAddr>, D::Error> {
    one::<_, String>(deserializer)?.as_deref().map(socket_address).transpose().map_err(de::Error::custom)
}

fn parse<T: FromStr>(value: serde_json::Value) -> Result<T, T::Err> {
    value.as_str().map_or_else(|| value.to_string(), String::from).parse()
}

/// An option that repeats may be written as one value or as a list.
fn one_or_many<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let values = match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::Array(values) => values,
        value => vec![value],
    };
    values.into_iter().map(parse).collect::<Result<_, _>>().map_err(de::Error::custom)
}
