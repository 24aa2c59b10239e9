//! One attempt at handing an event to a command or a webhook.

use std::process::Stdio;
use std::time::Duration;

use hushcast::{Delivery, Event};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use ureq::http::Uri;

use crate::event::{to_json, to_words};
use crate::failure::{Failure, Outcome};
use crate::output::rough;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(30);
/// `EX_TEMPFAIL` of `sysexits.h`.
const TEMPORARY_FAILURE: i32 = 75;
/// A longer text is on standard input only: the kernel limits the environment.
const LONGEST_VARIABLE: usize = 32 << 10;

enum Target {
    Command { line: String, json: bool },
    Webhook { agent: ureq::Agent, url: Uri },
}

/// Why an attempt failed.
pub struct Setback {
    /// It never holds the URL, which may be a secret.
    pub reason: String,
    /// The receiver is away, so the failure says nothing about the event.
    pub outage: bool,
}

impl Setback {
    fn outage(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), outage: true }
    }
}

pub struct Action {
    channel: String,
    target: Target,
}

impl Action {
    pub fn new(channel: &str, command: Option<String>, webhook: Option<&str>, json: bool) -> Outcome<Option<Self>> {
        let target = match (command, webhook) {
            (Some(line), _) => Target::Command { line, json },
            (None, Some(url)) => {
                let url = url.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")));
                let url =
                    url.ok_or_else(|| Failure::usage("--webhook takes a URL that starts with http:// or https://"))?;
                Target::Webhook { agent: hushcast_waku::http_client(WEBHOOK_TIMEOUT), url }
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(Self { channel: channel.into(), target }))
    }

    /// The same on every attempt, so that the receiver can tell a repeat.
    pub fn id_of(&self, delivery: &Delivery) -> String {
        match &delivery.event {
            Event::Message(message) => message.id.to_string(),
            _ => format!("{}:{}", self.channel, delivery.position),
        }
    }

    pub async fn attempt(&self, delivery: &Delivery) -> Result<(), Setback> {
        let (id, json) = (self.id_of(delivery), to_json(&self.channel, &delivery.event));
        match &self.target {
            Target::Command { line, json: as_json } => {
                let input = match &delivery.event {
                    _ if *as_json => format!("{json}\n").into_bytes(),
                    Event::Message(message) => message.content.payload.clone(),
                    trouble => format!("{}\n", to_words(trouble)).into_bytes(),
                };
                let mut command = Command::new("/bin/sh");
                command.arg("-c").arg(line).envs(variables(&delivery.event, json)).env("HUSHCAST_ID", id);
                run(command, &input).await
            }
            Target::Webhook { agent, url } => {
                let request = agent
                    .post(url)
                    .content_type("application/json")
                    .header("Idempotency-Key", &id)
                    .header("X-Hushcast-Id", &id);
                let response = tokio::task::spawn_blocking(move || request.send(json.to_string())).await;
                match response.map_err(Setback::outage)?.map(|response| response.status()) {
                    Ok(status) if status.is_success() => Ok(()),
                    Ok(status) => Err(Setback {
                        reason: format!("the webhook answered {status}"),
                        outage: matches!(status.as_u16(), 408 | 429 | 502..=504),
                    }),
                    Err(error) => Err(Setback::outage(format!("the webhook could not be reached ({error})"))),
                }
            }
        }
    }
}

/// Each field of the JSON form as `HUSHCAST_FIELD`. As data in the environment, no text is ever parsed
/// by the shell.
fn variables(event: &Event, mut json: Value) -> Vec<(String, String)> {
    if !matches!(event, Event::Message(_)) {
        json["text"] = to_words(event).into();
    }
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let fields = json.as_object().into_iter().flatten().map(|(name, value)| {
        let value =
            value.as_array().map_or_else(|| word(value), |list| list.iter().map(word).collect::<Vec<_>>().join(","));
        (format!("HUSHCAST_{}", name.to_uppercase()), value.replace('\0', "\u{fffd}"))
    });
    fields.filter(|(_, value)| value.len() <= LONGEST_VARIABLE).collect()
}

async fn run(mut command: Command, input: &[u8]) -> Result<(), Setback> {
    let mut child = command
        .stdin(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| Setback::outage(format!("the command could not start ({error})")))?;
    let stdin = child.stdin.take();
    let feed = async {
        if let Some(mut stdin) = stdin {
            let _unread = stdin.write_all(input).await;
        }
        std::future::pending().await
    };
    let status = tokio::select! {
        status = child.wait() => status.map_err(Setback::outage)?,
        () = feed => return Ok(()),
        () = tokio::time::sleep(COMMAND_TIMEOUT) => {
            return Err(Setback { reason: format!("the command did not finish within {}", rough(COMMAND_TIMEOUT)), outage: false });
        }
    };
    let setback = Setback {
        reason: format!("the command ended with {status}"),
        outage: status.code() == Some(TEMPORARY_FAILURE),
    };
    if status.success() { Ok(()) } else { Err(setback) }
}
