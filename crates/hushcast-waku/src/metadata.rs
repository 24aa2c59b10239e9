//! The metadata protocol, by which peers check that they are in the same cluster.

use std::future::ready;

use bytes::Bytes;
use hushcast_net::{Builder, Link, Service, StreamError, StreamProtocol};
use prost::Message;

const PROTOCOL: StreamProtocol = StreamProtocol::new("/vac/waku/metadata/1.0.0");
/// Room for all 1024 shards in both fields.
const READ_LIMIT: usize = 8 * 1024;
/// nwaku reads no more than this.
const WRITE_LIMIT: usize = 1024;

/// The specification has the shards in field 2, and nwaku prefers field 3.
#[derive(Clone, PartialEq, Message)]
struct Metadata {
    #[prost(uint32, optional, tag = "1")]
    cluster: Option<u32>,
    #[prost(uint32, repeated, packed = "false", tag = "2")]
    shards: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    packed_shards: Vec<u32>,
}

/// Asks every new peer for its cluster, and answers the same question.
pub(crate) fn install(builder: &mut Builder, cluster: u16, shards: &[u16]) {
    let own = encode(cluster, shards);
    let reply = own.clone();
    builder.serve(Service::requests(PROTOCOL, READ_LIMIT, move |link, request| {
        // A peer of another cluster may hang up before it answers this node's own question.
        if let Ok(Metadata { cluster: Some(theirs), .. }) = Metadata::decode(request)
            && let Err(reason) = compare(cluster, theirs)
        {
            link.refuse(reason);
        }
        ready(reply.to_vec())
    }));
    builder.admit(move |link| check(link, cluster, own.clone()));
}

async fn check(link: Link, cluster: u16, own: Bytes) -> Result<(), String> {
    let reply = link.request(PROTOCOL, &own, READ_LIMIT).await.map_err(|error| match error {
        StreamError::Unsupported(_) => "it is not a Waku node".to_owned(),
        error => format!("it did not name its cluster: {error}"),
    })?;
    let theirs = Metadata::decode(reply).ok().and_then(|metadata| metadata.cluster);
    compare(cluster, theirs.ok_or("it did not name its cluster")?)
}

fn compare(ours: u16, theirs: u32) -> Result<(), String> {
    if u32::from(ours) == theirs {
        Ok(())
    } else {
        Err(format!("it is in cluster {theirs}, and this node is in cluster {ours}"))
    }
}

/// Lists as many of the shards as fit. Peers learn all of them from the relay in any case.
fn encode(cluster: u16, shards: &[u16]) -> Bytes {
    let shards: Vec<u32> = shards.iter().copied().map(u32::from).collect();
    let mut metadata = Metadata { cluster: Some(cluster.into()), packed_shards: shards.clone(), shards };
    while metadata.encoded_len() > WRITE_LIMIT {
        metadata.shards.pop();
        metadata.packed_shards.pop();
    }
    metadata.encode_to_vec().into()
}

#[cfg(feature = "fuzzing")]
pub(crate) fn fuzz(cluster: u16, frame: Bytes) -> bool {
    Metadata::decode(frame).is_ok_and(|metadata| compare(cluster, metadata.cluster()).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::tests::hex;

    #[test]
    fn metadata_is_encoded_as_nwaku_encodes_it() {
        assert_eq!(encode(16, &[0, 1]), hex("0810100010011a020001"));
        assert_eq!(encode(0, &[]), hex("0800"));
    }

    #[test]
    fn all_shards_fit_what_nwaku_reads() {
        assert!(encode(16, &Vec::from_iter(0..1024)).len() <= WRITE_LIMIT);
    }
}
