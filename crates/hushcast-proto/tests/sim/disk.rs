//! Storage in maps, with transactions and a crash at any chosen step.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use hushcast_proto::{Event, MessageId, Note, StateRow, Storage, StorageError, Timestamp};

type Item = Rc<(Vec<u8>, Vec<u8>)>;

#[derive(Clone)]
enum Undo {
    State(Vec<u8>, Option<Vec<u8>>),
    Item((Vec<u8>, u64), Option<Item>),
    Note((Vec<u8>, Vec<u8>), Option<Vec<u8>>),
    Append,
}

#[derive(Clone, Default)]
pub struct Disk {
    states: BTreeMap<Vec<u8>, Vec<u8>>,
    items: BTreeMap<(Vec<u8>, u64), Item>,
    notes: BTreeMap<(Vec<u8>, Vec<u8>), Vec<u8>>,
    pub inbox: Vec<(String, Event)>,
    /// What a driver keeps beside the engine: how far it has fetched, and which envelopes were ours.
    pub fetched: Timestamp,
    pub ours: BTreeSet<usize>,
    /// The number of steps that succeed before the next crash.
    pub crash_in: Option<u32>,
    pub writes: u64,
    undo: Vec<Undo>,
}

impl Disk {
    fn step(&mut self) -> Result<(), StorageError> {
        match self.crash_in.take() {
            Some(0) => return Err(StorageError("crash".into())),
            left => self.crash_in = left.map(|left| left - 1),
        }
        Ok(())
    }

    pub fn commit(&mut self) -> Result<(), StorageError> {
        self.step()?;
        self.writes += self.undo.drain(..).len() as u64;
        Ok(())
    }

    pub fn roll_back(&mut self) {
        while let Some(undo) = self.undo.pop() {
            match undo {
                Undo::State(key, value) => drop(set(&mut self.states, key, value)),
                Undo::Item(key, item) => drop(set(&mut self.items, key, item)),
                Undo::Note(key, value) => drop(set(&mut self.notes, key, value)),
                Undo::Append => drop(self.inbox.pop()),
            }
        }
    }

    pub fn item_bytes(&self) -> usize {
        self.items.values().map(|item| item.1.len()).sum()
    }

    /// How many notes there are, and the bytes of their values.
    pub fn note_sizes(&self) -> (usize, usize) {
        (self.notes.len(), self.notes.values().map(Vec::len).sum())
    }

    pub fn with_identity_of(&self, other: &Self) -> Self {
        let mut copy = self.clone();
        copy.states.extend(other.states.first_key_value().map(|(key, seed)| (key.clone(), seed.clone())));
        copy
    }

    /// A copy with the keys and nothing that was read.
    pub fn keys_only(&self) -> Self {
        Self { states: self.states.clone(), items: self.items.clone(), ..Self::default() }
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

impl Storage for Disk {
    fn states(&mut self) -> Result<Vec<StateRow>, StorageError> {
        Ok(self.states.iter().map(|(key, value)| (key.clone(), value.clone().into())).collect())
    }

    fn put_state(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), StorageError> {
        self.step()?;
        let before = set(&mut self.states, key.to_vec(), value.map(Vec::from));
        self.undo.push(Undo::State(key.to_vec(), before));
        Ok(())
    }

    fn put_item(&mut self, series: &[u8], index: u64, label: &[u8], body: &[u8]) -> Result<(), StorageError> {
        self.step()?;
        let key = (series.to_vec(), index);
        let before = self.items.insert(key.clone(), Rc::new((label.to_vec(), body.to_vec())));
        assert!(before.is_none(), "an item is written once");
        self.undo.push(Undo::Item(key, None));
        Ok(())
    }

    fn label(&mut self, series: &[u8], index: u64) -> Result<Option<Vec<u8>>, StorageError> {
        self.step()?;
        Ok(self.items.get(&(series.to_vec(), index)).map(|item| item.0.clone()))
    }

    fn body(&mut self, series: &[u8], index: u64) -> Result<Option<Vec<u8>>, StorageError> {
        self.step()?;
        Ok(self.items.get(&(series.to_vec(), index)).map(|item| item.1.clone()))
    }

    fn delete_items(&mut self, series: &[u8], index: u64) -> Result<(), StorageError> {
        self.step()?;
        let deleted = self.items.extract_if((series.to_vec(), 0)..(series.to_vec(), index), |_, _| true);
        self.undo.extend(deleted.map(|(key, item)| Undo::Item(key, Some(item))));
        Ok(())
    }

    fn notes(&mut self, book: &[u8], first: &[u8], most: usize) -> Result<Vec<Note>, StorageError> {
        self.step()?;
        let notes = self.notes.range((book.to_vec(), first.to_vec())..).take_while(|((found, _), _)| found == book);
        Ok(notes.take(most).map(|((_, key), value)| (key.clone(), value.clone())).collect())
    }

    fn put_note(&mut self, book: &[u8], key: &[u8], value: Option<(&[u8], Timestamp)>) -> Result<(), StorageError> {
        self.step()?;
        let key = (book.to_vec(), key.to_vec());
        let before = set(&mut self.notes, key.clone(), value.map(|(value, _)| value.to_vec()));
        self.undo.push(Undo::Note(key, before));
        Ok(())
    }

    fn append(&mut self, channel: &str, event: &Event) -> Result<(), StorageError> {
        self.step()?;
        self.inbox.push((channel.into(), event.clone()));
        self.undo.push(Undo::Append);
        Ok(())
    }

    fn holds(&mut self, channel: &str, id: &MessageId) -> Result<bool, StorageError> {
        self.step()?;
        Ok(self.inbox.iter().any(|(name, event)| name == channel && matches!(event, Event::Message(m) if m.id == *id)))
    }
}
