//! Where packets are kept: one fixed slot for each of the 32 packets of each of the 4,096 streams.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{ChaCha20Poly1305, KeyInit, Nonce};
use rand::Rng;
use zeroize::Zeroizing;

use crate::PACKET_BYTES;

const COUNTER: usize = 8;
const TAG: usize = 16;
/// Records held in memory while the file cannot be written, as on a full disk.
const MOST_SPILLED: usize = 4096;

/// Numbered slots, each for one record of up to 998 bytes.
pub trait Cache {
    /// Replaces what a slot holds.
    fn put(&mut self, slot: u32, record: &[u8]);
    /// What a slot holds, unless that has been lost.
    fn get(&mut self, slot: u32) -> Option<Vec<u8>>;
}

impl Cache for Box<dyn Cache + Send> {
    fn put(&mut self, slot: u32, record: &[u8]) {
        (**self).put(slot, record);
    }

    fn get(&mut self, slot: u32) -> Option<Vec<u8>> {
        (**self).get(slot)
    }
}

/// For a node that carries only its own few streams.
#[derive(Debug, Default)]
pub struct InMemory(HashMap<u32, Vec<u8>>);

impl Cache for InMemory {
    fn put(&mut self, slot: u32, record: &[u8]) {
        self.0.insert(slot, record.into());
    }

    fn get(&mut self, slot: u32) -> Option<Vec<u8>> {
        self.0.get(&slot).cloned()
    }
}

/// A random-access file under a key that is never written down.
///
/// A slot is a count of writes (8 bytes), then ChaCha20-Poly1305 of the record's length (2), the
/// record and zeros. The nonce is the slot's number and that count, so a record opens nowhere else.
pub struct EncryptedFile {
    file: File,
    cipher: ChaCha20Poly1305,
    writes: u64,
    spilled: BTreeMap<u32, Vec<u8>>,
}

impl EncryptedFile {
    /// Replaces whatever is at `path` with an empty cache.
    pub fn create(path: &Path) -> io::Result<Self> {
        match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        Ok(Self::over(File::options().read(true).write(true).create_new(true).mode(0o600).open(path)?))
    }

    /// A cache in a file that is open to read and write. Nothing that the file holds can be read back.
    pub fn over(file: File) -> Self {
        let mut key = Zeroizing::new([0; 32]);
        rand::rng().fill_bytes(&mut *key);
        Self { file, cipher: ChaCha20Poly1305::new((&*key).into()), writes: 0, spilled: BTreeMap::new() }
    }

    fn write(&mut self, slot: u32, record: &[u8]) -> io::Result<()> {
        self.writes += 1;
        let count = self.writes.to_le_bytes();
        let mut plaintext = [&(record.len() as u16).to_le_bytes(), record].concat();
        plaintext.resize(PACKET_BYTES - COUNTER - TAG, 0);
        let sealed =
            self.cipher.encrypt(&nonce(slot, count), &plaintext[..]).map_err(|_| io::ErrorKind::InvalidInput)?;
        self.file.write_all_at(&[&count[..], &sealed].concat(), offset(slot))
    }
}

fn offset(slot: u32) -> u64 {
    u64::from(slot) * PACKET_BYTES as u64
}

fn nonce(slot: u32, count: [u8; COUNTER]) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..4].copy_from_slice(&slot.to_le_bytes());
    nonce[4..].copy_from_slice(&count);
    nonce.into()
}

impl Cache for EncryptedFile {
    fn put(&mut self, slot: u32, record: &[u8]) {
        let Err(error) = self.write(slot, record) else {
            self.spilled.remove(&slot);
            return;
        };
        match self.spilled.len() {
            0 => tracing::warn!(%error, "cannot write the cache of trees, so it keeps fewer packets; free some space"),
            MOST_SPILLED.. => drop(self.spilled.pop_last()),
            _ => {}
        }
        self.spilled.insert(slot, record.into());
    }

    fn get(&mut self, slot: u32) -> Option<Vec<u8>> {
        if let Some(record) = self.spilled.get(&slot) {
            return Some(record.clone());
        }
        let mut stored = [0; PACKET_BYTES];
        self.file.read_exact_at(&mut stored, offset(slot)).ok()?;
        let (count, sealed) = stored.split_first_chunk()?;
        let plaintext = self.cipher.decrypt(&nonce(slot, *count), sealed).ok()?;
        let (length, record) = plaintext.split_first_chunk()?;
        record.get(..u16::from_le_bytes(*length).into()).map(Vec::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_opens_only_unchanged_in_its_own_slot_and_run() {
        let file = tempfile::tempfile().unwrap();
        let mut cache = EncryptedFile::over(file.try_clone().unwrap());
        (0..3).for_each(|slot| cache.put(slot, &[slot as u8; 984]));
        let mut first = [0; PACKET_BYTES];
        file.read_exact_at(&mut first, 0).unwrap();
        file.write_all_at(&first, offset(1)).unwrap();
        file.write_all_at(b"tampered", offset(2) + 500).unwrap();
        assert_eq!([0, 1, 2, 3].map(|slot| cache.get(slot)), [Some(vec![0; 984]), None, None, None]);
        assert_eq!(EncryptedFile::over(file).get(0), None);
    }

    #[test]
    fn a_file_that_takes_no_writes_loses_no_recent_packet() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut cache = EncryptedFile::over(File::open(file.path()).unwrap());
        for slot in 0..2 * MOST_SPILLED as u32 {
            cache.put(slot, &slot.to_le_bytes());
            assert_eq!(cache.get(slot).unwrap(), slot.to_le_bytes());
        }
        assert_eq!(cache.spilled.len(), MOST_SPILLED);
    }
}
