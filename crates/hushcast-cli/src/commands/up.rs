//! `up`: the long-running node.

use serde_json::json;

use crate::config::NodeOptions;
use crate::failure::Outcome;
use crate::session::Session;
use crate::{http, signals};

pub async fn run(session: &mut Session, given: NodeOptions) -> Outcome {
    let options = given.over(NodeOptions::load(&session.folder()?)?);
    let stop = signals::stop_requested()?;
    let home = session.open(options.for_up()?).await?;
    let listener = http::bind(options.http).await?;
    let url = format!("http://{}", listener.local_addr()?);

    let status = home.status().await?;
    let ready = json!({ "event": "ready", "peer_id": status.peer_id, "addrs": status.addresses, "http": url });
    let words =
        format!("hushcast is up on cluster {}, at\n  {}\n  {url}", status.cluster, status.addresses.join("\n  "));
    session.output.result(ready, words)?;

    tokio::select! {
        () = stop => {}
        () = home.stopped() => {}
        served = http::serve(listener) => served?,
    }
    Ok(())
}
