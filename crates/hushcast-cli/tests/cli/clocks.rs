//! Machines whose clocks are wrong.

use crate::delivery::nwaku_store;
use crate::support::*;

const OFFSETS: [&str; 4] = ["+10m", "-10m", "+1d", "-1d"];

fn with_clock(mut home: Home, offset: &str) -> Home {
    // Only the calendar goes wrong on a real machine.
    home.wrapper = ["faketime", "-m", "--exclude-monotonic", "-f", offset].map(String::from).into();
    home
}

#[test]
#[ignore = "needs faketime"]
fn a_wrong_clock_still_delivers_through_a_hushcast_peer() {
    let hub = Home::new();
    let middle = hub.up(&[]);
    for (offset, kind) in OFFSETS.into_iter().zip(["group", "pair", "pair", "group"]) {
        let (right, wrong) = (Home::new(), with_clock(Home::new(), offset));
        right.ok(&["new", "ops", "--kind", kind, "--buckets", if kind == "pair" { "1000" } else { "16" }]);
        right.ok(&["peers", "add", &middle.address]);
        right.admit(&wrong, "wrong");
        wrong.ok(&["send", "ops", "from the wrong clock"]);
        right.ok(&["send", "ops", "to the wrong clock"]);
        assert_eq!(wrong.news(), ["from the wrong clock", "to the wrong clock"], "{offset}");
        assert!(right.news().contains(&"from the wrong clock".to_owned()), "{offset}");
        assert!(wrong.run(&["doctor"]).fails(1, "1 problem").text().contains("this machine's clock is"));

        // An owner whose clock was wrong when it made the channel.
        let (owner, joiner) = (with_clock(Home::new(), offset), Home::new());
        owner.ok(&["new", "ops", "--kind", kind]);
        owner.ok(&["peers", "add", &middle.address]);
        let code = owner.invite(&[]);
        joiner.run(&["join", &code, "--timeout", "1s"]).fails(75, "resumes");
        owner.ok(&["flush"]);
        owner.ok(&["send", "ops", "made under the wrong clock"]);
        joiner.ok(&["join", &code]);
        assert_eq!(joiner.news(), ["made under the wrong clock"], "{offset}");
    }
}

#[test]
#[ignore = "needs faketime"]
fn a_hub_whose_clock_is_put_right_blinds_no_reader() {
    let mut hub = with_clock(Home::new(), "+1d");
    // faketime forks, and the node has to end with it.
    hub.wrapper.extend(["setpriv", "--pdeathsig", "KILL"].map(String::from));
    let fast = hub.up(&[]);
    let (writer, reader) = writer_and_reader(&[&fast.address], &[], "group");
    writer.ok(&["send", "ops", "tomorrow"]);
    assert_eq!(reader.news(), ["tomorrow"]);

    let bind = fast.bind();
    drop(fast);
    hub.wrapper.clear();
    let _right = hub.up_on(&bind, &[]);
    writer.ok(&["send", "ops", "today"]);
    assert_eq!(reader.news(), ["today"]);
}

#[test]
#[ignore = "needs faketime and nwaku: set NWAKU"]
fn through_nwaku_alone_send_and_doctor_name_the_clock() {
    let nwaku = nwaku_store();
    let (mut writer, reader) = writer_and_reader(&[nwaku.multiaddr()], &["cluster = 42"], "group");
    for (offset, about) in OFFSETS.into_iter().zip(["10m ahead of", "10m behind", "1d ahead of", "1d behind"]) {
        writer = with_clock(writer, offset);
        writer.run(&["send", "ops", "--timeout", "5s", "--", offset]).fails(75, "check this machine's clock");
        let report = writer.run(&["doctor"]).fails(1, "problem").text();
        assert!(report.contains(&format!("this machine's clock is about {about}")), "{report}");
    }
    writer.wrapper.clear();
    writer.ok(&["flush"]);
    assert_eq!(reader.news(), OFFSETS);
}
