//! ntfy's ways to publish.

use axum::Json;
use axum::extract::Request;
use axum::response::IntoResponse;
use hushcast::{Content, limits, system_time};
use serde::Deserialize;

use super::object::Object;
use super::parameters::{MESSAGE, PRIORITY, Parameters, TAGS, TITLE, severity_of};
use crate::commands::send::DEFAULT_ID_TTL;
use crate::http::access::Caller;
use crate::http::problem::{Answer, Problem};
use crate::http::{Api, channel_of};

/// What hushcast does not do, and could not leave undone without misleading the sender.
const LEFT_OUT: [(&[&str], &str); 5] = [
    (&["x-delay", "delay", "x-at", "at", "x-in", "in"], "delayed messages; send it when it is due"),
    (&["x-email", "x-e-mail", "email", "e-mail", "mail", "e"], "e-mail; `hushcast listen --exec` can send one"),
    (&["x-call", "call"], "phone calls; `hushcast listen --exec` can make one"),
    (&["x-template", "template", "tpl"], "templates; Alertmanager and Grafana post to /hooks/"),
    (&["x-filename", "filename", "file", "f"], "attachments; send the file as the body without a name, up to 1 MiB"),
];

fn left_out(what: &str) -> Problem {
    Problem::bad(format!("hushcast has no {what}"))
}

pub(super) async fn plain(api: &Api, caller: &Caller, topic: &str, request: Request) -> Answer {
    caller.may_write(&channel_of(topic))?;
    let (parts, body) = request.into_parts();
    let parameters = Parameters(&parts);
    let attach = parameters.get(&["x-attach", "attach", "a"]);
    let wanted = |names: &[&str]| parameters.get(names).is_some_and(|value| !matches!(&*value, "0" | "no" | "false"));
    // With the address of a file, its name changes nothing.
    let checked = &LEFT_OUT[..LEFT_OUT.len() - usize::from(attach.is_some())];
    if let Some((_, what)) = checked.iter().find(|(names, _)| wanted(names)) {
        return Err(left_out(what));
    }
    let (bytes, _held) = api.budget.read(body, limits::PAYLOAD).await?;
    let payload = match str::from_utf8(&bytes).map(str::trim) {
        Ok("") => parameters.get(MESSAGE).unwrap_or_default().replace("\\n", "\n").into_bytes(),
        Ok(text) => text.into(),
        Err(_) => bytes,
    };
    let content = Content {
        severity: parameters.get(PRIORITY).map(|priority| severity_of(&priority)).transpose()?.unwrap_or_default(),
        title: parameters.get(TITLE),
        tags: parameters.list(TAGS),
        link: parameters.get(&["x-click", "click"]),
        ..payload.into()
    };
    send(api, topic, &parameters, content, attach).await
}

#[derive(Deserialize)]
struct Form {
    topic: String,
    message: Option<String>,
    title: Option<String>,
    priority: Option<u8>,
    tags: Option<Vec<String>>,
    click: Option<String>,
    attach: Option<String>,
    delay: Option<String>,
    email: Option<String>,
    call: Option<String>,
}

pub(super) async fn json(api: &Api, caller: &Caller, request: Request) -> Answer {
    let (parts, body) = request.into_parts();
    let (form, _held) = api.budget.json::<Form>(body, 2 * limits::PAYLOAD).await?;
    caller.may_write(&channel_of(&form.topic))?;
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let asked = [form.delay, form.email, form.call].map(given);
    if let Some((_, (_, what))) = asked.iter().zip(LEFT_OUT).find(|(asked, _)| asked.is_some()) {
        return Err(left_out(what));
    }
    let priority = form.priority.filter(|&priority| priority != 0);
    let content = Content {
        severity: priority.map(|priority| severity_of(&priority.to_string())).transpose()?.unwrap_or_default(),
        title: given(form.title),
        tags: form.tags.unwrap_or_default(),
        link: given(form.click),
        ..form.message.unwrap_or_default().trim().into()
    };
    send(api, &form.topic, &Parameters(&parts), content, given(form.attach)).await
}

async fn send(
    api: &Api,
    topic: &str,
    parameters: &Parameters<'_>,
    mut content: Content,
    attach: Option<String>,
) -> Answer {
    if content.payload.is_empty() {
        content.payload = "triggered".into();
    }
    content.payload.extend(attach.map(|url| format!("\n{url}")).unwrap_or_default().bytes());
    let channel = channel_of(topic);
    let receipt = match parameters.get(&["idempotency-key"]) {
        Some(id) => api.home.send_once(&channel, &id, DEFAULT_ID_TTL, content.clone()).await?.receipt,
        None => api.home.send(&channel, content.clone()).await?,
    };
    Ok(Json(Object::message(topic, receipt.id, system_time(), content)).into_response())
}
