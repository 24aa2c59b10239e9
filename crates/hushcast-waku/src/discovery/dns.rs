//! DNS discovery (EIP-1459): a list of records, published as a signed hash tree of TXT entries.

use std::{collections::HashSet, fmt, net::SocketAddr, sync::Arc, time::Duration};

use data_encoding::{BASE32_NOPAD, BASE64URL_NOPAD};
use enr::{EnrPublicKey, k256::ecdsa::VerifyingKey};
use futures::{StreamExt, stream::FuturesUnordered};
use hickory_resolver::{
    TokioResolver,
    config::{NameServerConfig, ResolverConfig},
    net::runtime::TokioRuntimeProvider,
    proto::rr::RData,
};
use sha3::{Digest, Keccak256};
use tokio::time::sleep;

use super::{DiscoveryError, Enr, Shared, book::Source};

/// Entries read in one pass, linked lists included. Of a longer list, a random part is read.
const MAX_LOOKUPS: usize = 512;
const LOOKUPS_AT_ONCE: usize = 8;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const REFRESH: Duration = Duration::from_secs(30 * 60);

/// A list of records in the DNS, and the key that signs it: `enrtree://KEY@DOMAIN`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EnrTree {
    key: VerifyingKey,
    domain: String,
}

impl EnrTree {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (key, domain) = text.strip_prefix("enrtree://")?.split_once('@')?;
        let key = VerifyingKey::from_sec1_bytes(&BASE32_NOPAD.decode(key.as_bytes()).ok()?).ok()?;
        let domain = domain.trim_end_matches('.').to_owned();
        let is_name = !domain.is_empty() && domain.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        is_name.then_some(Self { key, domain })
    }

    /// The two subtrees of a root entry, if this list's key signed it.
    fn subtrees<'a>(&self, root: &'a str) -> Option<[&'a str; 2]> {
        let (signed, signature) = root.split_once(" sig=")?;
        // The last of the 65 bytes is for recovering the key, which is known already.
        let signature = BASE64URL_NOPAD.decode(signature.as_bytes()).ok()?;
        let ["enrtree-root:v1", records, links, _sequence] = signed.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let subtrees = [records.strip_prefix("e=")?, links.strip_prefix("l=")?];
        self.key.verify_v4(signed.as_bytes(), signature.get(..64)?).then_some(subtrees)
    }
}

impl fmt::Display for EnrTree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "enrtree://{}@{}", BASE32_NOPAD.encode(&self.key.encode()), self.domain)
    }
}

/// An entry to read: a tree's root, or the one with this hash.
struct Step {
    tree: EnrTree,
    hash: Option<String>,
}

enum Entry {
    Record(Enr),
    Steps(Vec<Step>),
}

impl Step {
    fn name(&self) -> String {
        let label = self.hash.as_ref().map(|hash| format!("{hash}.")).unwrap_or_default();
        format!("{label}{}.", self.tree.domain)
    }

    /// What the text says, if it is the entry that the signature or the hash vouches for.
    fn interpret(&self, text: &str) -> Option<Entry> {
        let below = |hash: &str| Self { tree: self.tree.clone(), hash: Some(hash.to_owned()) };
        let Some(hash) = &self.hash else {
            return Some(Entry::Steps(self.tree.subtrees(text)?.map(below).into()));
        };
        if !BASE32_NOPAD.encode(&Keccak256::digest(text)[..16]).eq_ignore_ascii_case(hash) {
            return None;
        }
        match text.split_once(':')? {
            ("enr", _) => text.parse().ok().map(Entry::Record),
            ("enrtree", _) => Some(Entry::Steps(vec![Self { tree: EnrTree::parse(text)?, hash: None }])),
            ("enrtree-branch", hashes) => Some(Entry::Steps(hashes.split_terminator(',').map(below).collect())),
            _ => None,
        }
    }

    async fn read(self, resolver: &TokioResolver) -> Result<Entry, String> {
        let name = self.name();
        let lookup = resolver.txt_lookup(name.as_str()).await.map_err(|error| format!("{name}: {error}"))?;
        let mut texts = lookup.answers().iter().filter_map(|answer| match &answer.data {
            RData::TXT(txt) => String::from_utf8(txt.txt_data.concat()).ok(),
            _ => None,
        });
        let entry = texts.find_map(|text| self.interpret(&text));
        entry.ok_or_else(|| format!("{name}: no entry there is vouched for by the list's key"))
    }
}

pub(super) fn resolver(name_servers: &[SocketAddr]) -> Result<TokioResolver, DiscoveryError> {
    let server = |address: &SocketAddr| {
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        server.connections.iter_mut().for_each(|connection| connection.port = address.port());
        server
    };
    let builder = match name_servers {
        [] => TokioResolver::builder_tokio(),
        _ => {
            let config = ResolverConfig::from_name_servers(name_servers.iter().map(server).collect());
            Ok(TokioResolver::builder_with_config(config, TokioRuntimeProvider::default()))
        }
    };
    builder.and_then(|builder| builder.build()).map_err(|error| {
        DiscoveryError::Settings(format!("the system has no usable name server ({error}); name one for discovery"))
    })
}

/// Reads the list now and then, for as long as the node runs.
pub(super) async fn follow(tree: EnrTree, resolver: TokioResolver, shared: Arc<Shared>) {
    let mut retry = FIRST_RETRY;
    loop {
        let Err(error) = walk(&tree, &resolver, |record| shared.learn([record], Source::Listed)).await else {
            retry = FIRST_RETRY;
            sleep(REFRESH).await;
            continue;
        };
        if retry == FIRST_RETRY {
            tracing::warn!(domain = tree.domain, error, "cannot read all of a list of nodes; will keep trying");
        }
        sleep(retry).await;
        retry = LONGEST_RETRY.min(2 * retry);
    }
}

/// One entry that cannot be read does not keep the others from being found.
async fn walk(tree: &EnrTree, resolver: &TokioResolver, mut found: impl FnMut(Enr)) -> Result<(), String> {
    let mut waiting = vec![Step { tree: tree.clone(), hash: None }];
    let (mut reading, mut visited, mut outcome) = (FuturesUnordered::new(), HashSet::new(), Ok(()));
    loop {
        while reading.len() < LOOKUPS_AT_ONCE && visited.len() < MAX_LOOKUPS && !waiting.is_empty() {
            let step = waiting.swap_remove(rand::random_range(..waiting.len()));
            if visited.insert(step.name()) {
                reading.push(step.read(resolver));
            }
        }
        match reading.next().await {
            Some(Ok(Entry::Record(record))) => found(record),
            Some(Ok(Entry::Steps(steps))) => waiting.extend(steps.into_iter().take(MAX_LOOKUPS - waiting.len())),
            Some(Err(error)) => outcome = Err(error),
            None => return outcome,
        }
    }
}

/// Reads the text as a root, and as the entry that its hash names.
#[cfg(feature = "fuzzing")]
pub(super) fn fuzz(tree: &EnrTree, text: &str) -> bool {
    let hashes = [None, Some(BASE32_NOPAD.encode(&Keccak256::digest(text)[..16]))];
    hashes.into_iter().filter_map(|hash| Step { tree: tree.clone(), hash }.interpret(text)).any(|entry| match entry {
        Entry::Record(_) => true,
        Entry::Steps(steps) => steps.iter().all(|step| step.name().ends_with('.')),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example in EIP-1459.
    const TREE: &str = "enrtree://AKPYQIUQIL7PSIACI32J7FGZW56E5FKHEFCCOFHILBIMW3M6LWXS2@nodes.example.org";
    const ROOT: &str = "enrtree-root:v1 e=JWXYDBPXYWG6FX3GMDIBFA6CJ4 l=C7HRFPF3BLGF3YR4DY5KX3SMBE seq=1 \
        sig=o908WmNp7LibOfPsr4btQwatZJ5URBr2ZAuxvK4UWHlsB9sUOTJQaGAlLPVAhM__XJesCHxLISo94z5Z2a463gA";
    const BRANCH: &str =
        "enrtree-branch:2XS2367YHAXJFGLZHVAWLQD4ZY,H4FHT4B454P6UXFD7JCYQ5PWDY,MHTDO6TMUBRIA2XWG5LUDACK24";

    #[test]
    fn published_example_is_understood_and_no_alteration_of_it() {
        let root = Step { tree: EnrTree::parse(TREE).unwrap(), hash: None };
        assert_eq!(root.tree.to_string(), TREE);
        let Some(Entry::Steps(subtrees)) = root.interpret(ROOT) else { panic!() };
        let Some(Entry::Steps(leaves)) = subtrees[0].interpret(BRANCH) else { panic!() };
        assert_eq!(leaves[2].name(), "MHTDO6TMUBRIA2XWG5LUDACK24.nodes.example.org.");

        assert!(root.interpret(&ROOT.replace("seq=1", "seq=2")).is_none());
        assert!(root.interpret(&ROOT[..ROOT.len() - 7]).is_none());
        assert!(subtrees[0].interpret(&BRANCH.replace("2XS", "3XS")).is_none());
    }
}
