//! The manual's own text, run by a shell. `src/manual.rs` has the parser check what cannot be run here.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::*;

/// The first script on a page that has `marker` in it.
#[track_caller]
fn script(page: &str, marker: &str) -> String {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(page)).unwrap();
    let mut scripts = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    scripts.find(|script| script.contains(marker)).expect("the page has no such script").into()
}

/// A home whose `up` stays on loopback when it is given no options.
fn machine() -> Home {
    let home = Home::new();
    fs::create_dir(&home.path).unwrap();
    fs::write(home.path.join("hushcast.toml"), "bind = '/ip4/127.0.0.1/tcp/0'\nhttp = 'localhost:0'").unwrap();
    home
}

/// Runs beside the home, where it also finds programs.
fn shell(home: &Home, script: &str) -> Command {
    let (here, binaries) = (home.beside(""), Path::new(BINARY).parent().unwrap().display());
    let path = format!("{here}:{binaries}:{}", std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(&here).stdin(Stdio::null());
    shell.env("PATH", path).env("HOME", &here).env("HUSHCAST_HOME", &home.path);
    shell
}

fn run(home: &Home, script: &str) -> Ran {
    shell(home, script).output().unwrap().into()
}

fn install(home: &Home, program: &str, script: &str) {
    // A file that this process had open for writing could be busy in another test's child.
    let written = shell(home, r#"printf '#!/bin/sh\n%s\n' "$1" > "$0""#).args([program, script]).status();
    assert!(written.unwrap().success());
    fs::set_permissions(home.beside(program), fs::Permissions::from_mode(0o755)).unwrap();
}

/// Types each paragraph on a machine of its own, and returns the first line that `listen` prints.
fn on_two_machines(script: &str) -> String {
    let machines = [machine(), machine()];
    let (mut code, mut _up, mut listener) = (String::new(), None, None);
    for (home, paragraph) in machines.iter().zip(script.split("\n\n")) {
        for line in paragraph.lines().filter(|line| !line.starts_with('#')) {
            let line = line.replace("hush1…", code.trim());
            let start = || Running::start(&mut shell(home, &format!("exec {}", line.trim_end_matches('&'))));
            match line.split(' ').nth(1) {
                Some("up") => _up = Some(start()).inspect(|up| assert!(up.try_line().unwrap().contains("is up"))),
                Some("listen") => listener = Some(start()),
                Some("invite") => code = run(home, &line).ok().text(),
                _ => drop(run(home, &line).ok()),
            }
        }
    }
    listener.unwrap().try_line().unwrap()
}

#[test]
fn the_first_commands_of_the_readme() {
    assert_eq!(on_two_machines(&script("README.md", "hushcast up")), "disk full");
}

#[test]
fn a_feed() {
    assert_eq!(on_two_machines(&script("docs/trees.md", "hushcast up")), "1.2 is out");
}

#[test]
fn sending_settings_and_backups() {
    let (home, _up) = Home::serving(&["ops"]);
    install(&home, "journalctl", "echo one error; echo another");
    fs::write(home.beside("report.pdf"), "a report").unwrap();
    run(&home, &script("docs/commands.md", "report.pdf")).ok();
    assert_eq!(home.news(), ["disk full", "backup failed", "a report", "one error", "another", "-5 degrees"]);
    assert!(run(&home, &script("docs/alerts.md", "--id-ttl")).ok().stderr.contains("not sent again"));

    fs::write(home.beside("metric.json"), r#"{"type": "number"}"#).unwrap();
    run(&home, &script("docs/alerts.md", "--schema")).ok();
    home.ok(&["send", "ops/metrics", "no number"]);
    home.admit(&Home::new(), "backup");
    assert!(run(&home, &script("docs/delivery.md", "--expect-every")).ok().text().contains("from backup every 1d1h"));

    run(&home, &script("docs/delivery.md", "hushcast restore")).ok();
    assert!(fs::exists(home.beside("restored/home.db")).unwrap());
}

#[test]
fn the_recipes_for_cron_and_a_pager() {
    let (home, _up) = Home::serving(&["ops"]);
    install(&home, "report", &script("docs/recipes.md", "Usage: report"));
    install(&home, "page", &script("docs/recipes.md", "mail -s"));
    install(&home, "mail", r#"echo "$2: $(cat)""#);
    run(&home, "report backup true").ok();
    for _ in 0..2 {
        run(&home, "report backup sh -c 'echo no space; exit 3'").fails(3, "");
    }
    let paged = run(&home, "hushcast listen ops --once --min-severity critical --exec page").ok().text();
    assert_eq!(paged.split_once(": ").unwrap().1, "backup failed with status 3: no space\n");
}

#[test]
fn the_recipe_for_a_fleet() {
    let (hub, _up) = Home::serving(&["ops"]);
    install(&hub, "ssh", r#"export HUSHCAST_HOME="$1"; shift; exec "$@""#);
    fs::write(hub.beside("hosts.txt"), "web1.example.org\r\nweb2\r\n").unwrap();
    let enrol = || run(&hub, &script("docs/recipes.md", "hosts.txt")).ok().text();
    assert!(enrol().starts_with("Joined ops as web1.\nJoined ops as web2.\n"));
    assert!(enrol().starts_with("MEMBER"));
}

#[test]
fn completions_and_man_pages() {
    let home = Home::new();
    run(&home, &script("docs/install.md", "hushcast man")).ok();
    let read = |file: &str| fs::read_to_string(home.beside(&format!(".local/share/{file}"))).unwrap();
    assert!(read("bash-completion/completions/hushcast").contains("--min-severity"));
    assert!(read("man/man1/hushcast-send.1").contains("nightly report"));
    assert!(home.ok(&["man"]).text().contains(r"hushcast\-send(1)") && !home.path.exists());
}

#[test]
#[ignore = "needs curl"]
fn the_calls_with_curl() {
    let (home, up) = Home::serving(&["ops"]);
    let scripts = [("docs/http.md", "token new"), ("docs/http.md", "/v1/"), ("README.md", "curl")];
    let scripts = scripts.map(|(page, marker)| script(page, marker)).concat().replace("127.0.0.1:8787", &up.http);
    let printed = run(&home, &format!("curl() {{ command curl -fsS --noproxy '*' \"$@\"; }}\n{scripts}")).ok().text();
    assert!(printed.contains(r#""position":2"#), "{printed}");
    assert_eq!(home.news(), ["disk full"; 3]);
}
