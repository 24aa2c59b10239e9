//! The handle that users hold.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hushcast_proto::{
    Change, ChannelStatus, Content, Invite, InviteOptions, InviteStatus, JoinOptions, NewChannel, Once, Receipt,
};
use hushcast_waku::{Multiaddr, Node};

use crate::attach::Attachment;
use crate::directory::Directory;
use crate::request::{Reply, Request};
use crate::{Crowd, Diagnosis, Error, Listener, Options, Stage, Status};

const BEFORE_DECREE: Duration = Duration::from_secs(10);

/// An identity with its channels, and the node that carries them. Clones share it.
///
/// Any number of processes may open one home at once. The first runs the node and the others go
/// through it; when it exits, another takes over, and no request is lost or done twice.
#[derive(Clone)]
pub struct Home(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) attachment: Arc<Attachment>,
    /// The channels and consumers being listened to, for a home that has no folder to lock them in.
    pub(crate) consumers: Mutex<HashSet<(String, String)>>,
}

/// Unwraps the one kind of reply that a request has.
macro_rules! reply {
    ($answer:expr, $variant:ident) => {
        match $answer {
            Reply::$variant(value) => Ok(value),
            _ => Err(Error::OtherVersion("from another build".into())),
        }
    };
}
pub(crate) use reply;

impl Home {
    /// Opens the home in a folder, making it if need be. Only its owner can read it.
    pub async fn open(folder: impl AsRef<Path>, options: Options) -> Result<Self, Error> {
        Self::attach(Some(Directory::open(folder.as_ref(), options.must_exist)?), options).await
    }

    /// Whether some process runs the home in `folder` with [`Options::serve`]. Its options then hold, and not those
    /// given to [`open`](Self::open).
    pub fn is_served(folder: impl AsRef<Path>) -> Result<bool, Error> {
        Directory::open(folder.as_ref(), true)?.is_claimed()
    }

    /// Makes a home that lasts until it is closed or dropped.
    pub async fn in_memory(options: Options) -> Result<Self, Error> {
        Self::attach(None, options).await
    }

    async fn attach(directory: Option<Directory>, options: Options) -> Result<Self, Error> {
        let attachment = Attachment::open(directory, options).await?;
        Ok(Self(Arc::new(Shared { attachment, consumers: Mutex::default() })))
    }

    pub(crate) async fn call(&self, request: Request) -> Result<Reply, Error> {
        self.0.attachment.call(request).await
    }

    pub(crate) async fn perform(&self, request: Request) -> Result<(), Error> {
        self.call(request).await.map(drop)
    }

    /// An old copy of an owner's home must hear of its own later changes before it makes another.
    async fn decree(&self, request: Request) -> Result<(), Error> {
        if request.decrees_in().is_some() {
            let _offline = tokio::time::timeout(BEFORE_DECREE, self.catch_up()).await;
        }
        self.perform(request).await
    }

    /// Makes a channel, or with a name like `ops/critical` a channel inside a group. This
    /// home's name in it defaults to the machine's.
    pub async fn create(&self, channel: &str, mut new: NewChannel) -> Result<(), Error> {
        new.member = new.member.or_else(machine_name);
        self.decree(Request::Create { channel: channel.into(), new }).await
    }

    /// Changes a channel's settings.
    pub async fn change(&self, channel: &str, change: Change) -> Result<(), Error> {
        self.decree(Request::Change { channel: channel.into(), change }).await
    }

    /// Makes an invite, which carries the addresses of this home's node and of its peers.
    pub async fn invite(&self, channel: &str, options: InviteOptions) -> Result<Invite, Error> {
        reply!(self.call(Request::Invite { channel: channel.into(), options }).await?, Invite).map(|invite| *invite)
    }

    /// Has a feed that this home writes vouch for another, or withdraws that. See [`Invite::feed`] for the
    /// key, and [`Change::depth`] for following vouches.
    pub async fn vouch(&self, channel: &str, key: crate::StreamKey, vouched: bool) -> Result<(), Error> {
        self.perform(Request::Vouch { channel: channel.into(), key, vouched }).await
    }

    /// The invites that can still be used.
    pub async fn invites(&self) -> Result<Vec<InviteStatus>, Error> {
        reply!(self.call(Request::Invites).await?, Invites)
    }

    /// Closes an invite, by the id that [`invites`](Self::invites) gives.
    pub async fn revoke(&self, id: &str) -> Result<(), Error> {
        self.perform(Request::Revoke { id: id.into() }).await
    }

    /// Joins, and returns the channel's name once it is usable. A join that is given up on goes on
    /// whenever the home is open; one that is done already returns at once.
    pub async fn join(&self, invite: &Invite, mut options: JoinOptions) -> Result<String, Error> {
        options.member = options.member.or_else(machine_name);
        reply!(self.call(Request::Join { invite: Box::new(invite.clone()), options }).await?, Joined)
    }

    /// Removes a member from a group that this home owns, gives the others a new key, and closes the invite
    /// that it came by.
    pub async fn remove(&self, channel: &str, member: &str) -> Result<(), Error> {
        self.decree(Request::Remove { channel: channel.into(), member: member.into() }).await
    }

    /// Sends bytes or a [`Content`]. On success the message is on disk, and will go out whenever the
    /// home is open and connected; [`wait`](Self::wait) follows it further.
    pub async fn send(&self, channel: &str, content: impl Into<Content>) -> Result<Receipt, Error> {
        self.send_all(channel, vec![content.into()]).await?.ok_or(Error::Closed)
    }

    /// Sends all the messages, in order and in one commit, or none. Returns the last one's receipt.
    pub async fn send_all(&self, channel: &str, contents: Vec<Content>) -> Result<Option<Receipt>, Error> {
        contents.iter().try_for_each(Content::check)?;
        reply!(self.call(Request::Send { channel: channel.into(), contents }).await?, Sent)
    }

    /// As [`send`](Self::send), unless this home has sent something in the channel under `id` within `ttl`.
    pub async fn send_once(
        &self,
        channel: &str,
        id: &str,
        ttl: Duration,
        content: impl Into<Content>,
    ) -> Result<Once, Error> {
        let content = content.into();
        content.check()?;
        reply!(self.call(Request::SendOnce { channel: channel.into(), id: id.into(), ttl, content }).await?, SentOnce)
    }

    /// Waits until a message, and all that this home sent before it in the channel, reach a stage.
    pub async fn wait(&self, channel: &str, receipt: Receipt, stage: Stage) -> Result<(), Error> {
        self.perform(Request::Wait { channel: channel.into(), seq: receipt.seq, stage }).await
    }

    /// Follows a channel from where the named consumer last acknowledged; a new one, from the start.
    /// A consumer has one listener at a time.
    pub async fn listen(&self, channel: &str, consumer: &str) -> Result<Listener, Error> {
        Listener::open(self.clone(), channel, consumer, true).await
    }

    /// As [`listen`](Self::listen), but the stream ends once it has caught up with the network.
    pub async fn listen_once(&self, channel: &str, consumer: &str) -> Result<Listener, Error> {
        Listener::open(self.clone(), channel, consumer, false).await
    }

    /// Waits until the stores have been read up to now. Fails if no peer that it names can be reached.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.perform(Request::CatchUp { channel: None }).await
    }

    /// Waits until another node has everything in the outbox.
    pub async fn flush(&self) -> Result<(), Error> {
        self.perform(Request::Flush).await
    }

    /// The node, its peers and every channel.
    pub async fn status(&self) -> Result<Status, Error> {
        reply!(self.call(Request::Status).await?, Status).map(|status| *status)
    }

    /// Whether this process or another runs the home with [`Options::serve`], as `hushcast up` does.
    pub fn is_serving(&self) -> Result<bool, Error> {
        self.0.attachment.is_serving()
    }

    /// Measures the peers' clocks, the mesh and each store. It takes a second or two, and publishes a
    /// few messages of random bytes.
    pub async fn diagnose(&self) -> Result<Diagnosis, Error> {
        reply!(self.call(Request::Diagnose).await?, Diagnosis)
    }

    /// A channel's topic now, and how much of that topic's traffic in the stores is others'.
    pub async fn crowd(&self, channel: &str) -> Result<Crowd, Error> {
        reply!(self.call(Request::Crowd { channel: channel.into() }).await?, Crowd)
    }

    /// One channel's settings, members and outbox.
    pub async fn channel(&self, name: &str) -> Result<ChannelStatus, Error> {
        reply!(self.call(Request::Channel { channel: name.into() }).await?, Channel).map(|channel| *channel)
    }

    /// Stays connected to a node from now on. If `cluster` or `shard_count` is given and differs from
    /// the home's, a home without channels that is not serving moves there; any other refuses.
    pub async fn add_peer(
        &self,
        address: &Multiaddr,
        cluster: Option<u16>,
        shard_count: Option<u16>,
    ) -> Result<(), Error> {
        self.perform(Request::AddPeer { address: address.to_string(), cluster, shard_count }).await
    }

    /// Forgets a peer, given its id or one of its addresses.
    pub async fn remove_peer(&self, peer: &str) -> Result<(), Error> {
        self.perform(Request::RemovePeer { peer: peer.into() }).await
    }

    /// Writes a consistent copy of the home, keys included, to a new file. See [`restore`](crate::restore).
    pub async fn backup(&self, file: impl AsRef<Path>) -> Result<(), Error> {
        let path = std::path::absolute(&file).map_err(|error| Error::file(file.as_ref(), error))?;
        self.perform(Request::Backup { path }).await
    }

    /// The home's Waku node, if it runs in this process.
    pub async fn node(&self) -> Option<Node> {
        Some(self.0.attachment.local().await?.node())
    }

    /// Completes when a node in this process stops without being closed. [`close`](Self::close) says why.
    pub async fn stopped(&self) {
        match self.0.attachment.local().await {
            Some(calls) => calls.closed().await,
            None => std::future::pending().await,
        }
    }

    /// Sends the acknowledgements and repairs that are due, stops the node if it runs here, and lets
    /// go of the home. Dropping every clone does the same without waiting.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.attachment.close().await
    }
}

impl fmt::Debug for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Home").field(&self.0.attachment.directory.as_ref().map(|directory| &directory.path)).finish()
    }
}

fn machine_name() -> Option<String> {
    let name = gethostname::gethostname().into_string().ok()?;
    name.split('.').next().map(str::to_owned).filter(|name| !name.is_empty())
}
