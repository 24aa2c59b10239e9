//! Entry points for the fuzz targets.

use bytes::Bytes;

use super::{
    Bootstrap, Enr, EnrTree,
    book::{Book, Source},
    dns, exchange,
    record::{Signed, signing_key},
};
use crate::Config;

/// Signs a record whose fields are these: each a key, a colon and a value.
pub fn sign<'a>(config: &Config, fields: impl Iterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
    let mut builder = Signed::builder();
    for field in fields {
        let (key, value) = field.split_at(field.iter().position(|&byte| byte == b':')?);
        builder.add_value(key, &&value[1..]);
    }
    Some(alloy_rlp::encode(builder.build(&signing_key(&config.key).ok()?).ok()?))
}

fn learn(config: &Config, records: Vec<Enr>) -> bool {
    let mut book = Book::new(config, true);
    for record in &records {
        let _ = (record.shards(), record.capabilities(), record.to_string());
        book.learn(&Bootstrap::Enr(record.clone()), Source::Exchange);
    }
    records.iter().any(|record| !record.addresses().is_empty())
}

pub(crate) fn record(config: &Config, rlp: &[u8]) -> bool {
    learn(config, Vec::from_iter(Enr::from_rlp(rlp)))
}

pub(crate) fn exchange(config: &Config, frame: Bytes) -> bool {
    exchange::answer(frame.clone(), |_| Vec::new());
    learn(config, exchange::decode_records(frame, 3).unwrap_or_default())
}

pub(crate) fn dns(tree: &EnrTree, text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| dns::fuzz(tree, text))
}
