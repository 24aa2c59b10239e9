//! One exchange with one peer: reading the archive, reconciling, and sending what is owed.

use std::{collections::HashSet, io, ops::Range, time::Duration};

use futures::AsyncWriteExt;
use hushcast_net::{Link, Stream, StreamError, StreamProtocol, read_frame, write_frame};
use tokio::time::timeout;

use super::{
    Syncer,
    codec::{self, Ranges, Scope},
    reconcile::Reconciler,
    transfer,
};
use crate::{
    ArchiveError, StoreError,
    store::archive::{Id, LIST_STEP, Listed, topic_key},
};

pub(super) const PROTOCOL: StreamProtocol = StreamProtocol::new("/vac/waku/reconciliation/1.0.0");
/// Messages that one exchange holds in memory, at 56 bytes each. A busier store needs several.
const MAX_VIEW: usize = 64 * LIST_STEP;
/// Room for a list of a whole view.
const FRAME_LIMIT: usize = 12 << 20;
/// Room for one fingerprint and every shard's topic.
const OPENING_LIMIT: usize = 64 * 1024;
const MAX_ROUNDS: usize = 32;
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(30);

/// What the archive holds in a span of time.
struct View {
    span: Range<i64>,
    messages: Vec<Listed>,
}

impl View {
    /// The span is cut short where the view is full.
    async fn load(syncer: &Syncer, span: Range<i64>) -> Result<Self, ArchiveError> {
        let mut messages = Vec::new();
        let mut after = Id::before(span.start);
        while messages.len() < MAX_VIEW {
            let step = syncer.archiver.list(after, span.end).await?;
            messages.extend_from_slice(&step);
            match step.get(LIST_STEP - 1) {
                Some(last) => after = last.id,
                None => return Ok(Self { span, messages }),
            }
        }
        let end = after.timestamp.max(span.start + 1);
        messages.retain(|message| message.id.timestamp < end);
        Ok(Self { span: span.start..end, messages })
    }

    fn reconciler(&self, scope: &Scope) -> Reconciler {
        let keys = |topics: &[String]| topics.iter().map(|topic| topic_key(topic)).collect::<HashSet<_>>();
        let (pubsub, content) = (keys(&scope.pubsub_topics), keys(&scope.content_topics));
        let in_scope =
            |it: &&Listed| pubsub.contains(&it.pubsub_key) && (content.is_empty() || content.contains(&it.content_key));
        Reconciler::new(self.span.clone(), self.messages.iter().filter(in_scope).map(|it| it.id).collect())
    }
}

/// Reconciles a span with a peer, a view at a time.
pub(super) async fn initiate(syncer: &Syncer, link: &Link, mut span: Range<i64>) -> Result<(), StoreError> {
    let scope = syncer.scope();
    while !span.is_empty() && !scope.pubsub_topics.is_empty() {
        let view = View::load(syncer, span.clone()).await?;
        span.start = view.span.end;
        let exchange = async {
            let mut stream = link.open(PROTOCOL).await?;
            let opening = view.reconciler(&scope).opening();
            write_frame(&mut stream, &codec::encode(&scope, &opening)).await?;
            let first = read(&mut stream, FRAME_LIMIT).await?;
            Ok(converse(syncer, stream, view, first).await?)
        };
        let owed = in_time(exchange).await?;
        transfer::send(syncer, link, &owed).await?;
    }
    Ok(())
}

/// Answers an exchange that a peer began, for as much of its span as this store keeps in step.
pub(super) async fn respond(syncer: &Syncer, link: &Link, mut stream: Stream) -> Result<(), StoreError> {
    let first = in_time(async { Ok(read(&mut stream, OPENING_LIMIT).await?) }).await?;
    let _turn = syncer.answering.acquire().await;
    let window = syncer.accepted_window().await?;
    let view = View::load(syncer, first.1.start.max(window.start)..first.1.end().min(window.end)).await?;
    let owed = in_time(async { Ok(converse(syncer, stream, view, first).await?) }).await?;
    transfer::send(syncer, link, &owed).await
}

/// Answers the peer's first frame and all that follow, and returns the messages that it lacks.
async fn converse(syncer: &Syncer, mut stream: Stream, view: View, first: (Scope, Ranges)) -> io::Result<Vec<Id>> {
    let (mut scope, mut theirs) = first;
    if scope.pubsub_topics.is_empty() {
        scope.pubsub_topics = syncer.scope().pubsub_topics;
    }
    scope.pubsub_topics.retain(|topic| syncer.relay.relayed_shard(topic).is_some());
    let mut reconciler = view.reconciler(&scope);
    drop(view);
    for _ in 0..MAX_ROUNDS {
        if theirs.is_settled() {
            break;
        }
        let ours = if scope.pubsub_topics.is_empty() { Ranges::default() } else { reconciler.answer(theirs) };
        write_frame(&mut stream, &codec::encode(&scope, &ours)).await?;
        if ours.is_settled() {
            break;
        }
        theirs = read(&mut stream, FRAME_LIMIT).await?.1;
    }
    let _peer_closed_first = stream.close().await;
    Ok(reconciler.owed.into_iter().collect())
}

async fn read(stream: &mut Stream, limit: usize) -> io::Result<(Scope, Ranges)> {
    let frame = read_frame(stream, limit).await?;
    codec::decode(&frame).ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "not a reconciliation frame"))
}

async fn in_time<T>(work: impl Future<Output = Result<T, StreamError>>) -> Result<T, StreamError> {
    timeout(RECONCILE_TIMEOUT, work).await.unwrap_or(Err(StreamError::TimedOut))
}
