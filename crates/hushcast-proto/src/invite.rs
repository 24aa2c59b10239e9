//! The invite code: `hush1`, then in base32 a version, a length, the contents and a checksum.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use data_encoding::BASE32_NOPAD;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::ids::ConversationId;
use crate::{Secret, StreamKey, Timestamp, codec};

const PREFIX: &str = "hush1";
const VERSION: u8 = 1;
const HEADER: usize = 3;
const CHECKSUM: usize = 4;
/// Whole groups of base32, so that every character counts in full.
const GROUP: usize = 5;
/// More would make a code too long to pass around.
pub(crate) const MOST_ADDRESSES: usize = 8;
pub(crate) const LONGEST_ADDRESS: usize = 512;

/// Names an invite without giving it away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InviteId([u8; 8]);

impl InviteId {
    pub(crate) fn of(psk: &Secret) -> Self {
        Self(psk.derive_bytes("invite/id", &[]))
    }
}

impl fmt::Display for InviteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        data_encoding::HEXLOWER.encode_write(&self.0, f)
    }
}

/// The Waku network on which an invite is answered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rendezvous {
    /// The cluster's number.
    pub cluster: u16,
    /// How many shards it has.
    pub shard_count: u16,
    /// Nodes to dial, as binary multiaddrs.
    pub addresses: Vec<Vec<u8>>,
    /// Its rate limits, if it has any.
    pub rln: Option<RlnTerms>,
}

/// What a joiner has to know of a network's RLN. Where the inviter reads the group is its own affair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RlnTerms {
    /// The length of an epoch.
    pub epoch_seconds: NonZeroU32,
    /// The chain's id and the registry's address. `None` where the members are listed in a file.
    pub registry: Option<(u64, [u8; 20])>,
}

/// All that a joiner needs. Whoever holds one can join, so `Debug` leaves the secret out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invite {
    pub(crate) channel: String,
    pub(crate) rendezvous: Rendezvous,
    pub(crate) pass: Pass,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Pass {
    Handshake(HandshakePass),
    Feed(FeedPass),
}

/// To a pair or a group, whose owner has to answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HandshakePass {
    pub(crate) conversation: ConversationId,
    pub(crate) psk: Secret,
    /// The first frame of the handshake, which saves the joiner a round trip.
    pub(crate) opening: Vec<u8>,
    pub(crate) expires: Timestamp,
    pub(crate) buckets: NonZeroU32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FeedPass {
    pub(crate) key: StreamKey,
    /// For a poster.
    pub(crate) seed: Option<Secret>,
    pub(crate) owner: String,
    pub(crate) member: Option<String>,
}

/// Why a code cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum InviteError {
    /// It lacks the prefix.
    #[error("this is not an invite: a code starts with \"hush1\"; copy it from the start")]
    NotAnInvite,
    /// It holds a character that no code has.
    #[error("the invite is mistyped: character {position}, {character:?}, cannot be part of a code; copy it again")]
    Character {
        /// Counted from 1, without white space.
        position: usize,
        /// What stands there.
        character: char,
    },
    /// It is shorter than it says.
    #[error("the invite is cut off: it ends after {0} characters; copy all of it, and quote it if it spans lines")]
    CutOff(usize),
    /// Its checksum does not match.
    #[error("the invite is mistyped: its checksum does not match; copy it again")]
    Checksum,
    /// A later release made it.
    #[error("the invite has format version {0}, and this hushcast reads version 1; upgrade it")]
    Version(u8),
}

impl Invite {
    /// The code to hand to the joiner.
    pub fn code(&self) -> Zeroizing<String> {
        let contents = codec::encode_secret(self);
        let length = (HEADER + contents.len() + CHECKSUM).next_multiple_of(GROUP);
        let mut bytes = Zeroizing::new(Vec::with_capacity(length));
        bytes.push(VERSION);
        bytes.extend((length as u16).to_be_bytes());
        bytes.extend(contents.iter());
        bytes.resize(length - CHECKSUM, 0);
        let checksum = Sha256::digest(&*bytes);
        bytes.extend(&checksum[..CHECKSUM]);

        let mut code = Zeroizing::new(String::with_capacity(PREFIX.len() + 2 * length));
        code.push_str(PREFIX);
        BASE32_NOPAD.encode_append(&bytes, &mut code);
        code.make_ascii_lowercase();
        code
    }

    /// Its public name.
    pub fn id(&self) -> InviteId {
        match &self.pass {
            Pass::Handshake(pass) => InviteId::of(&pass.psk),
            Pass::Feed(pass) => InviteId(crate::secret::prefix(&pass.key.0)),
        }
    }

    /// The stream that it leads to, if it is a feed's.
    pub fn feed(&self) -> Option<StreamKey> {
        match &self.pass {
            Pass::Handshake(_) => None,
            Pass::Feed(pass) => Some(pass.key),
        }
    }

    /// The channel's name in the inviter's home.
    pub fn channel(&self) -> &str {
        &self.channel
    }

    /// Where the inviter is to be found.
    pub fn rendezvous(&self) -> &Rendezvous {
        &self.rendezvous
    }

    /// For sending the joiner to other nodes than the inviter's.
    pub fn rendezvous_mut(&mut self) -> &mut Rendezvous {
        &mut self.rendezvous
    }
}

/// What mail clients and chat programs put into and around a long word.
fn is_decoration(character: char) -> bool {
    character.is_whitespace()
        || "<>\"'`-=.\u{ad}\u{200b}\u{2060}\u{feff}\u{2018}\u{2019}\u{201c}\u{201d}".contains(character)
}

impl FromStr for Invite {
    type Err = InviteError;

    fn from_str(text: &str) -> Result<Self, InviteError> {
        let mut code = Zeroizing::new(String::with_capacity(text.len()));
        code.extend(text.chars().filter(|&c| !is_decoration(c)).map(|c| c.to_ascii_uppercase()));
        let body = code.strip_prefix(&PREFIX.to_ascii_uppercase()).ok_or(InviteError::NotAnInvite)?;
        let foreign = |(_, c): &(usize, char)| !matches!(c, 'A'..='Z' | '2'..='7');
        if let Some((at, character)) = body.chars().enumerate().find(foreign) {
            let character = character.to_ascii_lowercase();
            return Err(InviteError::Character { position: PREFIX.len() + at + 1, character });
        }

        let whole_groups = &body.as_bytes()[..body.len() / 8 * 8];
        let bytes = Zeroizing::new(BASE32_NOPAD.decode(whole_groups).map_err(|_| InviteError::Checksum)?);
        let cut_off = InviteError::CutOff(code.len());
        let (&[version, high, low], _) = bytes.split_first_chunk().ok_or(cut_off.clone())?;
        let (signed, checksum) = bytes.split_last_chunk::<CHECKSUM>().ok_or(cut_off.clone())?;
        if whole_groups.len() < body.len() || !Sha256::digest(signed).starts_with(checksum) {
            let short = bytes.len() < usize::from(u16::from_be_bytes([high, low]));
            return Err(if short { cut_off } else { InviteError::Checksum });
        }
        if version != VERSION {
            return Err(InviteError::Version(version));
        }
        signed.get(HEADER..).and_then(codec::decode).ok_or(InviteError::Checksum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code() -> String {
        let pass = Pass::Handshake(HandshakePass {
            conversation: ConversationId([1; 16]),
            psk: Secret::from([2; 32]),
            opening: vec![3; 75],
            expires: 1_800_000_000_000,
            buckets: NonZeroU32::MIN,
        });
        let rendezvous = Rendezvous { cluster: 7, shard_count: 8, addresses: vec![vec![4; 50]], rln: None };
        Invite { channel: "ops".into(), rendezvous, pass }.code().to_string()
    }

    #[test]
    fn survives_a_mail_client() {
        let code = code();
        let lines: Vec<_> = code.as_bytes().chunks(61).map(String::from_utf8_lossy).collect();
        for text in [
            format!("  {code} \r\n"),
            format!("\u{feff}“{}”.", code.to_uppercase()),
            lines.join("\r\n"),
            lines.join("=\n"),
            lines.join("\u{a0}\u{200b}"),
            format!("> {}", lines.join("\n> ")),
        ] {
            assert_eq!(*text.parse::<Invite>().unwrap().code(), code, "{text}");
        }
    }

    #[test]
    fn every_cut_is_named() {
        let code = code();
        for length in PREFIX.len()..code.len() {
            assert_eq!(code[..length].parse::<Invite>().unwrap_err(), InviteError::CutOff(length));
        }
        assert_eq!(code[1..].parse::<Invite>().unwrap_err(), InviteError::NotAnInvite);
    }

    #[test]
    fn every_typo_is_refused() {
        let code = code();
        // A typo in the length field cannot be told from a cut.
        let length_field = PREFIX.len() + 1..PREFIX.len() + 5;
        for at in PREFIX.len()..code.len() {
            let mut typo = code.clone();
            typo.replace_range(at..=at, if &code[at..=at] == "a" { "b" } else { "a" });
            let error = typo.parse::<Invite>().unwrap_err();
            assert!(error == InviteError::Checksum || length_field.contains(&at), "{at}: {error}");
        }
        let error = format!("{}0{}", &code[..9], &code[10..]).parse::<Invite>().unwrap_err();
        assert_eq!(error, InviteError::Character { position: 10, character: '0' });
        assert_eq!(format!("{code}a").parse::<Invite>().unwrap_err(), InviteError::Checksum);
    }
}
