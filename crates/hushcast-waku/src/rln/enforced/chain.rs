//! A group that is a registry contract. The tree stays on the chain: only roots and one path are read.

use std::time::Duration;

use data_encoding::HEXLOWER;
use hushcast_rln::{Field, Path, leaf};
use serde_json::{Value, json};
use sha3::{Digest, Keccak256};

use super::group::{Reading, Source, WINDOW};
use crate::{Contract, Credential, RlnError, RpcUrl, http_client, printable, rln::config::from_hex};

const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: u64 = 64 << 10;
/// How often to try again when the registry changes between two calls.
const TRIES: usize = 3;

/// An argument or a result, as the ABI lays it out.
type Word = [u8; 32];

pub(super) struct Chain {
    agent: ureq::Agent,
    url: RpcUrl,
    contract: Contract,
    /// Once one has been found, the URL has to keep to it.
    chain_id: Option<u64>,
    roots: Vec<Field>,
}

impl Source for Chain {
    fn interval(&self) -> Duration {
        Duration::from_secs(5)
    }

    fn read(&mut self, credential: Option<&Credential>, anew: bool) -> Result<Option<Reading>, RlnError> {
        let chain_id = match self.chain_id.filter(|_| !anew) {
            Some(known) => known,
            None => self.identify()?,
        };
        let registry = Registry { chain: self, chain_id };
        let mut root = registry.root()?;
        if !anew && self.roots.last() == Some(&root) {
            return Ok(None);
        }
        for _ in 0..TRIES {
            let place = credential.map(|credential| registry.place(credential)).transpose()?.flatten();
            let (recent, before) = (registry.recent_roots()?, std::mem::replace(&mut root, registry.root()?));
            if before == root {
                // A keystore's index may since have gone to another member.
                let own = credential.and_then(|credential| Field::from_be(credential.commitment));
                let place = place.filter(|(limit, path)| own.is_some_and(|own| path.root(leaf(own, *limit)) == root));
                self.remember(recent.into_iter().chain([root]));
                self.chain_id = Some(chain_id);
                return Ok(Some(Reading { roots: self.roots.clone(), members: None, chain_id: self.chain_id, place }));
            }
        }
        Err(self.unreachable("the registry changes faster than it can be read"))
    }
}

impl Chain {
    pub(super) fn new(url: RpcUrl, contract: Contract, chain_id: Option<u64>) -> Self {
        Self { agent: http_client(TIMEOUT), url, contract, chain_id, roots: Vec::new() }
    }

    fn remember(&mut self, roots: impl Iterator<Item = Field>) {
        for root in roots {
            self.roots.retain(|&known| known != root);
            self.roots.push(root);
        }
        self.roots.drain(..self.roots.len().saturating_sub(WINDOW));
    }

    fn identify(&self) -> Result<u64, RlnError> {
        let answer = self.request("eth_chainId", json!([]))?;
        let found = answer.and_then(|id| u64::from_str_radix(id.strip_prefix("0x")?, 16).ok());
        let found = found.ok_or_else(|| self.unreachable("it does not say which chain it serves"))?;
        match self.chain_id.filter(|&expected| expected != found) {
            Some(expected) => Err(RlnError::WrongChain { host: self.url.host().into(), found, expected }),
            None => Ok(found),
        }
    }

    /// `None` if the contract reverted.
    fn request(&self, method: &str, params: Value) -> Result<Option<String>, RlnError> {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
        let request = self.agent.post(self.url.expose()).content_type("application/json");
        let mut response = request.send(body).map_err(|error| self.unreachable(error))?;
        let body = response.body_mut().with_config().limit(LARGEST_ANSWER).read_to_vec();
        let answer: Value = serde_json::from_slice(&body.map_err(|error| self.unreachable(error))?).unwrap_or_default();
        match (answer["result"].as_str(), answer["error"]["message"].as_str()) {
            (Some(result), _) => Ok(Some(result.into())),
            (_, Some(error)) if error.to_lowercase().contains("revert") => Ok(None),
            (_, Some(error)) => Err(self.unreachable(format!("it answers \"{error}\""))),
            _ => Err(self.unreachable(format!("it answers with status {}, and not in JSON-RPC", response.status()))),
        }
    }

    fn unreachable(&self, cause: impl ToString) -> RlnError {
        RlnError::Unreachable { host: self.url.host().into(), cause: printable(&self.url.redact(&cause.to_string())) }
    }
}

/// The contract's view functions.
struct Registry<'a> {
    chain: &'a Chain,
    chain_id: u64,
}

impl Registry<'_> {
    /// No words if there is no such function.
    fn call(&self, function: &str, argument: Option<Word>) -> Result<Vec<Word>, RlnError> {
        let data = [&Keccak256::digest(function)[..4], argument.as_slice().as_flattened()].concat();
        let call = json!({ "to": self.chain.contract.to_string(), "data": format!("0x{}", HEXLOWER.encode(&data)) });
        let result = self.chain.request("eth_call", json!([call, "latest"]))?;
        Ok(result.as_deref().and_then(from_hex).unwrap_or_default().as_chunks().0.to_vec())
    }

    fn absent(&self, cause: &str) -> RlnError {
        RlnError::NoRegistry { contract: self.chain.contract, chain_id: self.chain_id, cause: cause.into() }
    }

    fn root(&self) -> Result<Field, RlnError> {
        let root = self.call("root()", None)?.first().copied().and_then(Field::from_be);
        root.ok_or_else(|| self.absent("root() gives no root"))
    }

    /// Oldest first. Older registries lack the function.
    fn recent_roots(&self) -> Result<Vec<Field>, RlnError> {
        let words = self.call("getRecentRoots()", None)?;
        Ok(words.into_iter().rev().filter(|word| *word != Word::default()).filter_map(Field::from_be).collect())
    }

    fn place(&self, credential: &Credential) -> Result<Option<(u16, Path)>, RlnError> {
        let (limit, index) = match self.call("getMembershipInfo(uint256)", Some(credential.commitment))?[..] {
            [limit, index, _leaf] => (number(limit).and_then(|limit| limit.try_into().ok()), number(index)),
            _ => (Some(credential.limit), credential.registration.map(|registration| registration.index)),
        };
        let Some((limit, index)) = limit.filter(|&limit| limit > 0).zip(index) else { return Ok(None) };
        let mut argument = Word::default();
        argument[28..].copy_from_slice(&index.to_be_bytes());
        let siblings: Vec<_> =
            self.call("getMerkleProof(uint40)", Some(argument))?.into_iter().filter_map(Field::from_be).collect();
        let siblings = siblings.try_into().map_err(|_| self.absent("getMerkleProof() gives no path of depth 20"))?;
        Ok(Some((limit, Path { index, siblings })))
    }
}

fn number(word: Word) -> Option<u32> {
    let (high, low) = word.split_last_chunk()?;
    (high == [0; 28]).then_some(u32::from_be_bytes(*low))
}
