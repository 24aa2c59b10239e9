//! A peer whose gossip is written by the test, frame by frame.

use hushcast_net::{Link, Service, Stream, StreamProtocol, read_frame, write_frame};
use prost::Message;
use tokio::sync::mpsc;

use crate::support::{GOSSIP, TOPIC, TestNet, config_for, numbered, soon};

#[derive(Clone, PartialEq, Message)]
pub struct Rpc {
    #[prost(message, repeated, tag = "1")]
    pub subscriptions: Vec<Subscription>,
    #[prost(message, repeated, tag = "2")]
    pub messages: Vec<Gossiped>,
    #[prost(message, optional, tag = "3")]
    pub control: Option<Control>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Subscription {
    #[prost(bool, tag = "1")]
    pub subscribe: bool,
    #[prost(string, tag = "2")]
    pub topic: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Gossiped {
    #[prost(bytes = "vec", tag = "2")]
    pub data: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub sequence_number: Vec<u8>,
    #[prost(string, tag = "4")]
    pub topic: String,
    #[prost(bytes = "vec", tag = "5")]
    pub signature: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Control {
    #[prost(message, repeated, tag = "1")]
    pub have: Vec<Have>,
    #[prost(message, repeated, tag = "2")]
    pub want: Vec<Ids>,
    #[prost(message, repeated, tag = "5")]
    pub do_not_want: Vec<Ids>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Have {
    #[prost(string, tag = "1")]
    pub topic: String,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub ids: Vec<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Ids {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub ids: Vec<Vec<u8>>,
}

impl Ids {
    pub fn of(numbers: impl IntoIterator<Item = u64>) -> Vec<Self> {
        vec![Self { ids: numbers.into_iter().map(|number| numbered(number, 8)).collect() }]
    }
}

impl Rpc {
    pub fn message(number: u64, size: usize) -> Self {
        let message = Gossiped { data: numbered(number, size), topic: TOPIC.to_owned(), ..Default::default() };
        Self { messages: vec![message], ..Default::default() }
    }

    pub fn control(control: Control) -> Self {
        Self { control: Some(control), ..Default::default() }
    }
}

pub struct Scripted {
    pub node: TestNet,
    pub link: Link,
    pub output: Stream,
    input: Stream,
    /// Keeps the streams of later connections open. Resetting them would end those too.
    _later: mpsc::Receiver<(Link, Stream)>,
}

impl Scripted {
    /// Has `target` dial a new scripted peer, which subscribes and then does only as told.
    pub async fn dialled_by(target: &TestNet) -> Self {
        let protocol = StreamProtocol::new(GOSSIP);
        let (accept, mut accepted) = mpsc::channel(8);
        let service = Service::streams(protocol.clone(), move |link, stream| {
            let _ = accept.try_send((link, stream));
            async { Ok(()) }
        });
        let node = TestNet::with(config_for("/test/unused/1"), |builder| builder.serve(service));
        target.connect(&node).await;
        let (link, input) = soon(accepted.recv()).await.unwrap();
        let output = link.open(protocol).await.unwrap();
        let mut peer = Self { node, link, output, input, _later: accepted };
        peer.subscribe([TOPIC.to_owned()]).await;
        target.until(peer.node.id(), |state| !state.mesh.is_empty()).await;
        peer
    }

    pub async fn subscribe(&mut self, topics: impl IntoIterator<Item = String>) {
        let subscriptions = topics.into_iter().map(|topic| Subscription { subscribe: true, topic });
        self.send(Rpc { subscriptions: subscriptions.collect(), ..Default::default() }).await;
    }

    pub async fn send(&mut self, rpc: Rpc) {
        soon(write_frame(&mut self.output, &rpc.encode_to_vec())).await.unwrap();
    }

    pub async fn next_message(&mut self) -> Vec<u8> {
        loop {
            let frame = soon(read_frame(&mut self.input, 1 << 20)).await.unwrap();
            if let Some(message) = Rpc::decode(frame).unwrap().messages.pop() {
                return message.data;
            }
        }
    }
}
