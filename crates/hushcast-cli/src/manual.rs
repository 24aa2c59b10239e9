//! The manual and `--help`, checked against the real parser. `tests/cli/manual.rs` runs what can be run.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{Command, CommandFactory, Parser};

use crate::args::Cli;
use crate::config::NodeOptions;

const PEER_ID: &str = "16Uiu2HAmPLe7Mzm8TsYUubgCAW1aJoeFScxrLj8ppHFivPo97bUZ";

struct Page {
    path: PathBuf,
    /// The text outside the blocks of code.
    prose: String,
    /// Each block's language and code.
    blocks: Vec<(String, String)>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        let parts = || text.split("\n```");
        let blocks = parts().skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
        let blocks = blocks.map(|(language, code)| (language.into(), code.into())).collect();
        Self { path, prose: parts().step_by(2).collect(), blocks }
    }

    /// As GitHub makes them from the headings.
    fn anchors(&self) -> Vec<String> {
        let headings = self.prose.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
        let anchor = |heading: &str| heading.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        headings.map(|(_, heading)| anchor(heading).to_lowercase().replace(' ', "-")).collect()
    }
}

fn pages() -> Vec<Page> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let list = |folder| fs::read_dir(root.join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let paths = list(".").chain(list("docs")).chain(list("crates").map(|folder| folder.join("README.md")));
    paths.filter(|path| path.extension().is_some_and(|it| it == "md") && path.exists()).map(Page::read).collect()
}

/// Puts real values in the place of those that the manual cuts short.
fn filled_in(text: &str) -> String {
    let node = format!("/ip4/192.0.2.1/tcp/60000/p2p/{PEER_ID}");
    text.replace("...", "…").replace("16Uiu2…", PEER_ID).replace("enr:…", &node).replace("\\\n", " ")
}

/// The words of each call of `hushcast` in a script, a unit or a crontab.
fn calls(script: &str) -> Vec<Vec<String>> {
    let script = filled_in(script);
    let mut calls = Vec::new();
    for line in script.lines().filter_map(|line| line.split('#').next()) {
        for (start, _) in line.match_indices("hushcast ") {
            let (before, call) = line.split_at(start);
            // The user, its home and the image have the same name.
            if ["-u ", "/lib/", "--tag ", "Description="].iter().any(|it| before.ends_with(it)) {
                continue;
            }
            // An operator inside quotes leaves them open, and so does not end the call.
            let ends = call.match_indices(['|', ';', '&', ')', '<', '>']).map(|(end, _)| end);
            let mut ends = ends.chain([call.len(), call.trim_end_matches('\'').len()]);
            calls.push(ends.find_map(|end| shlex::split(&call[..end])).unwrap());
        }
    }
    calls
}

#[track_caller]
fn assert_parses(words: &[String], excused: &[ErrorKind], source: &str) {
    if let Err(error) = Cli::try_parse_from(words) {
        assert!(!error.use_stderr() || excused.contains(&error.kind()), "{source}: {words:?}: {error}");
    }
}

fn with_subcommands(command: &Command) -> Vec<&Command> {
    command.get_subcommands().flat_map(with_subcommands).chain([command]).collect()
}

#[test]
fn each_command_has_examples_of_itself_that_parse_and_fit_a_terminal() {
    let cli = Cli::command();
    for command in cli.get_subcommands().chain([&cli]) {
        let (name, help) = (command.get_name(), command.get_after_help().unwrap_or_default().to_string());
        let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  ")).collect();
        assert!(examples.iter().all(|line| line.len() <= 80), "{name}");
        let calls = calls(&examples.join("\n"));
        assert!(calls.iter().any(|words| words[..2].iter().any(|word| word == name)), "{name} has no example");
        calls.iter().for_each(|words| assert_parses(words, &[], name));
    }
}

#[test]
fn each_command_and_configuration_in_the_manual_parses() {
    // A sentence may name a command without its arguments.
    let incomplete = [ErrorKind::MissingRequiredArgument, ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand];
    let mut count = 0;
    for page in pages() {
        let source = page.path.display().to_string();
        for (language, code) in &page.blocks {
            match language.as_str() {
                "sh" | "ini" | "crontab" => {
                    count += calls(code).iter().inspect(|words| assert_parses(words, &[], &source)).count();
                }
                "toml" if !code.starts_with('[') => drop(toml::from_str::<NodeOptions>(&filled_in(code)).unwrap()),
                _ => {}
            }
        }
        for span in page.prose.replace('\n', " ").split('`').skip(1).step_by(2).filter(|it| it.starts_with("hushcast "))
        {
            calls(span).iter().for_each(|words| assert_parses(words, &incomplete, &source));
        }
    }
    assert!(count > 60, "only {count} commands were found");
}

#[test]
fn the_manual_names_every_option() {
    let texts = pages().into_iter().flat_map(|page| page.blocks.into_iter().map(|(_, code)| code).chain([page.prose]));
    let manual = texts.collect::<Vec<_>>().join("\n");
    let words: Vec<_> = manual.split(|c: char| !c.is_alphanumeric() && c != '-').collect();
    let cli = Cli::command();
    let options = with_subcommands(&cli).into_iter().flat_map(Command::get_arguments).filter_map(|it| it.get_long());
    let missing: Vec<_> = options.filter(|option| !words.contains(&format!("--{option}").as_str())).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn each_link_in_the_manual_leads_somewhere() {
    let mut broken = Vec::new();
    for page in pages() {
        let links = page.prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.parent().unwrap().join(file) };
            if !target.exists() || !anchor.is_empty() && !Page::read(target).anchors().iter().any(|it| it == anchor) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
