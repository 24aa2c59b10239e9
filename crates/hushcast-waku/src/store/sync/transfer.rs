//! Sending a peer the messages that it lacks, and taking in those that a peer sends.

use std::{collections::BTreeMap, io, time::Duration};

use bytes::Bytes;
use futures::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, FutureExt, io::BufReader};
use hushcast_net::{Link, Stream, StreamError, StreamProtocol, read_frame, write_frame};
use prost::Message;
use tokio::time::{Instant, timeout, timeout_at};

use super::Syncer;
use crate::{
    MessageHash, Received, StoreError, StorePage, WakuMessage,
    message::WireMessage,
    relay::Origin,
    store::archive::{Id, Selection},
};

pub(super) const PROTOCOL: StreamProtocol = StreamProtocol::new("/vac/waku/transfer/1.0.0");
/// Messages that are looked up in the archive together.
const BATCH: usize = 64;
/// Streams on which messages are gathered at once, which bounds the memory of all transfers.
pub(super) const MAX_GATHERING: usize = 8;
/// Whatever is not sent by then is found again by the next exchange.
const SEND_TIMEOUT: Duration = Duration::from_secs(120);
const BATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// No frame joins a batch later, so that on a slow link the last still has time to arrive.
const BATCH_OPEN: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Message)]
struct Transfer {
    #[prost(string, required, tag = "1")]
    pubsub_topic: String,
    #[prost(message, required, tag = "2")]
    message: WireMessage,
}

fn lookup(hashes: impl Iterator<Item = MessageHash>, include_data: bool) -> Selection {
    Selection { hashes: hashes.collect(), forward: true, limit: BATCH, include_data, ..Default::default() }
}

pub(super) async fn send(syncer: &Syncer, link: &Link, owed: &[Id]) -> Result<(), StoreError> {
    if owed.is_empty() {
        return Ok(());
    }
    tracing::debug!(peer = %link.peer(), messages = owed.len(), "sending what a store lacks");
    let send = async {
        let mut stream = link.open(PROTOCOL).await?;
        for batch in owed.chunks(BATCH) {
            let mut selection = lookup(batch.iter().map(|id| id.hash), true);
            loop {
                let page = syncer.archiver.query(selection.clone()).await?;
                selection.cursor = page.cursor;
                write_page(link, &mut stream, page, syncer.relay.max_message_size).await.map_err(StreamError::from)?;
                if selection.cursor.is_none() {
                    break;
                }
            }
        }
        stream.close().await.map_err(StreamError::from)?;
        // The peer closes its half once it has taken everything in. Until then, another exchange
        // would find the same differences.
        let _reset_or_closed = stream.read(&mut [0]).await;
        Ok(())
    };
    timeout(SEND_TIMEOUT, send).await.unwrap_or(Err(StreamError::TimedOut.into()))
}

async fn write_page(link: &Link, stream: &mut Stream, page: StorePage, frame_limit: usize) -> io::Result<()> {
    for (pubsub_topic, message) in page.entries.into_iter().filter_map(|entry| entry.pubsub_topic.zip(entry.message)) {
        let frame = Transfer { pubsub_topic, message: message.into() }.encode_to_vec();
        // nwaku gives up the stream at a longer frame, and with it every later message.
        if frame.len() <= frame_limit {
            write_frame(stream, &frame).await?;
            link.charge(frame.len()).await;
        }
    }
    Ok(())
}

/// nwaku keeps one stream open for all its transfers, so only a batch that has begun has a deadline.
pub(super) async fn receive(syncer: &Syncer, link: &Link, stream: Stream) -> Result<(), StoreError> {
    // Stores keep no proofs, so a stranger could pass anything this way.
    let is_named = syncer.relay.net.peers().borrow().get(&link.peer()).is_some_and(|peer| !peer.wanted_at.is_empty());
    if syncer.relay.rln.is_some() && !is_named {
        return Err(StreamError::from(io::Error::other("under RLN, only named peers may fill the store")).into());
    }
    let mut stream = BufReader::new(stream);
    let limit = syncer.relay.max_message_size;
    while !stream.fill_buf().await.map_err(StreamError::from)?.is_empty() {
        let turn = syncer.gathering.acquire().await;
        let (mut frames, start) = (Vec::new(), Instant::now());
        while frames.len() < BATCH && start.elapsed() < BATCH_OPEN && has_bytes_waiting(&mut stream) {
            let frame = timeout_at(start + BATCH_TIMEOUT, read_frame(&mut stream, limit)).await;
            frames.push(frame.map_err(|_| StreamError::TimedOut)?.map_err(StreamError::from)?);
        }
        let sizes: Vec<_> = frames.iter().map(Bytes::len).collect();
        take_in(syncer, frames).await?;
        // A peer that is over its rates waits without holding up the others.
        drop(turn);
        for size in sizes {
            link.charge(size).await;
        }
    }
    Ok(stream.close().await.map_err(StreamError::from)?)
}

fn has_bytes_waiting(stream: &mut BufReader<Stream>) -> bool {
    stream.fill_buf().now_or_never().is_some_and(|bytes| bytes.is_ok_and(|bytes| !bytes.is_empty()))
}

/// Stores the messages that are new, and gives them to the subscribers, oldest first.
pub(super) async fn take_in(syncer: &Syncer, frames: Vec<Bytes>) -> Result<(), StoreError> {
    let window = syncer.accepted_window().await?;
    let decode = |frame: Bytes| {
        let size = frame.len();
        let Transfer { pubsub_topic, message } = Transfer::decode(frame).ok()?;
        let (shard, message) = (syncer.relay.relayed_shard(&pubsub_topic)?, WakuMessage::try_from(message).ok()?);
        let timestamp = message.timestamp.filter(|time| window.contains(time) && message.ephemeral != Some(true))?;
        let hash = message.hash(&pubsub_topic);
        Some((Id { timestamp, hash }, (pubsub_topic, Received { shard: Some(shard), hash, message }, size)))
    };
    let mut offered: BTreeMap<_, _> = frames.into_iter().filter_map(decode).collect();
    if offered.is_empty() {
        return Ok(());
    }
    // Several peers may send the same message, and subscribers are to get it once.
    let _turn = syncer.intake.lock().await;
    let held = syncer.archiver.query(lookup(offered.keys().map(|id| id.hash), false)).await?;
    offered.retain(|id, _| held.entries.iter().all(|entry| entry.hash != id.hash));
    for (pubsub_topic, received, size) in offered.into_values() {
        syncer.relay.accept(pubsub_topic.into(), received, size, Origin::Sync);
    }
    Ok(())
}
