//! The one handler of every request.

use std::path::PathBuf;

use futures::FutureExt;
use futures::future::BoxFuture;
use hushcast_proto::{Context, Engine, Error as ChannelError, JoinState, Storage};
use hushcast_waku::Multiaddr;

use super::Call;
use super::waiting::{Condition, Waiter};
use super::worker::Worker;
use crate::carrier::{add_ways, shard_of};
use crate::db::Stored;
use crate::listen::check_consumer_name;
use crate::request::{Reply, Request};
use crate::{Error, Grant, Start, Status};

enum Step {
    Reply(Reply),
    Wait(Condition),
    /// It cannot run inside a transaction.
    BackUp(PathBuf),
    /// Work on the network, which runs apart from the home's thread.
    Task(BoxFuture<'static, Reply>),
}

const DONE: Step = Step::Reply(Reply::Done);

impl Worker {
    /// Fails only where the whole transaction must.
    pub(super) fn handle(&mut self, Call { id, request, answer }: Call) -> Stored<()> {
        let id = id.filter(|_| request.must_not_repeat());
        let step = (|| {
            if let Some(reply) = id.map(|id| self.db.answer_to(id)).transpose()?.flatten() {
                return Ok(Step::Reply(reply));
            }
            let step = self.perform(&request)?;
            if let (Some(id), Step::Reply(reply)) = (id, &step) {
                self.db.keep_answer(id, reply)?;
            }
            Ok(step)
        })();
        match step {
            Ok(Step::Reply(reply)) => self.answers.push((answer, Ok(reply))),
            Ok(Step::Wait(condition)) => self.waiters.push(Waiter { condition, answer }),
            Ok(Step::BackUp(path)) => self.backups.push((answer, path)),
            Ok(Step::Task(task)) => self.carrier.spawn(async move { _ = answer.send(Ok(task.await)) }),
            Err(error) => {
                self.answers.push((answer, Err(Error::clone(&error))));
                if let Error::Channel(ChannelError::Storage(error)) = error {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn with_engine<T>(&mut self, act: impl FnOnce(&mut Engine, &mut Context) -> T) -> T {
        act(
            &mut self.engine,
            &mut Context { storage: &mut self.db, rng: &mut rand::rng(), now: self.carrier.clock.now() },
        )
    }

    fn perform(&mut self, request: &Request) -> Result<Step, Error> {
        if let Some(group) = request.decrees_in().filter(|_| self.restored) {
            return Err(ChannelError::Behind(group.into()).into());
        }
        self.check_room(request)?;
        Ok(match request {
            Request::Create { channel, new } => {
                if let Some(new) = &new.topic {
                    shard_of(&new.topic, self.carrier.network().1)?;
                    self.carrier.expect_new_topic();
                }
                self.with_engine(|engine, cx| engine.create(cx, channel, new))?;
                if let Some(key) = self.engine.feed_key(channel) {
                    add_ways(&mut self.engine, key, &self.carrier.rendezvous());
                }
                DONE
            }
            Request::Change { channel, change } => {
                self.with_engine(|engine, cx| engine.change(cx, channel, change)).map(|()| DONE)?
            }
            Request::Remove { channel, member } => {
                self.with_engine(|engine, cx| engine.remove(cx, channel, member)).map(|()| DONE)?
            }
            Request::Invite { channel, options } => {
                let rendezvous = self.carrier.rendezvous_for(&mut self.engine, channel);
                let invite = self.with_engine(|engine, cx| engine.invite(cx, channel, options, rendezvous))?;
                Step::Reply(Reply::Invite(Box::new(invite)))
            }
            Request::Vouch { channel, key, vouched } => {
                self.with_engine(|engine, cx| engine.vouch(cx, channel, *key, *vouched)).map(|()| DONE)?
            }
            Request::Invites => Step::Reply(Reply::Invites(self.engine.invites(self.carrier.clock.now().wall))),
            Request::Revoke { id } => self.engine.revoke(id).map(|()| DONE)?,
            Request::Join { invite, options } => {
                let rendezvous = invite.rendezvous();
                let network = (rendezvous.cluster, rendezvous.shard_count);
                self.carrier.check_network(network, self.engine.is_empty())?;
                // A feed's follower sends nothing by Waku.
                if invite.feed().is_none() {
                    self.carrier.check_may_join(rendezvous.rln, self.engine.is_empty())?;
                }
                let is_new_feed = invite.feed().is_some() && self.engine.join_state(invite)? == JoinState::Waiting;
                self.with_engine(|engine, cx| engine.join(cx, invite, options))?;
                if let Some(key) = invite.feed() {
                    add_ways(&mut self.engine, key, rendezvous);
                }
                let addresses = rendezvous.addresses.iter().filter_map(|bytes| Multiaddr::try_from(bytes.clone()).ok());
                self.carrier.add_peers(
                    &self.db,
                    network,
                    addresses.filter(|address| self.carrier.check_peer(address).is_ok()).collect(),
                )?;
                Step::Wait(Condition::Joined { invite: invite.clone(), subscribed: is_new_feed })
            }
            Request::Send { channel, contents } => {
                let receipts = self.with_engine(|engine, cx| engine.send(cx, channel, contents.clone()))?;
                Step::Reply(Reply::Sent(receipts.last().copied()))
            }
            Request::SendOnce { channel, id, ttl, content } => Step::Reply(Reply::SentOnce(
                self.with_engine(|engine, cx| engine.send_once(cx, channel, id, *ttl, content.clone()))?,
            )),
            Request::Locate { channel, start } => {
                self.engine.progress(channel)?;
                if let Start::Consumer(name) = start {
                    check_consumer_name(name)?;
                }
                Step::Reply(Reply::Located(self.db.locate(channel, start)?))
            }
            Request::Firing { channel, first, most } => {
                Step::Reply(Reply::Firing(self.with_engine(|engine, cx| engine.firing(cx, channel, first, *most))?))
            }
            Request::Channel { channel } => Step::Reply(Reply::Channel(Box::new(self.engine.status(channel)?))),
            Request::Grant { hash, grant } => {
                self.grants_changed = true;
                self.db.add_grant(hash, grant).map(|()| DONE)?
            }
            Request::Grants => {
                let grants = self.db.grants()?.into_values().filter(|grant| !grant.has_expired());
                let mut grants: Vec<_> = grants.map(|grant| Grant::clone(&grant)).collect();
                grants.sort_by_key(|grant| grant.created);
                Step::Reply(Reply::Grants(grants))
            }
            Request::RevokeGrant { id } => {
                self.grants_changed = true;
                let revoked = self.db.drop_grants(|grant| grant.id == *id)? > 0;
                revoked.then_some(DONE).ok_or_else(|| Error::UnknownToken(id.clone()))?
            }
            Request::Wait { channel, seq, stage } => {
                Step::Wait(Condition::Reached { channel: channel.clone(), seq: *seq, stage: *stage })
            }
            Request::Read { channel, consumer, after, wait } => {
                self.engine.progress(channel)?;
                self.announce(Some(channel));
                let after = after.map_or_else(|| self.db.position_of(channel, consumer), Ok)?;
                Step::Wait(Condition::Events { channel: channel.clone(), after, wait: *wait })
            }
            Request::Acknowledge { channel, consumer, position, report } => {
                self.engine.progress(channel)?;
                self.db.acknowledge(channel, consumer, *position)?;
                report.iter().try_for_each(|event| self.db.append(channel, event))?;
                DONE
            }
            Request::CatchUp { channel } => {
                self.carrier.catch_up_again();
                Step::Wait(Condition::CaughtUp { channel: channel.clone(), answers_due: None })
            }
            Request::Flush => {
                self.announce(None);
                self.carrier.catch_up_again();
                Step::Wait(Condition::Flushed)
            }
            Request::Status => Step::Task(
                self.carrier.with_trees(self.status()?).map(|status| Reply::Status(Box::new(status))).boxed(),
            ),
            Request::Diagnose => Step::Task(self.carrier.examine(&self.db)?.map(Reply::Diagnosis).boxed()),
            Request::Crowd { channel } => {
                Step::Task(self.carrier.census(channel, &mut self.engine, &self.db)?.run().map(Reply::Crowd).boxed())
            }
            Request::AddPeer { address, cluster, shard_count } => {
                let address = address.parse().map_err(Error::node)?;
                self.carrier.check_peer(&address)?;
                let (present_cluster, present_count) = self.carrier.network();
                let network = (cluster.unwrap_or(present_cluster), shard_count.unwrap_or(present_count));
                self.carrier.check_network(network, self.engine.is_empty())?;
                self.carrier.add_peers(&self.db, network, vec![address]).map(|()| DONE)?
            }
            Request::RemovePeer { peer } => self.carrier.remove_peer(&self.db, peer).map(|()| DONE)?,
            Request::Rln(change) => self.carrier.change_rln(change, &mut self.engine, &self.db).map(|()| DONE)?,
            Request::Backup { path } => Step::BackUp(path.clone()),
            Request::StepAside => {
                self.stepping_aside = !self.carrier.is_serving();
                DONE
            }
        })
    }

    /// A passing command announces itself only where it reads, so that a one-shot send stays one envelope.
    fn announce(&mut self, channel: Option<&str>) {
        if self.carrier.is_first_announcement(channel) {
            self.with_engine(|engine, cx| engine.announce(cx, channel));
        }
    }

    fn status(&self) -> Result<Status, Error> {
        let channels = self.engine.channels().iter().map(|name| self.engine.status(name)).collect::<Result<_, _>>()?;
        let mut status = self.carrier.status(self.engine.fingerprint(), channels, self.engine.joining());
        status.obstacle = self.tree_obstacle(None).or(status.obstacle);
        status.rln = self.carrier.rln_report(&self.engine);
        let quota = status.rln.as_ref().filter(|_| status.uses_waku());
        let quota = quota.and_then(|rln| rln.obstacle(self.carrier.clock.now().wall));
        status.obstacle = self.failure.as_ref().map(|(error, _)| error.to_string()).or(quota).or(status.obstacle);
        Ok(status)
    }
}
