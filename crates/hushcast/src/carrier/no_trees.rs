//! A build without the `trees` feature: no tree is ever within reach, so feeds wait and pairs go by shard.

use std::collections::BTreeMap;

use hushcast_proto::{Context, Engine, Post, Secret, StreamKey, Streams, Ticket, Timestamp};
use hushcast_waku::Node;
use tokio::time::Instant;

use crate::db::Stored;
use crate::directory::Directory;
use crate::{ChannelError, Error, Options, TreesStatus};

pub(super) const BUILT_IN: bool = false;

pub(crate) enum Event {}

pub(super) struct Trees;

impl Trees {
    pub(super) async fn start_node(
        config: hushcast_waku::Config,
        _: Option<Directory>,
        options: Options,
    ) -> Result<(Node, Self), Error> {
        if options.serve.is_some_and(|serve| serve.trees) {
            return Err(ChannelError::Setting(super::NOT_BUILT_IN.into()).into());
        }
        Ok((Node::start(config).await.map_err(Error::node)?, Self))
    }

    pub(super) fn start_over(&mut self) {}

    pub(super) fn is_carrying(&self) -> bool {
        false
    }

    pub(super) fn knows_a_carrier(&self) -> bool {
        false
    }

    pub(super) fn stranded(&self) -> impl Iterator<Item = StreamKey> {
        std::iter::empty()
    }

    pub(super) async fn next_event(&mut self) -> Option<Event> {
        None
    }

    pub(super) fn ready_event(&mut self) -> Option<Event> {
        None
    }

    pub(super) fn handle(
        &mut self,
        event: Event,
        _: &mut Engine,
        _: &mut Context,
    ) -> Stored<Option<(Timestamp, Vec<u8>)>> {
        match event {}
    }

    pub(super) fn send(&mut self, _: &Secret, _: Ticket, _: Timestamp, _: &[u8]) {}

    pub(super) fn carry(&mut self, _: Streams, _: Vec<Post>) -> Vec<Ticket> {
        Vec::new()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        None
    }

    pub(super) async fn release(&mut self) {}

    pub(super) fn status(&self, _: BTreeMap<StreamKey, String>) -> impl Future<Output = TreesStatus> + use<> {
        std::future::ready(TreesStatus::default())
    }
}
