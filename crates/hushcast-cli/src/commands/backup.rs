//! `backup` and `restore`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use crate::failure::Outcome;
use crate::output::note;
use crate::session::Session;

#[derive(Args)]
pub struct Backup {
    /// The file to make
    file: PathBuf,
}

pub async fn backup(session: &mut Session, args: Backup) -> Outcome {
    session.home().await?.backup(&args.file).await?;
    let file = args.file.display().to_string();
    Ok(session.output.result(json!({ "event": "backed_up", "file": file }), format!("Backed up to {file}."))?)
}

#[derive(Args)]
pub struct Restore {
    /// A file that `backup` made
    file: PathBuf,
    /// Replace the home that is there
    #[arg(long)]
    force: bool,
}

pub fn restore(session: &Session, args: Restore) -> Outcome {
    let folder = session.folder()?;
    let withdrawn = hushcast::restore(&args.file, &folder, args.force)?;
    for invite in withdrawn.invites {
        let (id, channel) = (invite.id, invite.channel);
        note(format!(
            "the invite {id} to {channel} may have been used or revoked since, and is closed; make a new one"
        ));
    }
    for token in withdrawn.tokens {
        let (id, label) = (token.id, token.label);
        note(format!("the token {id} \"{label}\" may have been revoked since, and no longer works; make a new one"));
    }
    let home = folder.display().to_string();
    Ok(session.output.result(json!({ "event": "restored", "home": home }), format!("Restored {home}."))?)
}
