//! Input past each limit in `docs/limits.md` that commands and HTTP clients can reach, under a cap on memory and time.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use serde_json::json;

use crate::support::*;

/// Every process of this home has 256 MiB and 20 s of CPU, and is ended by a signal past that.
fn capped() -> Home {
    let mut home = Home::new();
    if cfg!(target_os = "linux") {
        home.wrapper = ["prlimit", "--data=268435456", "--cpu=20"].map(String::from).into();
    }
    home
}

fn nested(open: &str, middle: &str, close: &str, depth: usize) -> String {
    [open.repeat(depth), middle.into(), close.repeat(depth)].concat()
}

#[test]
fn files_and_input_without_end() {
    let home = capped();
    home.ok(&["new", "ops"]);
    let endless = |args: &[&str]| -> Ran {
        home.command(args).stdin(Stdio::from(fs::File::open("/dev/zero").unwrap())).output().unwrap().into()
    };
    endless(&["send", "ops"]).fails(65, "the limit is 1 MiB");
    endless(&["send", "ops", "--lines"]).fails(65, "line 1 is too large");
    endless(&["join", "-"]).fails(1, "not an invite");
    home.run(&["set", "ops", "--schema", "/dev/zero"]).fails(2, "over the limit of 1 MiB");
    home.run(&["rln", "import", "/dev/zero"]).fails(1, "over the limit of 1 MiB");
    capped().run(&["restore", "/dev/zero"]).fails(1, "no backup");

    let up =
        |args: &[&str]| home.run(&[&["up", "--bind", "/ip4/127.0.0.1/tcp/0", "--http", "127.0.0.1:0"], args].concat());
    up(&["--node-key-file", "/dev/zero"]).fails(1, "over the limit of 1 MiB");
    up(&["--tls-cert-file", "/dev/zero", "--tls-key-file", "/dev/zero"]).fails(1, "over the limit of 1 MiB");
    let members = home.beside("members");
    fs::File::create(&members).unwrap().set_len(1 << 40).unwrap();
    up(&["--rln-members", &members]).fails(1, "16 MiB");
    up(&["--volunteer", "1025"]).fails(2, "at most 1024");

    let settings = home.path.join("hushcast.toml");
    for deep in [nested("[", "", "]", 100_000), nested("{a=", "1", "}", 100_000)] {
        fs::write(&settings, format!("peer = {deep}")).unwrap();
        let refused = home.run(&["status"]).fails(1, "recurs");
        assert!(refused.stderr.len() < 1000, "the file is not echoed");
    }
    fs::remove_file(&settings).unwrap();
    std::os::unix::fs::symlink("/dev/zero", &settings).unwrap();
    home.run(&["status"]).fails(1, "over the limit of 1 MiB");
}

#[test]
fn messages_names_and_schemas() {
    let home = capped();
    let _up = home.up(&[]);
    home.ok(&["new", "ops"]);
    let long = |bytes: usize| "x".repeat(bytes);
    for (option, limit) in [("--title", 1024), ("--tag", 256), ("--link", 8192)] {
        home.ok(&["send", "ops", "text", option, &long(limit)]);
        home.run(&["send", "ops", "text", option, &long(limit + 1)]).fails(65, &format!("the limit is {limit}"));
    }
    home.run(&[&["send", "ops", "text"][..], &["--tag", "x"].repeat(33)].concat()).fails(65, "33 tags");
    home.run(&["send", "ops", "text", "--id", &long(257)]).fails(2, "1 to 256 bytes");
    home.run(&["new", &long(65)]).fails(2, "1 to 64");
    home.run(&["invite", "ops", "--as", &long(65)]).fails(2, "1 to 64");
    home.run(&["listen", "ops", "--consumer", &long(65)]).fails(2, "1 to 64");
    home.run(&["token", "new", "--label", &long(257)]).fails(2, "at most 256 bytes");
    home.run(&["new", "plain", "--kind", "topic", "--topic", &format!("/a/1/{}/json", long(1024))]).fails(2, "1024");
    home.ok(&["new", "plain", "--kind", "topic", "--topic", "/a/1/b/json"]);
    home.feed(&["send", "plain"], long(140 << 10).as_bytes()).fails(65, "the limit is 143360");

    let file = home.beside("schema.json");
    let set = |schema: String| {
        fs::write(&file, schema).unwrap();
        home.run(&["set", "ops", "--schema", &file])
    };
    set(nested(r#"{"not":"#, "{}", "}", 100_000)).fails(2, "recursion limit");
    set(json!({ "const": long(32 << 10) }).to_string()).fails(2, "the limit is 32768");
    set(json!({ "items": { "$ref": "#" } }).to_string()).ok();
    home.feed(&["send", "ops"], nested("[", "", "]", 120).as_bytes()).ok();
    home.feed(&["send", "ops"], nested("[", "", "]", 500_000).as_bytes()).fails(65, "recursion limit");
}

/// The status of the answer to a head whose body never comes.
fn status_of(port: u16, head: &str) -> String {
    let (mut socket, mut answer) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap(), [0; 12]);
    let _cut_short = socket.write_all(head.as_bytes());
    socket.read_exact(&mut answer).unwrap();
    String::from_utf8_lossy(&answer[9..]).into()
}

#[test]
fn requests_over_http_rest_and_the_homes_socket() {
    let home = capped();
    let up = home.up(&["--waku-rest", "127.0.0.1:0"]);
    home.ok(&["new", "ops"]);
    let (client, http) = (up.client(), up.http.rsplit(':').next().unwrap().parse().unwrap());
    let post = |path: &str, length: usize| {
        let token = &client.token;
        format!("POST {path} HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: {}\r\n\r\n", length + 1)
    };
    for (path, limit) in [
        ("/ops", 1 << 20),
        ("/", 2 << 20),
        ("/v1/channels/ops/messages", 7 << 20),
        ("/hooks/alertmanager/ops", 128 << 20),
        ("/v1/channels", 256 << 10),
        ("/v1/session", 1024),
    ] {
        assert_eq!(status_of(http, &post(path, limit)), "413", "{path}");
    }
    for port in [http, up.rest_port()] {
        assert_eq!(status_of(port, &format!("GET /health HTTP/1.1\r\nA: {}", "x".repeat(1 << 20))), "431");
        assert_eq!(status_of(port, &format!("GET /health HTTP/1.1\r\n{}\r\n", "A: x\r\n".repeat(101))), "431");
    }
    let deep = nested("[", "", "]", 100_000);
    client.ask("PATCH", "/v1/channels/ops", &[], format!(r#"{{"schema":{deep}}}"#)).fails(400, "recursion limit");
    // What is not looked into is skipped without recursion.
    client.post("/hooks/alertmanager/ops", format!(r#"{{"alerts":[{{"labels":{{"a":{deep}}}}}]}}"#)).json();
    let too_many = format!(r#"{{"alerts":[{}0]}}"#, "0,".repeat(500_000));
    client.post("/hooks/alertmanager/ops", too_many).fails(400, "over 500000 alerts");
    let topics: Vec<_> = (0..101).map(|number| format!("t{number}")).collect();
    client.get(&format!("/{}/json", topics.join(","))).fails(400, "at most 100 topics");

    let route = "POST /relay/v1/auto/messages HTTP/1.1\r\nContent-Type: application/json";
    let body = " ".repeat((2 << 20) + 1);
    assert_eq!(status_of(up.rest_port(), &format!("{route}\r\nContent-Length: 9999999999\r\n\r\n{body}")), "400");

    let mut socket = UnixStream::connect(home.path.join("socket")).unwrap();
    socket.write_all(&(255_u32 << 20).to_be_bytes()).unwrap();
    assert!(socket.read_to_end(&mut Vec::new()).unwrap() < 256, "it hangs up after its own greeting");
    home.ok(&["send", "ops", "still here"]);
}

#[test]
#[cfg(target_os = "linux")]
fn clients_past_their_share_of_open_files_keep_no_sender_out() {
    use tungstenite::client::IntoClientRequest;

    let mut home = capped();
    home.wrapper.push("--nofile=128".into());
    let up = home.up(&[]);
    home.ok(&["new", "ops"]);
    let subscribe = || {
        let mut request = format!("{}/ops/ws", up.http.replace("http", "ws")).into_client_request().unwrap();
        request.headers_mut().insert("Authorization", format!("Bearer {}", up.client().token).parse().unwrap());
        tungstenite::connect(request).ok()
    };
    let subscribers: Vec<_> = std::iter::from_fn(subscribe).take(100).collect();
    assert_eq!(subscribers.len(), 24);
    up.client().get("/ops/ws").fails(503, "too many clients");
    up.client().post("/ops", "through").json();
}
