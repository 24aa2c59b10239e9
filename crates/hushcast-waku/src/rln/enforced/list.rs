//! A group that is a file, with a line for each member.
//!
//! The valid roots are those of the list and of the list without its last few lines. So a copy that
//! lacks the newest members still works, and a member whose line is gone is in no valid root.

use std::{collections::HashMap, fs::File, io::Read, path::PathBuf, time::Duration};

use hushcast_rln::{Field, Tree, leaf};

use super::group::{Reading, Source, WINDOW};
use crate::{
    Credential, RlnError,
    rln::{config::from_hex, credential::LINE_PREFIX},
};

const MOST_MEMBERS: usize = 1 << 16;
const LARGEST_FILE: u64 = 16 << 20;

type Member = (Field, u16);

pub(super) struct List {
    path: PathBuf,
    last_read: Option<Vec<u8>>,
}

impl List {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, last_read: None }
    }

    fn bytes(&self) -> Result<Vec<u8>, String> {
        // Opening a pipe could wait for ever, and it could not be read twice.
        if !self.path.metadata().map_err(|error| error.to_string())?.is_file() {
            return Err("it is not a file".into());
        }
        let mut bytes = Vec::new();
        let read = File::open(&self.path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
        match read.map_err(|error| error.to_string())? as u64 {
            ..=LARGEST_FILE => Ok(bytes),
            _ => Err(format!("it is over {} MiB", LARGEST_FILE >> 20)),
        }
    }
}

impl Source for List {
    fn interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn read(&mut self, credential: Option<&Credential>, anew: bool) -> Result<Option<Reading>, RlnError> {
        let unusable = |cause| RlnError::List { path: self.path.clone(), cause };
        let bytes = self.bytes().map_err(unusable)?;
        if !anew && self.last_read.as_ref() == Some(&bytes) {
            return Ok(None);
        }
        let own = credential.and_then(|credential| Field::from_be(credential.commitment));
        let reading = reading(&parse(&bytes).map_err(unusable)?, own);
        self.last_read = Some(bytes);
        Ok(reading)
    }
}

fn reading(members: &[Member], own: Option<Field>) -> Option<Reading> {
    let leaves: Vec<_> = members.iter().map(|&(commitment, limit)| leaf(commitment, limit)).collect();
    let (early, late) = leaves.split_at(leaves.len().saturating_sub(WINDOW));
    let mut tree = Tree::new(early)?;
    let roots = late.iter().map(|&leaf| tree.push(leaf)).collect::<Option<_>>()?;
    let place = (0..).zip(members).find(|(_, (commitment, _))| Some(*commitment) == own);
    let place = place.and_then(|(index, &(_, limit))| Some((limit, tree.path(index)?)));
    Some(Reading { roots, members: Some(members.len()), chain_id: None, place })
}

fn parse(bytes: &[u8]) -> Result<Vec<Member>, String> {
    // What counts is ASCII, so this also reads UTF-16, and comments in any encoding.
    let text = String::from_utf8_lossy(bytes).replace(['\0', '\u{feff}', '\u{fffd}'], "").replace("\r\n", "\n");
    let (mut members, mut seen) = (Vec::new(), HashMap::new());
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        let entry = line.split('#').next().unwrap_or_default().trim();
        if entry.is_empty() {
            continue;
        }
        let (commitment, limit) = member(entry).ok_or_else(|| {
            format!("line {number} is not one member's line, like {LINE_PREFIX}0x…:100; begin a comment with #")
        })?;
        match seen.insert(commitment, (number, limit)) {
            None => members.push((commitment, limit)),
            Some((_, same)) if same == limit => {}
            Some((first, _)) => return Err(format!("lines {first} and {number} give one member two limits; keep one")),
        }
        if members.len() > MOST_MEMBERS {
            return Err(format!("it has more than {MOST_MEMBERS} members"));
        }
    }
    Ok(members)
}

fn member(entry: &str) -> Option<Member> {
    let (commitment, limit) = entry.strip_prefix(LINE_PREFIX)?.split_once(':')?;
    Some((Field::from_be(from_hex(commitment)?.try_into().ok()?)?, limit.parse().ok().filter(|&limit| limit > 0)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(number: u32) -> String {
        format!("rln1:0x{number:064x}:10")
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let (a, b) = (line(0xa), line(0xb));
        let clean = parse(format!("{a}\n{b}\n").as_bytes()).unwrap();
        assert_eq!(clean.len(), 2);
        let windows = format!("\u{feff}{a}\r\n{b}\r\n");
        for saved in [
            windows.clone().into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            format!("# ops\n\n  {a}\t# web1\n\u{feff}{b}\u{a0} \n{a}").into_bytes(),
            format!("{a}\r{}", b.replace("b:", "B:")).into_bytes(),
            [a.as_bytes(), b" # caf\xe9\n", b.as_bytes()].concat(),
        ] {
            assert_eq!(parse(&saved).unwrap(), clean);
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        let (a, b) = (line(1), line(2));
        let past_the_field = format!("rln1:0x{}:1", "f".repeat(64));
        for bad in [&b[..70], &b.replace(":10", ":0"), &b.replace(":10", ":65536"), &b.repeat(2), &past_the_field] {
            assert!(parse(format!("{a}\r\n{bad}").as_bytes()).unwrap_err().starts_with("line 2 "), "{bad}");
        }
        assert!(parse(format!("{a}\n{a}0").as_bytes()).unwrap_err().starts_with("lines 1 and 2"));
    }

    #[test]
    fn a_copy_stays_valid_for_49_additions_and_no_removal() {
        let members: Vec<_> = (1..=60).map(|number| member(&line(number)).unwrap()).collect();
        let roots = |members: &[Member]| reading(members, None).unwrap().roots;
        let of_ten = *roots(&members[..10]).last().unwrap();
        assert!(roots(&members[..59]).contains(&of_ten));
        assert!(!roots(&members).contains(&of_ten));
        assert!(!roots(&[&members[..9], &members[10..20]].concat()).contains(&of_ten));
        assert!(roots(&[]).is_empty());
    }
}
