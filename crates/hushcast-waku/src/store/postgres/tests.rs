use std::thread;

use hushcast_testkit::Postgres as Server;

use super::*;
use crate::store::suite::{self, archive_suite, everything, fill, hashes, record};

/// The server lives as long as the second half.
fn empty() -> (Postgres, Server) {
    let server = Server::start().unwrap();
    (open(&server.url()).unwrap(), server)
}

fn open(url: &str) -> Result<Postgres, ArchiveError> {
    Postgres::open(&url.parse().unwrap())
}

fn number(archive: &mut Postgres, query: &str) -> u64 {
    archive.db.rows(query, &[]).unwrap()[0].get::<_, i64>(0).unsigned_abs()
}

archive_suite!(empty(), ignore = "needs PostgreSQL");

#[test]
#[ignore = "needs PostgreSQL"]
fn work_for_a_query_does_not_grow_with_the_archive() {
    for statistics in ["SELECT", "ANALYZE"] {
        suite::work_does_not_grow(|count| {
            let (mut archive, _server) = empty();
            let selections = suite::typical_selections(&fill(&mut archive, count, 8));
            archive.db.rows(statistics, &[]).unwrap();
            archive.db.rows("BEGIN", &[]).unwrap();
            let rows_read = "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
                             WHERE relname LIKE 'hushcast%'";
            let measure = |selection| {
                let before = number(&mut archive, rows_read);
                archive.query(selection).unwrap();
                number(&mut archive, rows_read) - before
            };
            selections.iter().map(measure).collect()
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_that_start_write_and_trim_together_keep_exactly_the_newest() {
    let server = Server::start().unwrap();
    thread::scope(|scope| {
        for node in 0..4 {
            let url = server.url();
            scope.spawn(move || {
                let mut archive = open(&url).unwrap();
                for batch in 0..30 {
                    let mut records: Vec<_> = (batch * 99..batch * 99 + 99).map(|number| record(number, 8)).collect();
                    records.rotate_left(node * 25);
                    archive.insert(&records).unwrap();
                    archive.trim(Retention::Capacity(300), 0).unwrap();
                }
            });
        }
    });
    let mut archive = open(&server.url()).unwrap();
    while archive.trim(Retention::Capacity(300), 0).unwrap() {}
    assert_eq!(everything(&mut archive), hashes(&suite::sorted(2970, 8)[2670..]));
    assert_eq!(number(&mut archive, "SELECT messages FROM hushcast_store"), 300);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn totals_follow_what_an_operator_removes() {
    let (mut archive, _server) = empty();
    fill(&mut archive, 30, 8);
    for (change, left) in [("DELETE FROM hushcast_messages WHERE timestamp > 2", 9), ("TRUNCATE hushcast_messages", 0)]
    {
        archive.db.rows(change, &[]).unwrap();
        assert_eq!(number(&mut archive, "SELECT messages FROM hushcast_store"), left);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn refusals_name_the_database_and_the_cause_but_never_the_password() {
    let (mut archive, server) = empty();
    archive.db.rows("UPDATE hushcast_store SET format = 2", &[]).unwrap();
    let url = server.url();
    for (url, cause) in [
        (url.clone(), "/postgres has format 2"),
        (url.replace(Server::PASSWORD, &Server::PASSWORD.repeat(2)), "password authentication failed"),
        (format!("{url}x"), "\"postgresx\" does not exist"),
        (format!("{url}?{}=1", Server::PASSWORD), "must look like"),
        (format!("{url}?sslrootcert=/nowhere"), "sslrootcert"),
    ] {
        let error = open(&url).err().unwrap();
        assert!(
            error.to_string().contains(cause) && !format!("{error} {error:?}").contains(Server::PASSWORD),
            "{error}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_is_used_when_offered_and_checked_when_required() {
    let server = Server::start().unwrap();
    let encrypted = |options: &str| {
        let query = "SELECT count(*) FROM pg_stat_ssl WHERE ssl AND pid = pg_backend_pid()";
        open(&format!("{}?{options}", server.url())).map(|mut archive| number(&mut archive, query) == 1)
    };
    assert!(encrypted("").unwrap());
    assert!(!encrypted("sslmode=disable").unwrap());
    assert!(encrypted(&format!("sslrootcert={}&sslmode=verify-full", server.certificate().display())).unwrap());
    let error = encrypted("sslmode=require").unwrap_err().to_string();
    assert!(error.contains("invalid peer certificate"), "{error}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn size_limit_counts_about_what_messages_take_on_disk() {
    let (mut archive, _server) = empty();
    fill(&mut archive, 10_000, 1024);
    let actual = number(&mut archive, "SELECT pg_total_relation_size('hushcast_messages')") / 10_000;
    let counted = number(&mut archive, "SELECT bytes FROM hushcast_store") / 10_000 + ROW_OVERHEAD;
    println!("a message takes {actual} bytes, and counts as {counted}");
    assert!(actual.abs_diff(counted) < counted / 8);
}
