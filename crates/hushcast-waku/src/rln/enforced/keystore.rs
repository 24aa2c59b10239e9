//! nwaku's keystore: JSON, with each credential encrypted as in an Ethereum key file.

use std::{collections::BTreeMap, num::NonZeroU32};

use aes::{
    Aes128,
    cipher::{KeyIvInit, StreamCipher},
};
use hushcast_rln::Identity;
use ring::pbkdf2;
use serde::Deserialize;
use sha3::{Digest, Keccak256};
use zeroize::Zeroizing;

use crate::{Credential, KeystoreError, Registration, rln::config::from_hex};

const APPLICATION: &str = "waku-rln-relay";
const VERSION: &str = "0.2";
/// Twenty times what nwaku uses.
const MOST_ROUNDS: u32 = 20_000_000;

/// A file may hold several, one for each application.
#[derive(Deserialize)]
struct Keystore {
    application: String,
    version: String,
    credentials: serde_json::Value,
}

#[derive(Deserialize)]
struct Entry {
    crypto: Crypto,
}

#[derive(Deserialize)]
struct Crypto {
    cipher: String,
    cipherparams: CipherParameters,
    ciphertext: String,
    kdf: String,
    kdfparams: KdfParameters,
    mac: String,
}

#[derive(Deserialize)]
struct CipherParameters {
    iv: String,
}

#[derive(Deserialize)]
struct KdfParameters {
    c: Option<NonZeroU32>,
    prf: Option<String>,
    salt: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Membership {
    membership_contract: Place,
    tree_index: u32,
    identity_credential: Secrets,
    user_message_limit: u16,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    chain_id: String,
    address: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Secrets {
    id_secret_hash: [u8; 32],
    id_commitment: [u8; 32],
}

fn malformed(cause: impl ToString) -> KeystoreError {
    KeystoreError::Format(cause.to_string())
}

impl Credential {
    /// The one credential in a keystore that the password opens and that is `wanted`. It blocks for a
    /// moment for each that the keystore holds.
    pub fn from_keystore(
        file: &[u8],
        password: &str,
        wanted: impl Fn(&Registration) -> bool,
    ) -> Result<Self, KeystoreError> {
        let mut opened = Vec::new();
        for entry in entries(file)? {
            opened.extend(entry.crypto.open(password)?.map(|plaintext| credential(&plaintext)).transpose()?);
        }
        let places: Vec<_> = opened.iter().filter_map(|credential| credential.registration).collect();
        opened.retain(|credential| credential.registration.as_ref().is_some_and(&wanted));
        match opened.pop().filter(|_| opened.is_empty()) {
            Some(only) => Ok(only),
            None if places.is_empty() => Err(KeystoreError::Password),
            None => Err(KeystoreError::Choice(places)),
        }
    }
}

fn entries(file: &[u8]) -> Result<Vec<Entry>, KeystoreError> {
    // All that counts is ASCII, so this drops a byte order mark, and reads UTF-16.
    let file: Vec<u8> = file.iter().copied().filter(|byte| (1..128).contains(byte)).collect();
    let mut entries = Vec::new();
    for keystore in serde_json::Deserializer::from_slice(&file).into_iter::<Keystore>() {
        let keystore = keystore.map_err(|error| malformed(format!("line {} is not as expected", error.line())))?;
        if keystore.application == APPLICATION {
            if keystore.version != VERSION {
                return Err(malformed(format!("it has version {:?}, and not {VERSION}", keystore.version)));
            }
            entries
                .extend(BTreeMap::<String, Entry>::deserialize(keystore.credentials).map_err(malformed)?.into_values());
        }
    }
    if entries.is_empty() { Err(malformed("it holds no credential")) } else { Ok(entries) }
}

impl Crypto {
    /// `None` under the wrong password.
    fn open(&self, password: &str) -> Result<Option<Zeroizing<Vec<u8>>>, KeystoreError> {
        let KdfParameters { c, prf, salt } = &self.kdfparams;
        let usual = (&*self.cipher, &*self.kdf, prf.as_deref()) == ("aes-128-ctr", "pbkdf2", Some("hmac-sha256"));
        let rounds = c.filter(|rounds| usual && rounds.get() <= MOST_ROUNDS);
        let rounds = rounds.ok_or_else(|| malformed("it is not encrypted with PBKDF2-SHA256 and AES-128-CTR"))?;
        let bytes = |hex: &str| from_hex(hex).ok_or_else(|| malformed("a field is not hexadecimal"));

        let mut key = Zeroizing::new([0; 32]);
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, &bytes(salt)?, password.as_bytes(), &mut *key);
        let mut text = Zeroizing::new(bytes(&self.ciphertext)?);
        if Keccak256::new().chain_update(&key[16..]).chain_update(&*text).finalize()[..] != bytes(&self.mac)?[..] {
            return Ok(None);
        }
        let cipher = ctr::Ctr128BE::<Aes128>::new_from_slices(&key[..16], &bytes(&self.cipherparams.iv)?);
        cipher.map_err(|_| malformed("its IV is not 16 bytes"))?.apply_keystream(&mut text);
        Ok(Some(text))
    }
}

/// Its errors quote nothing, since the text is secret.
fn credential(plaintext: &[u8]) -> Result<Credential, KeystoreError> {
    let read = || {
        let membership: Membership = serde_json::from_slice(plaintext).ok()?;
        let Membership { membership_contract: place, identity_credential: secrets, .. } = membership;
        let identity = Identity::from_le(&Zeroizing::new(secrets.id_secret_hash))?;
        let chain_id = match place.chain_id.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => place.chain_id.parse(),
        };
        let registration = Registration {
            chain_id: chain_id.ok()?,
            contract: place.address.parse().ok()?,
            index: membership.tree_index,
        };
        (identity.commitment().to_le() == secrets.id_commitment).then(|| Credential {
            registration: Some(registration),
            ..Credential::of(&identity, membership.user_message_limit)
        })
    };
    read().ok_or_else(|| malformed("a credential in it is damaged"))
}

#[cfg(test)]
mod tests {
    use data_encoding::HEXUPPER;
    use serde_json::{Value, json};

    use super::*;

    fn entry(credential: &Credential, index: u32, password: &str) -> Value {
        let commitment: Vec<_> = credential.commitment.iter().rev().collect();
        let plaintext = json!({
            "membershipContract": { "chainId": "1337", "address": format!("0x{:040x}", 7) }, "treeIndex": index,
            "identityCredential": { "idSecretHash": *credential.secret, "idCommitment": commitment },
            "userMessageLimit": credential.limit,
        });
        let (mut key, mut text) = ([0; 32], plaintext.to_string().into_bytes());
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, NonZeroU32::MIN, &[1], password.as_bytes(), &mut key);
        ctr::Ctr128BE::<Aes128>::new_from_slices(&key[..16], &[0; 16]).unwrap().apply_keystream(&mut text);
        let mac = Keccak256::new().chain_update(&key[16..]).chain_update(&text).finalize();
        json!({ "crypto": {
            "cipher": "aes-128-ctr", "cipherparams": { "iv": "00".repeat(16) }, "ciphertext": HEXUPPER.encode(&text),
            "kdf": "pbkdf2", "kdfparams": { "c": 1, "prf": "hmac-sha256", "salt": "01" }, "mac": HEXUPPER.encode(&mac),
        }})
    }

    #[test]
    fn password_and_index_pick_one_credential() {
        let [a, b, c] = [1, 2, 3].map(|limit| Credential::generate(limit).unwrap());
        let credentials = json!({ "a": entry(&a, 0, "one"), "b": entry(&b, 1, "two"), "c": entry(&c, 2, "two") });
        let file = json!({ "application": APPLICATION, "version": VERSION, "credentials": credentials });
        for file in [file.to_string(), format!("\u{feff}{file:#}\r\n")] {
            let open = |password, index: Option<u32>| {
                let wanted = |place: &Registration| index.is_none_or(|index| index == place.index);
                Credential::from_keystore(file.as_bytes(), password, wanted).map(|credential| credential.line())
            };
            assert_eq!((open("one", None), open("two", Some(2))), (Ok(a.line()), Ok(c.line())));
            assert_eq!(open("three", None), Err(KeystoreError::Password));
            assert!(matches!(open("two", None), Err(KeystoreError::Choice(places)) if places.len() == 2));
        }
        for file in ["", "{}", "rln1:", &file.to_string().replace("pbkdf2", "scrypt"), &file.to_string()[..99]] {
            let opened = Credential::from_keystore(file.as_bytes(), "one", |_| true);
            assert!(matches!(opened, Err(KeystoreError::Format(_))), "{file}");
        }
    }
}
