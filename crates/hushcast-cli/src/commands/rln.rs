//! `rln`, and RLN in the words of `status` and `doctor`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand};
use data_encoding::HEXLOWER;
use hushcast::{Contract, Credential, KeystoreError, Options, Registration, RlnReport};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::failure::{Failure, Outcome};
use crate::output::{note, plural, printable, rfc3339, rough};
use crate::session::Session;
use crate::text::read_bytes;

const PASSWORD_VARIABLE: &str = "HUSHCAST_RLN_PASSWORD";

#[derive(Args)]
pub struct Rln {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Make this home's credential, and print its line for the list of members
    New {
        /// How many envelopes it may send in an epoch
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
        limit: u16,
        /// Discard the credential that the home has
        #[arg(long)]
        force: bool,
    },
    /// Take this home's credential from a keystore that nwaku made. Nothing else may use it afterwards
    Import(Import),
    /// Print this home's line again
    Show,
    /// Show the group and what is left of the quota, and fail if this home cannot send [default]
    Status,
}

#[derive(Args)]
struct Import {
    /// The keystore
    file: PathBuf,
    /// Read the password from this file [default: HUSHCAST_RLN_PASSWORD, or else standard input]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Of several credentials, take the one at this index in its registry
    #[arg(long, value_name = "N")]
    index: Option<u32>,
    /// Of several credentials, take the one in this registry
    #[arg(long, value_name = "ADDRESS")]
    contract: Option<Contract>,
    /// Discard the credential that the home has
    #[arg(long)]
    force: bool,
}

pub async fn run(session: &mut Session, args: Rln) -> Outcome {
    let (credential, force) = match args.action.unwrap_or(Action::Status) {
        Action::New { limit, force } => (Credential::generate(limit).map_err(Failure::other)?, force),
        Action::Import(import) => (import.credential()?, import.force),
        Action::Show => return show(session).await,
        Action::Status => return status(session).await,
    };
    // Not with the options in the home, which may name a list that this line has yet to begin.
    session.open(Options::default()).await?.set_credential(&credential, force).await?;
    let mut json = line_json(&credential.line());
    if let Some(Registration { chain_id, contract, index }) = credential.registration {
        (json["chain_id"], json["contract"], json["index"]) =
            (chain_id.into(), contract.to_string().into(), index.into());
        note(format!(
            "imported index {index} of the registry {contract} on chain {chain_id}. Stop whatever else uses it: two \
             users of one credential give away its secret. This home begins to send in the next epoch"
        ));
    }
    Ok(session.output.result(json, credential.line())?)
}

fn line_json(line: &str) -> Value {
    let mut parts = line.split(':').skip(1);
    json!({ "line": line, "commitment": parts.next(), "limit": parts.next().and_then(|it| it.parse::<u16>().ok()) })
}

async fn show(session: &mut Session) -> Outcome {
    let home = session.open(Options { must_exist: true, ..Options::default() }).await?;
    let missing = || Failure::other("this home has no RLN credential; make one with `hushcast rln new`");
    let line = home.status().await?.credential.ok_or_else(missing)?;
    Ok(session.output.result(line_json(&line), &line)?)
}

async fn status(session: &mut Session) -> Outcome {
    let status = session.current_home().await?.status().await?;
    let off = || Failure::other("RLN is off in this home; `hushcast up` turns it on, with --rln-members or --rln-rpc");
    let report = status.rln.ok_or_else(off)?;
    let mut json = report_json(&report);
    json["line"] = status.credential.into();
    session.output.result(json, lines(&report).join("\n"))?;
    report.unreadable.or(report.barred).map_or(Ok(()), |trouble| Err(Failure::other(trouble)))
}

impl Import {
    fn credential(&self) -> Outcome<Credential> {
        let keystore = read(&self.file)?;
        let wanted = |place: &Registration| {
            self.index.is_none_or(|index| index == place.index) && self.contract.is_none_or(|it| it == place.contract)
        };
        Credential::from_keystore(&keystore, &self.password()?, wanted).map_err(|error| {
            let step = match error {
                KeystoreError::Password => "give the one that nwaku had as --rln-relay-cred-password",
                KeystoreError::Choice(_) => "pick one with --index and --contract",
                _ => "name the file that nwaku had as --rln-relay-cred-path",
            };
            Failure::other(format!("cannot import {}: {error}; {step}", self.file.display()))
        })
    }

    fn password(&self) -> Outcome<Zeroizing<String>> {
        let bytes = match (&self.password_file, std::env::var(PASSWORD_VARIABLE)) {
            (Some(file), _) => read(file)?,
            (None, Ok(password)) => return Ok(password.into()),
            _ if io::stdin().is_terminal() => return Ok(rpassword::prompt_password("Password: ")?.into()),
            _ => read_bytes(io::stdin())?,
        };
        let text = str::from_utf8(&bytes).map_err(|_| Failure::other("the password is not UTF-8; save it as UTF-8"))?;
        Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned().into())
    }
}

fn read(file: &Path) -> Outcome<Zeroizing<Vec<u8>>> {
    let bytes = File::open(file).and_then(read_bytes);
    bytes.map_err(|error| Failure::other(format!("cannot read {}: {error}", file.display())))
}

pub fn report_json(report: &RlnReport) -> Value {
    let quota = report.quota;
    json!({
        "group": report.group, "members": report.members, "epoch_seconds": report.epoch_seconds,
        "root": report.root.map(|root| format!("0x{}", HEXLOWER.encode(&root))), "member": quota.is_some(),
        "limit": quota.map(|it| it.limit), "left": quota.map(|it| it.left), "renews": quota.map(|it| rfc3339(it.renews)),
        "holding_back": quota.is_some_and(|it| it.holding_back), "skipping": quota.is_some_and(|it| it.skipping),
        "unreadable": report.unreadable, "barred": report.barred,
    })
}

pub fn group_words(report: &RlnReport) -> String {
    let members = report.members.map(|count| format!(" with {}", plural(count as u64, "member"))).unwrap_or_default();
    let epoch = rough(Duration::from_secs(report.epoch_seconds.into()));
    printable(&format!("{}{members}, in epochs of {epoch}", report.group))
}

/// `None` if the home is no member.
pub fn quota_words(report: &RlnReport) -> Option<String> {
    let quota = report.quota?;
    let skipped = if quota.skipping { " (skipped, in case its ids were used elsewhere)" } else { "" };
    Some(format!("{} of {} left in this epoch{skipped}, renewed at {}", quota.left, quota.limit, rfc3339(quota.renews)))
}

pub fn lines(report: &RlnReport) -> [String; 2] {
    let quota = quota_words(report).unwrap_or_else(|| "none: this home can relay and read, but not send".into());
    [format!("rln       {}", group_words(report)), format!("quota     {quota}")]
}
