//! Stores that forget, disagree or hang; writers that go quiet or come back from a backup.

use crate::support::*;

fn numbered(range: std::ops::RangeInclusive<u32>) -> Vec<String> {
    range.map(|number| format!("line {number}")).collect()
}

fn send_each(writer: &Home, texts: &[String]) {
    texts.iter().for_each(|text| _ = writer.ok(&["send", "ops", text]));
}

/// Starts a node again where it was, with an empty store.
fn with_history_lost(hub: &Home, up: Up) -> Up {
    let bind = up.bind();
    assert_eq!(up.process.stop(), Some(0));
    std::fs::remove_file(hub.path.join("archive.db")).unwrap();
    hub.up_on(&bind, &[])
}

#[test]
fn two_stores_with_a_half_each_and_the_writer_gone() {
    for kind in ["group", "pair"] {
        let hubs = [Home::new(), Home::new()];
        let mut ups = hubs.each_ref().map(|hub| Some(hub.up(&[])));
        let addresses = ups.each_ref().map(|up| up.as_ref().unwrap().address.clone());
        let binds = ups.each_ref().map(|up| up.as_ref().unwrap().bind());
        let (writer, reader) = writer_and_reader(&[&addresses[0], &addresses[1]], &[], kind);
        for (away, lines) in [(0, 1..=5), (1, 6..=10), (0, 11..=15)] {
            ups[away] = None;
            send_each(&writer, &numbered(lines));
            ups[away] = Some(hubs[away].up_on(&binds[away], &[]));
        }
        assert_eq!(reader.news(), numbered(1..=15));
    }
}

#[test]
fn a_store_that_hangs_holds_nothing_up() {
    let hubs = [Home::new(), Home::new()];
    let ups = hubs.each_ref().map(|hub| hub.up(&[]));
    let (writer, reader) = writer_and_reader(&[&ups[0].address, &ups[1].address], &[], "group");
    let _connected = [writer.up(&[]), reader.up(&[])];
    ups[0].process.signal("-STOP");
    writer.ok(&["send", "ops", "through the other", "--wait", "delivered"]);
    assert_eq!(reader.news(), ["through the other"]);
}

#[test]
fn past_the_stores_retention_the_writer_repairs() {
    for lost in [1, 1000] {
        let hub = Home::new();
        let middle = hub.up(&["--retention", "time:1s"]);
        let (writer, reader) = writer_and_reader(&[&middle.address], &[], "group");
        let _writer = writer.up(&["--no-store"]);
        for text in numbered(1..=lost) {
            writer.ok(&["send", "ops", &text, "--wait", "stored"]);
        }
        let _middle = with_history_lost(&hub, middle);
        let listener = reader.start(&["listen", "ops", "--json"]);
        numbered(1..=lost).into_iter().for_each(|text| assert_eq!(brief(&listener.event()), text));
    }
}

#[test]
fn with_the_writer_gone_too_the_gap_is_exact_and_what_comes_after_is_late() {
    let hub = Home::new();
    let middle = hub.up(&[]);
    let (writer, reader) = writer_and_reader(&[&middle.address], &[], "group");
    reader.ok(&["set", "ops", "--gap-wait", "1s"]);
    send_each(&writer, &numbered(1..=1));
    assert_eq!(reader.news(), ["line 1"]);
    send_each(&writer, &numbered(2..=4));
    let middle = with_history_lost(&hub, middle);
    send_each(&writer, &numbered(5..=5));
    assert_eq!(reader.news(), ["gap 2-4", "line 5"]);

    // The writer's last run repairs what it was asked for, and its head outlives its last message.
    writer.ok(&["flush"]);
    assert_eq!(reader.news(), ["line 2 (late)", "line 3 (late)", "line 4 (late)"]);
    send_each(&writer, &numbered(6..=6));
    let _middle = with_history_lost(&hub, middle);
    writer.ok(&["flush"]);
    assert_eq!(reader.news(), ["gap 6-6"]);
}

#[test]
fn a_restored_writers_new_messages_arrive_after_a_fork_event() {
    for kind in ["group", "pair"] {
        let (server, writer) = (Home::new(), Home::new());
        let _up = server.up(&[]);
        server.ok(&["new", "ops", "--kind", kind]);
        server.admit(&writer, "web1");
        send_each(&writer, &numbered(1..=2));
        let (backup, running) = (writer.beside("backup"), writer.up(&[]));
        writer.ok(&["backup", &backup]);
        writer.run(&["backup", &backup]).fails(1, "exists already");
        writer.run(&["restore", &backup, "--force"]).fails(1, "in use");
        drop(running);
        send_each(&writer, &numbered(3..=5));
        assert_eq!(server.news(), numbered(1..=5));

        writer.run(&["restore", &backup]).fails(1, "--force");
        writer.run(&["restore", BINARY, "--force"]).fails(1, "damaged");
        writer.ok(&["restore", &backup, "--force"]);
        writer.ok(&["send", "ops", "new 1", "--wait", "delivered"]);
        writer.ok(&["send", "ops", "new 2", "--wait", "delivered"]);
        assert_eq!(server.news(), ["fork web1", "new 1", "new 2"], "{kind}");
    }
}

#[test]
fn a_writer_that_stops_is_silent_and_a_reader_that_is_cut_off_is_offline() {
    let hub = Home::new();
    let middle = hub.up(&[]);
    let (writer, reader) = writer_and_reader(&[&middle.address], &[], "group");
    let listener = reader.start(&["listen", "ops", "--json", "--min-severity", "critical"]);
    reader.ok(&["set", "ops", "--expect-every", "3s"]);
    assert_eq!(brief(&listener.event()), "silent writer-of-logs");
    let _writer = writer.up(&[]);
    assert_eq!(brief(&listener.event()), "back writer-of-logs");
    let bind = middle.bind();
    drop(middle);
    assert_eq!(brief(&listener.event()), "offline");
    let _middle = hub.up_on(&bind, &[]);
    assert_eq!(brief(&listener.event()), "online");
}

#[test]
fn a_removed_member_is_told_and_reads_no_more() {
    let (server, stays, goes) = (Home::new(), Home::new(), Home::new());
    let _up = server.up(&[]);
    server.ok(&["new", "ops"]);
    server.admit(&stays, "stays");
    server.admit(&goes, "goes");
    assert_eq!(server.ok(&["remove", "ops", "goes", "--json"]).json()[0]["not_heard"][0], "stays");
    stays.ok(&["send", "ops", "secret"]);
    assert_eq!((server.news(), goes.news()), (vec!["secret".to_owned()], vec!["removed".to_owned()]));
    goes.run(&["send", "ops", "text"]).fails(65, "was removed");

    // This one hears of its removal only once its message is in the outbox.
    server.ok(&["remove", "ops", "stays"]);
    stays.run(&["send", "ops", "unheard"]).fails(65, "was removed");
    assert_eq!(stays.news(), ["secret", "unheard", "dropped", "removed"]);
}

#[test]
fn a_restore_brings_back_no_invite_or_token_that_was_revoked() {
    let (home, up) = Home::serving(&["ops"]);
    let tokens = ["--read", "--read", "--write", "--write"].map(|scope| Client::new(&home.path, &up.http, &[scope]));
    let (code, backup, bind) = (home.invite(&[]), home.beside("backup"), up.bind());
    home.ok(&["backup", &backup]);
    [1, 3].into_iter().for_each(|at| _ = home.ok(&["token", "revoke", &tokens[at].token]));
    drop(up);

    let elsewhere = Home::new();
    elsewhere.ok(&["new", "made-by-mistake"]);
    for (home, working) in [(&home, [false, false, true, false]), (&elsewhere, [false, false, true, true])] {
        assert!(home.ok(&["restore", &backup, "--force"]).stderr.contains("no longer works"));
        let up = home.up_on(&bind, &[]);
        let works = |client: &Client| up.client().with_token(&client.token).get("/v1/channels").status == 200;
        assert_eq!(tokens.each_ref().map(works), working);
        Home::new().run(&["join", &code]).fails(1, "revoked");
    }
}
