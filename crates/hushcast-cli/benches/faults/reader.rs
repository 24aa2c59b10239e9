//! A reading process, kept running as a service manager would, and what its user sees.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const RESTART_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Sighting {
    pub text: String,
    pub at: Instant,
}

/// Every message that the reader has shown, across its restarts.
#[derive(Clone, Default)]
pub struct Screen(Arc<Mutex<Vec<Sighting>>>);

impl Screen {
    pub fn show(&self, text: &str) {
        self.0.lock().unwrap().push(Sighting { text: text.into(), at: Instant::now() });
    }

    pub fn sightings(&self) -> Vec<Sighting> {
        self.0.lock().unwrap().clone()
    }
}

/// Dropping it is `kill -9`.
pub struct Reader {
    /// `None` once killed.
    child: Arc<Mutex<Option<Child>>>,
    supervisor: Option<JoinHandle<()>>,
}

impl Reader {
    pub fn start(command: impl Fn() -> Command + Send + 'static, on_line: impl Fn(&str) + Send + 'static) -> Self {
        let spawn = move || command().stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        let mut first = spawn();
        let mut output = first.stdout.take();
        let child = Arc::new(Mutex::new(Some(first)));
        let current = child.clone();
        let supervisor = thread::spawn(move || {
            while let Some(stdout) = output.take() {
                BufReader::new(stdout).lines().map_while(Result::ok).for_each(|line| on_line(&line));
                thread::sleep(RESTART_DELAY);
                if let Some(child) = current.lock().unwrap().as_mut() {
                    eprintln!("the reader ended by itself ({}), and starts again", child.wait().unwrap());
                    *child = spawn();
                    output = child.stdout.take();
                }
            }
        });
        Self { child, supervisor: Some(supervisor) }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.lock().unwrap().take() {
            let _ = child.kill();
            let _ = child.wait();
        }
        self.supervisor.take().unwrap().join().unwrap();
    }
}
