//! An HTTP client that sends exactly the headers it is given.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpStream},
    time::Duration,
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// An HTTP response.
#[derive(Debug)]
pub struct Response {
    /// Its status.
    pub status: u16,
    /// Its media type, without parameters. Empty if it has none.
    pub content_type: String,
    /// Its body.
    pub body: String,
}

/// Makes one request to a port on loopback. `Host` is added unless it is among the headers.
pub fn http(port: u16, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> io::Result<Response> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    let host = headers.iter().all(|(name, _)| *name != "Host").then_some(&("Host", "127.0.0.1"));
    let headers: String = headers.iter().chain(host).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let length = body.len();
    let request =
        format!("{method} {path} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}");
    socket.write_all(request.as_bytes())?;
    let mut response = String::new();
    socket.read_to_string(&mut response)?;
    parse(&response).ok_or_else(|| io::Error::other(format!("not an HTTP response: {response}")))
}

fn parse(response: &str) -> Option<Response> {
    let (head, body) = response.split_once("\r\n\r\n")?;
    let head = head.to_lowercase();
    let content_type = head.lines().find_map(|line| line.strip_prefix("content-type: ")?.split(';').next());
    Some(Response {
        status: head.split(' ').nth(1)?.parse().ok()?,
        content_type: content_type.unwrap_or_default().to_owned(),
        body: body.to_owned(),
    })
}
