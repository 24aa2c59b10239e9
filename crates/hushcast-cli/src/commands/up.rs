//! `up`: the long-running node.

use std::io::{self, IsTerminal};

use futures::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::config::NodeOptions;
use crate::failure::Outcome;
use crate::output::note;
use crate::session::Session;
use crate::{http, signals};

pub async fn run(session: &mut Session, given: NodeOptions) -> Outcome {
    let options = given.over(NodeOptions::load(&session.folder()?)?);
    let stop = signals::stop_requested()?;
    allow_many_connections();
    let home = session.open(options.for_up()?).await?;
    let (listener, url) = http::bind(options.http.unwrap_or(http::DEFAULT_ADDRESS), "--http")?;
    let rest = options.waku_rest.map(|address| http::bind(address, "--waku-rest"));
    let (rest, rest_url) = rest.transpose()?.unzip();
    if options.waku_rest.is_some_and(|address| !address.ip().is_loopback()) {
        tracing::warn!("--waku-rest has no authentication: whoever reaches it can publish, and make this node dial");
    }

    let status = home.status().await?;
    let mut ready = json!({ "event": "ready", "peer_id": status.peer_id, "addrs": status.addresses, "http": url });
    let mut places = [status.addresses, vec![url.clone()]].concat();
    if let Some(record) = status.enr {
        places.push(record.clone());
        ready["enr"] = record.into();
    }
    if let Some(url) = rest_url {
        places.push(format!("{url} (nwaku's REST API)"));
        ready["waku_rest"] = url.into();
    }
    let words = format!("hushcast is up on cluster {}, at\n  {}", status.cluster, places.join("\n  "));
    let api = http::Api::new(home.clone()).await?;
    session.output.result(ready, words)?;
    // Only a terminal is no log.
    if io::stderr().is_terminal() {
        note(format!("the web inbox, for one browser within an hour: {}", api.login_link(&url)));
    }

    let node = home.node().await;
    node.iter().cloned().for_each(crate::runtime::follow);
    let rest = OptionFuture::from(node.as_ref().zip(rest).map(|(node, listener)| node.serve_rest(listener)));
    tokio::select! {
        () = stop => {}
        () = home.stopped() => {}
        () = api.serve(listener) => {}
        Some(served) = rest => served?,
    }
    Ok(())
}

/// The usual soft limit of 1,024 open files is below the limit on connections.
fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    let raise_to = |current| setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    // macOS may report no maximum, and yet refuse more than its `OPEN_MAX`.
    let fallback = limit.current.map(|current| current.max(10_240));
    if let Err(error) = raise_to(limit.maximum).or_else(|_| raise_to(fallback)) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
