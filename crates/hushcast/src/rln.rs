//! RLN as a home is told of it, remembers it and reports it.

use std::num::NonZeroU32;
use std::path::PathBuf;

use hushcast_proto::{QuotaStatus, RlnTerms, Secret};
use hushcast_waku::{Contract, Credential, Registration, RlnGroup, RlnNetwork, RpcUrl};
use serde::{Deserialize, Serialize};

use crate::request::Request;
use crate::{ChannelError, Error, Home, Invite};

/// As on The Waku Network.
const DEFAULT_EPOCH: NonZeroU32 = NonZeroU32::new(600).unwrap();

/// Which RLN group a home enforces. What is left out stays as the home remembers it, which at first is
/// off. Needs the `rln` feature.
#[derive(Clone, Debug, Default)]
pub struct RlnOptions {
    /// A file with a line for each member.
    pub members: Option<PathBuf>,
    /// A node of the chain on which the members are registered.
    pub rpc: Option<RpcUrl>,
    /// The registry there.
    pub contract: Option<Contract>,
    /// The chain that `rpc` must serve. At first, any.
    pub chain_id: Option<u64>,
    /// The length of an epoch. At first, 600.
    pub epoch_seconds: Option<NonZeroU32>,
    /// Spend this home's quota on lightpush clients that have no proof. It is not remembered.
    pub sponsor: bool,
    /// Turn RLN off.
    pub off: bool,
}

/// A home's RLN, where that is on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RlnReport {
    /// The length of an epoch.
    pub epoch_seconds: u32,
    /// The list or the registry, in words.
    pub group: String,
    /// The number of members in a list.
    pub members: Option<usize>,
    /// The group's latest root, most significant byte first, if it was ever read.
    pub root: Option<[u8; 32]>,
    /// What is left, if the home is a member.
    pub quota: Option<QuotaStatus>,
    /// Why the group cannot be read now. What was read before stays in force.
    pub unreadable: Option<String>,
    /// Why the home can send nothing.
    pub barred: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) source: Source,
    pub(crate) epoch_seconds: NonZeroU32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Source {
    File(PathBuf),
    Chain { rpc: String, contract: [u8; 20], chain_id: Option<u64> },
}

/// A [`Credential`], as a home keeps it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Kept {
    secret: Secret,
    pub(crate) commitment: [u8; 32],
    limit: u16,
    registration: Option<(u64, [u8; 20], u32)>,
}

/// What [`Request::Rln`] asks for.
#[derive(Serialize, Deserialize)]
pub(crate) enum Change {
    Credential {
        credential: Kept,
        replace: bool,
    },
    /// The settings for an invite's network.
    Enter {
        network: (u16, u16),
        settings: Settings,
    },
}

fn usage(words: &str) -> Error {
    ChannelError::Setting(words.into()).into()
}

impl RlnOptions {
    /// These options over `known`. A network's `terms` stand in for options that are left out.
    pub(crate) fn over(&self, known: Option<Settings>, terms: Option<RlnTerms>) -> Result<Option<Settings>, Error> {
        if self.off {
            return Ok(None);
        }
        let epoch_seconds = (self.epoch_seconds.or(terms.map(|terms| terms.epoch_seconds)))
            .or(known.as_ref().map(|known| known.epoch_seconds))
            .unwrap_or(DEFAULT_EPOCH);
        let names_a_chain = self.rpc.is_some() || self.contract.is_some() || self.chain_id.is_some();
        let source = match (&self.members, known.map(|known| known.source)) {
            (Some(_), _) if names_a_chain => {
                return Err(usage("the RLN group is a list or a registry; leave out --rln-members or --rln-rpc"));
            }
            (Some(file), _) => Source::File(std::path::absolute(file).map_err(|error| Error::file(file, error))?),
            (None, known @ Some(Source::Chain { .. })) => self.chain(known, terms)?,
            (None, _) if names_a_chain => self.chain(None, terms)?,
            (None, Some(file)) => file,
            (None, None) if self.epoch_seconds.is_some() || self.sponsor => {
                return Err(usage("RLN needs a group: give --rln-members FILE, or --rln-rpc URL and --rln-contract"));
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(Settings { source, epoch_seconds }))
    }

    fn chain(&self, known: Option<Source>, terms: Option<RlnTerms>) -> Result<Source, Error> {
        let (known_rpc, known) = match known {
            Some(Source::Chain { rpc, contract, chain_id }) => (Some(rpc), Some((chain_id, contract))),
            _ => (None, None),
        };
        let stated = terms.and_then(|terms| terms.registry).map(|(id, contract)| ((id > 0).then_some(id), contract));
        let usual = stated.or(known);
        let contract = self.contract.map(|contract| contract.0).or(usual.map(|(_, contract)| contract));
        let rpc = self.rpc.as_ref().map(|rpc| rpc.expose().to_owned()).or(known_rpc);
        let Some((rpc, contract)) = rpc.zip(contract) else {
            return Err(usage("an RLN registry needs both --rln-rpc URL and --rln-contract ADDRESS"));
        };
        let chain_id = self.chain_id.or(usual.filter(|(_, usual)| *usual == contract).and_then(|(id, _)| id));
        Ok(Source::Chain { rpc, contract, chain_id })
    }
}

pub(crate) fn terms_of(network: RlnNetwork) -> RlnTerms {
    RlnTerms { epoch_seconds: network.epoch_seconds, registry: Some((network.chain_id, network.contract.0)) }
}

impl Settings {
    /// A chain that has never answered has the id 0.
    pub(crate) fn terms(&self) -> RlnTerms {
        let registry = match self.source {
            Source::File(_) => None,
            Source::Chain { contract, chain_id, .. } => Some((chain_id.unwrap_or(0), contract)),
        };
        RlnTerms { epoch_seconds: self.epoch_seconds, registry }
    }

    pub(crate) fn group(&self) -> Result<RlnGroup, Error> {
        Ok(match &self.source {
            Source::File(file) => RlnGroup::File(file.clone()),
            &Source::Chain { ref rpc, contract, chain_id } => {
                RlnGroup::Chain { rpc: rpc.parse().map_err(Error::node)?, contract: Contract(contract), chain_id }
            }
        })
    }

    pub(crate) fn group_words(&self) -> String {
        match &self.source {
            Source::File(file) => format!("the list {}", file.display()),
            Source::Chain { .. } => group_words(self.terms()),
        }
    }
}

pub(crate) fn group_words(terms: RlnTerms) -> String {
    match terms.registry {
        None => "a list of members".into(),
        Some((0, contract)) => format!("the registry {}", Contract(contract)),
        Some((chain_id, contract)) => format!("the registry {} on chain {chain_id}", Contract(contract)),
    }
}

impl From<&Credential> for Kept {
    fn from(credential: &Credential) -> Self {
        Self {
            secret: Secret::from(*credential.secret),
            commitment: credential.commitment,
            limit: credential.limit,
            registration: credential.registration.map(|place| (place.chain_id, place.contract.0, place.index)),
        }
    }
}

impl From<&Kept> for Credential {
    fn from(kept: &Kept) -> Self {
        let place = |(chain_id, contract, index)| Registration { chain_id, contract: Contract(contract), index };
        Self {
            secret: (*kept.secret.expose()).into(),
            commitment: kept.commitment,
            limit: kept.limit,
            registration: kept.registration.map(place),
        }
    }
}

impl Home {
    /// Makes this the home's RLN credential. Only with `replace` does it take the place of another.
    ///
    /// One that came from a keystore may have been in use, so the home sends nothing until the next epoch.
    /// No other home or node may use it from now on.
    pub async fn set_credential(&self, credential: &Credential, replace: bool) -> Result<(), Error> {
        self.perform(Request::Rln(Change::Credential { credential: credential.into(), replace })).await
    }

    /// Before a [`join`](Self::join) on a network with RLN: says where this home reads the group. The
    /// invite knows the rest.
    pub async fn enter_rln(&self, invite: &Invite, options: &RlnOptions) -> Result<(), Error> {
        let rendezvous = invite.rendezvous();
        let terms = rendezvous.rln.ok_or_else(|| usage("the invite's network has no RLN; leave out its options"))?;
        match options.over(None, Some(terms)) {
            Ok(Some(settings)) if settings.terms() == terms => {
                let network = (rendezvous.cluster, rendezvous.shard_count);
                self.perform(Request::Rln(Change::Enter { network, settings })).await
            }
            _ => Err(usage(&how_to_join(terms, true, false))),
        }
    }
}

/// What a joiner has yet to do.
pub(crate) fn how_to_join(terms: RlnTerms, has_credential: bool, needs_up: bool) -> String {
    let (group, epoch) = (group_words(terms), terms.epoch_seconds);
    let enrol = match (has_credential, terms.registry) {
        (true, _) => "",
        (false, None) => "run `hushcast rln new`, have the line that it prints added to the list, and ",
        (false, Some(_)) => "run `hushcast rln new` and register its commitment, or `hushcast rln import`; then ",
    };
    let step = match (needs_up, terms.registry) {
        (false, None) => "join with --rln-members and a copy of the list".into(),
        (false, Some(_)) => "join with --rln-rpc and the URL of a node of that chain".into(),
        (true, None) => format!("start `hushcast up` anew with --rln-members FILE --rln-epoch {epoch}s"),
        (true, Some((_, contract))) => {
            format!(
                "start `hushcast up` anew with --rln-rpc URL --rln-contract {} --rln-epoch {epoch}s",
                Contract(contract)
            )
        }
    };
    format!("the invite's network limits rates by RLN, with {group} and epochs of {epoch} s: {enrol}{step}")
}
