//! Shards, their pubsub topics, and the shard of a content topic.

use sha2::{Digest, Sha256};

/// The most shards that a cluster can have.
pub const MAX_SHARDS: u16 = 1024;

/// The content topic does not have the form that autosharding needs.
#[derive(Debug, thiserror::Error)]
#[error("the content topic {0:?} must look like /application/version/name/encoding")]
pub struct InvalidContentTopic(String);

pub(crate) fn pubsub_topic(cluster: u16, shard: u16) -> String {
    format!("/waku/2/rs/{cluster}/{shard}")
}

/// The shard that a pubsub topic names, if it is one of this cluster.
pub(crate) fn shard_of(cluster: u16, topic: &str) -> Option<u16> {
    let shard = topic.rsplit_once('/')?.1.parse().ok()?;
    (shard < MAX_SHARDS && pubsub_topic(cluster, shard) == topic).then_some(shard)
}

/// The shard on which a network of `shard_count` shards carries a content topic.
pub fn auto_shard(content_topic: &str, shard_count: u16) -> Result<u16, InvalidContentTopic> {
    let parts: Vec<_> = content_topic.splitn(7, '/').collect();
    let (application, version) = match parts[..] {
        ["", application, version, _, _] | ["", "0", application, version, _, _] if !parts[1..].contains(&"") => {
            (application, version)
        }
        _ => return Err(InvalidContentTopic(crate::printable(content_topic))),
    };
    let digest: [u8; 32] = Sha256::new().chain_update(application).chain_update(version).finalize().into();
    // Every implementation reduces the last eight bytes, though the specification says all.
    let [.., a, b, c, d, e, f, g, h] = digest;
    let tail = u64::from_be_bytes([a, b, c, d, e, f, g, h]);
    Ok((tail % u64::from(shard_count.max(1))) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn autosharding_matches_the_published_vectors() {
        for (topic, shard_count, shard) in [
            ("/myapp/1/mytopic/cbor", 8, 0),
            ("/toychat/2/huilong/proto", 8, 3),
            ("/0/toychat/2/huilong/proto", 8, 3),
            ("/statusim/1/community/cbor", 8, 4),
            ("/app/20/sometopic/someencoding", 16, 15),
            ("/app/20/sometopic/someencoding", 1, 0),
        ] {
            assert_eq!(auto_shard(topic, shard_count).unwrap(), shard, "{topic}");
        }
    }

    #[test]
    fn malformed_content_topics_have_no_shard() {
        for topic in ["", "/", "a/1/b/c", "/a/1/b", "/a//b/c", "/1/a/1/b/c", "/0/a/1/b/c/d"] {
            assert!(auto_shard(topic, 8).is_err(), "{topic}");
        }
    }

    #[test]
    fn only_exact_topics_of_the_cluster_name_a_shard() {
        assert_eq!(shard_of(16, "/waku/2/rs/16/1023"), Some(1023));
        for topic in ["/waku/2/rs/17/0", "/waku/2/rs/16/1024", "/waku/2/rs/16/01", "/named/1", ""] {
            assert_eq!(shard_of(16, topic), None, "{topic}");
        }
    }
}
