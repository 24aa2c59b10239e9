//! The home that a command works on.

use std::path::PathBuf;
use std::time::Duration;

use hushcast::{Home, Options};
use tokio::time::timeout;

use crate::config::NodeOptions;
use crate::failure::{Failure, Outcome};
use crate::output::{Output, note};

/// How long a command spends on the network when that is not its job.
const ASIDE: Duration = Duration::from_secs(3);

pub struct Session {
    folder: Option<PathBuf>,
    pub output: Output,
    home: Option<Home>,
}

impl Session {
    pub fn new(folder: Option<PathBuf>, output: Output) -> Self {
        Self { folder, output, home: None }
    }

    pub fn folder(&self) -> Outcome<PathBuf> {
        let default = || Some(directories::BaseDirs::new()?.data_dir().join("hushcast"));
        self.folder
            .clone()
            .or_else(default)
            .ok_or_else(|| Failure::usage("this user has no data folder; name a home with --home"))
    }

    /// Opens a home that exists.
    pub async fn home(&mut self) -> Outcome<Home> {
        self.open(Options { must_exist: true, ..self.options()? }).await
    }

    pub async fn home_or_new(&mut self) -> Outcome<Home> {
        self.open(self.options()?).await
    }

    /// A mistake in the file must not cost an alert while `up` runs with what the file said before.
    fn options(&self) -> Outcome<Options> {
        let folder = self.folder()?;
        match NodeOptions::load(&folder).and_then(|options| options.for_passing_command()) {
            Err(failure) if Home::is_served(&folder).unwrap_or(false) => {
                note(format!("going on with the options of the running `up`: {}", failure.message));
                Ok(Options::default())
            }
            options => options,
        }
    }

    /// Opens a home that exists, and without `up` hears what is new before anything is reported.
    pub async fn current_home(&mut self) -> Outcome<Home> {
        let home = self.home().await?;
        if !home.is_serving()? {
            catch_up_briefly(&home).await;
        }
        Ok(home)
    }

    /// Opens a home that exists. Its group may have got `channel` since the home last ran.
    pub async fn home_with(&mut self, channel: &str) -> Outcome<Home> {
        let home = self.home().await?;
        if channel.contains('/') && home.channel(channel).await.is_err() {
            catch_up_briefly(&home).await;
        }
        Ok(home)
    }

    pub async fn open(&mut self, options: Options) -> Outcome<Home> {
        Ok(self.home.insert(Home::open(self.folder()?, options).await?).clone())
    }

    pub async fn close(self) -> Outcome {
        match self.home {
            Some(home) => Ok(home.close().await?),
            None => Ok(()),
        }
    }
}

/// What follows says it if no peer can be reached.
pub async fn catch_up_briefly(home: &Home) {
    let _stale = timeout(ASIDE, home.catch_up()).await;
}

/// Without `up`, a change reaches the other members only if this command sends it.
pub async fn spread_change(home: &Home, channel: &str) -> Outcome {
    let channel = home.channel(channel).await?;
    // A feed's settings are each follower's own.
    let alone = channel.members.len() == 1 || channel.feed.is_some();
    if !alone && !home.is_serving()? && !matches!(timeout(ASIDE, home.flush()).await, Ok(Ok(()))) {
        note(format!("the change is saved, but has not reached the network: {}", obstacle(home).await));
    }
    Ok(())
}

/// The likeliest reason why something has not happened.
pub async fn obstacle(home: &Home) -> String {
    let known = home.status().await.ok().and_then(|status| status.obstacle);
    known.unwrap_or_else(|| "no other node has confirmed it yet; `hushcast status` shows more".into())
}
