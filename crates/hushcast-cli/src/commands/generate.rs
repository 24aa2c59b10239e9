//! `completions` and `man`, both made from the command line's own description.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use serde_json::json;

use crate::args::Cli;
use crate::failure::{Failure, Outcome};
use crate::output::Output;

#[derive(Args)]
pub struct Completions {
    /// The shell to complete in
    shell: Shell,
}

pub fn completions(args: Completions) -> Outcome {
    // Given standard output itself, the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "hushcast", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

#[derive(Args)]
pub struct Man {
    /// Write a page for each command into this folder [default: print the main page]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

pub fn man(output: Output, args: Man) -> Outcome {
    let command = Cli::command().disable_help_subcommand(true);
    let Some(folder) = args.folder else {
        return Ok(clap_mangen::Man::new(command).render(&mut io::stdout())?);
    };
    let shown = folder.display().to_string();
    let written = fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(command, &folder));
    written.map_err(|error| Failure::other(format!("cannot write to {shown}: {error}; name another folder")))?;
    Ok(output.result(json!({ "event": "written", "folder": shown }), format!("Wrote the man pages to {shown}."))?)
}
