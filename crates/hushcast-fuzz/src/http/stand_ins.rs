//! As much of the server as the handlers call.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hushcast::{Content, Error, Firing, MessageId, Once, Receipt};

use super::body::Budget;
use super::problem::Answer;

pub type App = axum::extract::State<Arc<Api>>;

#[derive(Default)]
pub struct Api {
    pub home: Home,
    pub(super) budget: Budget,
}

pub fn channel_of(topic: &str) -> String {
    topic.into()
}

pub struct Caller;

impl Caller {
    pub(super) fn may_write(&self, _: &str) -> Answer<()> {
        Ok(())
    }
}

#[derive(Default)]
pub struct Home(Mutex<Vec<Content>>);

impl Home {
    pub fn take(&self) -> Vec<Content> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    pub async fn alert(&self, _: &str, _: &str) -> Result<Option<Firing>, Error> {
        Ok(None)
    }

    pub async fn send_all(&self, _: &str, contents: Vec<Content>) -> Result<Receipt, Error> {
        contents.iter().try_for_each(Content::check)?;
        self.0.lock().unwrap().extend(contents);
        Ok(Receipt { seq: 1, id: MessageId([0; 32]) })
    }

    pub async fn send(&self, channel: &str, content: Content) -> Result<Receipt, Error> {
        self.send_all(channel, vec![content]).await
    }

    pub async fn send_once(&self, channel: &str, _: &str, _: Duration, content: Content) -> Result<Once, Error> {
        Ok(Once { receipt: self.send(channel, content).await?, repeat: false })
    }
}
