//! Two homes in one process: one invites the other, which sends it a message.

use futures::TryStreamExt;
use hushcast::{Event, Home, Options, Serve};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let serve = Some(Serve::on("/ip4/127.0.0.1/tcp/0".parse()?));
    let server = Home::in_memory(Options { serve, ..Options::default() }).await?;
    server.create("ops", Default::default()).await?;
    let invite = server.invite("ops", Default::default()).await?;

    let web1 = Home::in_memory(Options::default()).await?;
    web1.join(&invite, Default::default()).await?;
    web1.send("ops", "disk full").await?;

    let mut inbox = server.listen("ops", "pager").await?;
    if let Some(delivery) = inbox.try_next().await? {
        if let Event::Message(message) = &delivery.event {
            println!("{}: {}", message.from, String::from_utf8_lossy(&message.content.payload));
        }
        inbox.acknowledge(&delivery).await?;
    }
    Ok(())
}
