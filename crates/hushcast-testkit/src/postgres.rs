//! A PostgreSQL server of a test's own.

use std::{
    env, fs, io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    process::Command,
};

use tempfile::TempDir;

use crate::{free_port, self_signed};

/// A running PostgreSQL on loopback, with a password and a self-signed certificate. Dropping it
/// stops the server and deletes its data.
#[derive(Debug)]
pub struct Postgres {
    binaries: PathBuf,
    directory: TempDir,
    port: u16,
}

impl Postgres {
    /// The password in [`Self::url`].
    pub const PASSWORD: &str = "hunter2";

    /// Starts an empty server from the programs in `PG_BIN`, or else from Debian's.
    pub fn start() -> io::Result<Self> {
        let debian = || Some(fs::read_dir("/usr/lib/postgresql").ok()?.flatten().last()?.path().join("bin"));
        let binaries = (env::var_os("PG_BIN").map(PathBuf::from).or_else(debian))
            .ok_or_else(|| io::Error::other("install PostgreSQL, or set PG_BIN to the folder that holds initdb"))?;
        let server = Self { binaries, directory: tempfile::tempdir()?, port: free_port()? };

        fs::write(server.directory.path().join("password"), Self::PASSWORD)?;
        server.run("initdb", "-D data -U test --pwfile password --auth scram-sha-256 --no-sync --no-locale")?;
        let (_, key) = self_signed(server.directory.path())?;
        fs::set_permissions(key, fs::Permissions::from_mode(0o600))?;
        let settings = format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = ''\nfsync = off
             ssl = on\nssl_cert_file = '../chain.pem'\nssl_key_file = '../key.pem'",
            server.port
        );
        fs::write(server.directory.path().join("data/postgresql.auto.conf"), settings)?;
        server.resume()?;
        Ok(server)
    }

    /// The URL of its database, password included.
    pub fn url(&self) -> String {
        format!("postgres://test:{}@127.0.0.1:{}/postgres", Self::PASSWORD, self.port)
    }

    /// The file that holds its certificate.
    pub fn certificate(&self) -> PathBuf {
        self.directory.path().join("chain.pem")
    }

    /// Stops it in one of `pg_ctl`'s modes: `fast`, or `immediate`, which is a crash.
    pub fn stop(&self, mode: &str) -> io::Result<()> {
        self.run("pg_ctl", &format!("stop -D data -m {mode}"))
    }

    /// Starts it again, and waits until it takes connections.
    pub fn resume(&self) -> io::Result<()> {
        self.run("pg_ctl", "start -D data -l log")
    }

    /// PostgreSQL refuses to run as root, so there it gets a user namespace in which it is not.
    fn run(&self, program: &str, arguments: &str) -> io::Result<()> {
        let mut command = Command::new(self.binaries.join(program));
        if self.directory.path().metadata()?.uid() == 0 {
            command = Command::new("unshare");
            command.args(["--map-user=65534", "--map-group=65534"]).arg(self.binaries.join(program));
        }
        let output = command.args(arguments.split(' ')).current_dir(&self.directory).output()?;
        if output.status.success() {
            return Ok(());
        }
        let log = fs::read_to_string(self.directory.path().join("log")).unwrap_or_default();
        Err(io::Error::other(format!("{command:?} failed:\n{}{log}", String::from_utf8_lossy(&output.stderr))))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _already_stopped = self.stop("immediate");
    }
}
