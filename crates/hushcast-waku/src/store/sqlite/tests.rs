use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use super::*;
use crate::store::suite::{self, archive_suite, everything, fill, hashes};

fn filled(path: Option<&Path>, count: i64, size: usize) -> (Sqlite, Vec<Record>) {
    let mut archive = Sqlite::open(path).unwrap();
    let records = fill(&mut archive, count, size);
    (archive, records)
}

archive_suite!((Sqlite::open(None).unwrap(), ()));

#[test]
fn work_for_a_query_does_not_grow_with_the_archive() {
    suite::work_does_not_grow(|count| {
        let (mut archive, records) = filled(None, count, 8);
        let steps = Arc::new(AtomicU64::new(0));
        let counter = steps.clone();
        let count_step = move || counter.fetch_add(1, Ordering::Relaxed) == u64::MAX;
        archive.db.progress_handler(1, Some(count_step)).unwrap();
        let measure = |selection| {
            archive.query(selection).unwrap();
            steps.swap(0, Ordering::Relaxed)
        };
        suite::typical_selections(&records).iter().map(measure).collect()
    });
}

#[test]
fn file_is_compact_and_shrinks_to_a_size_limit() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("store.db");
    let (archive, records) = filled(Some(&path), 6000, 1024);
    drop(archive);
    let size = || fs::metadata(&path).unwrap().len();
    assert!(size() < 6000 * 1550, "{} bytes a message", size() / 6000);

    let mut archive = Sqlite::open(Some(&path)).unwrap();
    while archive.trim(Retention::Size(2 << 20), 0).unwrap() {}
    let kept = everything(&mut archive);
    assert!(kept.len() > 1000 && hashes(&records).ends_with(&kept), "{} kept", kept.len());
    drop(archive);
    assert!(size() <= 3 << 20, "{} bytes", size());
}

#[test]
fn newer_foreign_and_damaged_files_are_refused_untouched() {
    let directory = tempfile::tempdir().unwrap();
    let [newer, foreign, damaged] = ["newer", "foreign", "damaged"].map(|name| directory.path().join(name));
    Sqlite::open(Some(&newer)).unwrap().db.pragma_update(None, "user_version", 2).unwrap();
    Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE other (x)").unwrap();
    fs::write(&damaged, [7; 5000]).unwrap();

    for (path, cause) in [(newer, "has format 2"), (foreign, "another kind"), (damaged, "not a database")] {
        let before = fs::read(&path).unwrap();
        let error = Sqlite::open(Some(&path)).err().unwrap().to_string();
        assert!(error.contains(cause) && error.contains(path.to_str().unwrap()), "{error}");
        assert!(fs::read(&path).unwrap() == before);
    }
}

#[cfg(unix)]
#[test]
fn files_are_private() {
    use std::os::unix::fs::PermissionsExt;

    let directory = tempfile::tempdir().unwrap();
    let _open = filled(Some(&directory.path().join("store.db")), 1, 8);
    let mode = |file: std::io::Result<fs::DirEntry>| file.unwrap().metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(fs::read_dir(&directory).unwrap().map(mode).collect::<Vec<_>>(), [0o600; 3]);
}
