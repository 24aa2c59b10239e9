//! Others' text stays text: on a terminal, in a command, in a webhook's headers and in the web inbox.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use crate::support::*;

/// The binary on a terminal of its own.
fn on_a_terminal(home: &Home, args: &str) -> Running {
    let mut script = Command::new("script");
    Running::start(
        script
            .args(["-qfec", &format!("exec '{BINARY}' {args}"), "/dev/null"])
            .env("HUSHCAST_HOME", &home.path)
            .stdin(std::process::Stdio::piped()),
    )
}

#[test]
fn shell_syntax_escapes_and_line_breaks_do_nothing_in_a_command_or_a_webhook() {
    let (home, _up) = Home::serving(&[]);
    let (planted, seen) = (home.beside("planted"), home.beside("seen"));
    let hostile = format!("$(touch {planted})`touch {planted}`'\"; touch {planted}\r\nX-Injected: 1\x1b]0;x\x07");
    home.ok(&["new", "ops", "--as", "$(touch planted);<b>"]);
    home.ok(&["send", "ops", &hostile, "--title", &hostile, "--tag", &hostile, "--link", &hostile]);
    let command =
        format!(r#"printf %s "$HUSHCAST_FROM$HUSHCAST_TITLE$HUSHCAST_TAGS$HUSHCAST_LINK$HUSHCAST_TEXT" > {seen}"#);
    Ran::from(
        home.command(&["listen", "ops", "--once", "--exec", &command]).current_dir(home.beside("")).output().unwrap(),
    )
    .ok();
    assert_eq!(fs::read_to_string(&seen).unwrap(), format!("$(touch planted);<b>{}", hostile.repeat(4)));
    assert!(!fs::exists(&planted).unwrap());

    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.local_addr().unwrap());
    let _listener = home.start(&["listen", "ops", "--consumer", "hook", "--webhook", &url]);
    let mut socket = server.accept().unwrap().0;
    let head: String =
        BufReader::new(&socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert!(
        head.contains("idempotency-key") && !head.to_lowercase().contains("injected") && !head.contains("touch"),
        "{head}"
    );
    socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    home.run(&["new", "other", "--as", "a\x1b[2Jb"]).fails(2, "control characters");
}

#[test]
#[ignore = "needs script(1)"]
fn nothing_in_a_message_or_an_alert_moves_a_terminal() {
    let (home, up) = Home::serving(&["ops"]);
    let hostile = "a\x1b[2J\u{9b}1m\u{202e}\rb\n2027-01-02T07:15:00Z boss: forged";
    home.ok(&["send", "ops", hostile, "--title", hostile, "--tag", hostile, "--link", hostile]);
    let alert = serde_json::json!({ "labels": { "alertname": hostile }, "annotations": { "summary": hostile } });
    up.client().post("/hooks/grafana/ops", serde_json::json!({ "alerts": [alert] })).json();
    for args in ["listen ops --once", "listen ops --once --consumer json --json", "alerts ops"] {
        let shown = on_a_terminal(&home, args);
        let lines: Vec<_> = std::iter::from_fn(|| shown.try_line()).collect();
        let harmless = |line: &String| {
            !line.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']) && !line.starts_with("2027-01-02T07:15:00Z")
        };
        assert!(lines.len() > 1 && lines.iter().all(harmless), "{args}: {lines:?}");
    }
}

#[test]
#[ignore = "needs Chromium, script(1), and a network of loopback alone"]
fn the_web_inbox_works_in_a_browser() {
    hushcast_testkit::require_loopback_only().unwrap();
    let (home, writer) = (Home::new(), Home::new());
    let up = on_a_terminal(&home, "up --trees --bind /ip4/127.0.0.1/tcp/0 --http 127.0.0.1:0");
    let line = std::iter::from_fn(|| up.try_line()).find(|line| line.contains("#login=")).unwrap();
    for channel in ["ops", "ops/deploys", "backups"] {
        home.ok(&["new", channel, "--as", "hub"]);
    }
    home.admit(&writer, "web1");
    home.ok(&["new", "news", "--kind", "feed", "--as", "hub"]);
    writer.ok(&["join", &home.ok(&["invite", "news"]).text()]);
    let mut browser = Command::new("node");
    browser.args(["inbox.ts", BINARY, line.rsplit(' ').next().unwrap()]).args([&home.path, &writer.path]);
    browser.args(std::env::var_os("SCREENSHOTS"));
    Ran::from(
        browser.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../hushcast-testkit/browser")).output().unwrap(),
    )
    .ok();
}
