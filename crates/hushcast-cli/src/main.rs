//! The `hushcast` command.

mod args;
mod commands;
mod config;
mod demo;
mod event;
mod failure;
mod help;
mod http;
mod input;
mod listen;
#[cfg(test)]
mod manual;
mod output;
mod runtime;
mod session;
mod signals;
mod text;

use std::process::ExitCode;

use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::args::{Cli, Command};
use crate::failure::Outcome;
use crate::output::Output;
use crate::session::Session;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let ours = if matches!(cli.command, Command::Up(_)) { Level::INFO } else { Level::WARN };
    let filter = cli.log.clone().unwrap_or_else(|| Targets::new().with_target("hushcast", ours));
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
        .with(filter)
        .init();

    let result = runtime::build().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        // A read of standard input cannot be called off.
        runtime.shutdown_background();
        result
    });
    result.map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

async fn run(cli: Cli) -> Outcome {
    let output = Output { json: cli.json };
    let mut session = Session::new(cli.home, output);
    let result = match cli.command {
        Command::Up(args) => commands::up::run(&mut session, *args).await,
        Command::New(args) => commands::channel::new(&mut session, args).await,
        Command::Set(args) => commands::channel::set(&mut session, args).await,
        Command::Remove(args) => commands::channel::remove(&mut session, args).await,
        Command::Vouch(args) => commands::vouch::vouch(&mut session, args).await,
        Command::Invite(args) => commands::invite::invite(&mut session, args).await,
        Command::Invites(args) => commands::invite::invites(&mut session, args).await,
        Command::Join(args) => commands::invite::join(&mut session, args).await,
        Command::Send(args) => commands::send::send(&mut session, args).await,
        Command::Flush(args) => commands::send::flush(&mut session, args).await,
        Command::Listen(args) => listen::run(&mut session, args).await,
        Command::Alerts(args) => commands::alerts::run(&mut session, args).await,
        Command::Token(args) => commands::token::run(&mut session, args).await,
        Command::Channels => commands::report::channels(&mut session).await,
        Command::Members(args) => commands::report::members(&mut session, args).await,
        Command::Status(args) => commands::report::status(&mut session, args).await,
        Command::Peers(args) => commands::peers::run(&mut session, args).await,
        Command::Privacy(args) => commands::privacy::run(&mut session, args).await,
        Command::Doctor(args) => commands::doctor::run(&mut session, args).await,
        Command::Rln(args) => commands::rln::run(&mut session, args).await,
        Command::Backup(args) => commands::backup::backup(&mut session, args).await,
        Command::Restore(args) => commands::backup::restore(&session, args),
        Command::Demo(args) => demo::run(output, args).await,
        Command::Completions(args) => commands::generate::completions(args),
        Command::Man(args) => commands::generate::man(output, args),
    };
    session.close().await.and(result)
}
