//! A client of the HTTP API of `up`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

use super::{BINARY, Ran};

#[derive(Clone)]
pub struct Client {
    pub url: String,
    /// If it is empty, none is sent.
    pub token: String,
}

pub struct Answer {
    pub status: u16,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.body);
        serde_json::Deserializer::from_str(&self.body).into_iter().map(Result::unwrap).collect()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        self.lines().remove(0)
    }

    #[track_caller]
    pub fn fails(&self, status: u16, cause: &str) {
        assert!(self.status == status && self.body.contains(cause), "{}: {}", self.status, self.body);
    }
}

impl Client {
    /// With a new token, made with the options in `scope`.
    pub fn new(home: &Path, url: &str, scope: &[&str]) -> Self {
        let made = Command::new(BINARY).args(["token", "new", "--home"]).arg(home).args(scope).output().unwrap();
        Self { url: url.into(), token: Ran::from(made).ok().text().trim().into() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    fn open(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Response<Body> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let bearer = format!("Bearer {}", self.token);
        for (name, value) in headers.iter().chain((!self.token.is_empty()).then_some(&("Authorization", &*bearer))) {
            request = request.header(*name, value.as_bytes());
        }
        let config = Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = Agent::from(config.timeout_global(Some(Duration::from_secs(120))).build());
        agent.run(request.body(body).unwrap()).unwrap()
    }

    pub fn ask(&self, method: &str, path: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Answer {
        let mut response = self.open(method, path, headers, body.as_ref());
        Answer { status: response.status().as_u16(), body: response.body_mut().with_config().read_to_string().unwrap() }
    }

    pub fn get(&self, path: &str) -> Answer {
        self.ask("GET", path, &[], "")
    }

    pub fn post(&self, path: &str, body: impl ToString) -> Answer {
        self.ask("POST", path, &[], body.to_string())
    }

    pub fn stream(&self, path: &str) -> impl Iterator<Item = String> + use<> {
        let response = self.open("GET", path, &[], &[]);
        assert_eq!(response.status(), 200);
        BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok)
    }

    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let metrics = self.get("/metrics").body;
        let value = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {name} in {metrics}")).parse().unwrap()
    }
}
