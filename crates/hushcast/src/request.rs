//! Every operation on a home, as one type. `host::requests` is its one handler.

use std::path::PathBuf;
use std::time::Duration;

use hushcast_proto::{
    Change, ChannelStatus, Content, Event, Firing, Invite, InviteOptions, InviteStatus, JoinOptions, NewChannel, Once,
    Receipt,
};
use serde::{Deserialize, Serialize};

use crate::access::TokenHash;
use crate::{Bookmark, Crowd, Delivery, Diagnosis, Error, Grant, Start, Status};

/// How far a message has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// It is on this home's disk.
    Queued,
    /// Another node has it: a store, from which it was read back, or a member.
    Stored,
    /// Every member that follows the channel has acknowledged it.
    Delivered,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Create {
        channel: String,
        new: NewChannel,
    },
    Change {
        channel: String,
        change: Change,
    },
    Remove {
        channel: String,
        member: String,
    },
    Invite {
        channel: String,
        options: InviteOptions,
    },
    Vouch {
        channel: String,
        key: hushcast_proto::StreamKey,
        vouched: bool,
    },
    Invites,
    Revoke {
        id: String,
    },
    Join {
        invite: Box<Invite>,
        options: JoinOptions,
    },
    Send {
        channel: String,
        contents: Vec<Content>,
    },
    SendOnce {
        channel: String,
        id: String,
        ttl: Duration,
        content: Content,
    },
    Wait {
        channel: String,
        seq: u64,
        stage: Stage,
    },
    /// Events after `after`, or after the consumer's last acknowledgement.
    Read {
        channel: String,
        consumer: String,
        after: Option<u64>,
        wait: bool,
    },
    Acknowledge {
        channel: String,
        consumer: String,
        position: u64,
        report: Option<Event>,
    },
    Locate {
        channel: String,
        start: Start,
    },
    /// Up to `most` alerts, by fingerprint from `first` on.
    Firing {
        channel: String,
        first: String,
        most: usize,
    },
    Channel {
        channel: String,
    },
    Grant {
        hash: TokenHash,
        grant: Grant,
    },
    Grants,
    RevokeGrant {
        id: String,
    },
    CatchUp {
        channel: Option<String>,
    },
    Flush,
    Status,
    Diagnose,
    Crowd {
        channel: String,
    },
    AddPeer {
        address: String,
        cluster: Option<u16>,
        shard_count: Option<u16>,
    },
    RemovePeer {
        peer: String,
    },
    Rln(crate::rln::Change),
    Backup {
        path: PathBuf,
    },
    /// From a process that wants to serve the home, to one that merely holds it.
    StepAside,
}

impl Request {
    /// The channel whose group it would change the roster, channels or keys of.
    pub(crate) fn decrees_in(&self) -> Option<&str> {
        match self {
            Self::Create { channel, .. } => channel.split_once('/').map(|(group, _)| group),
            Self::Change { channel, change } if change.renew || change.schema.is_some() => Some(channel),
            Self::Remove { channel, .. } => Some(channel),
            _ => None,
        }
    }

    /// Whether doing it twice would differ from doing it once.
    pub(crate) fn must_not_repeat(&self) -> bool {
        match self {
            Self::Create { .. } | Self::Change { .. } | Self::Remove { .. } | Self::Invite { .. } => true,
            Self::Revoke { .. } | Self::Send { .. } | Self::RemovePeer { .. } => true,
            Self::SendOnce { .. } | Self::Grant { .. } | Self::RevokeGrant { .. } | Self::Vouch { .. } => true,
            Self::Locate { .. } | Self::Firing { .. } | Self::Channel { .. } | Self::Grants => false,
            Self::Acknowledge { report, .. } => report.is_some(),
            Self::Invites | Self::Join { .. } | Self::Wait { .. } | Self::Read { .. } | Self::CatchUp { .. } => false,
            Self::Flush
            | Self::Diagnose
            | Self::Crowd { .. }
            | Self::Status
            | Self::AddPeer { .. }
            | Self::Rln(_)
            | Self::Backup { .. }
            | Self::StepAside => false,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Done,
    Invite(Box<Invite>),
    Invites(Vec<InviteStatus>),
    Joined(String),
    /// Of the last message, if there was any.
    Sent(Option<Receipt>),
    Events(Vec<Delivery>),
    Status(Box<Status>),
    Diagnosis(Diagnosis),
    Crowd(Crowd),
    SentOnce(Once),
    Located(Option<Bookmark>),
    Firing(Vec<Firing>),
    Channel(Box<ChannelStatus>),
    Grants(Vec<Grant>),
}

pub(crate) type Answer = Result<Reply, Error>;

/// Lets a request be repeated when its host went away without answering.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct RequestId {
    pub(crate) client: [u8; 16],
    pub(crate) number: u64,
    /// The client will never repeat a request below this number.
    pub(crate) oldest_open: u64,
}
