//! One blocking connection that has deadlines, and mends itself.

use std::{
    error::Error,
    iter,
    time::{Duration, Instant},
};

use tokio::{
    runtime::{self, Runtime},
    time::timeout,
};
use tokio_postgres::{
    Client, Config, Row,
    config::{Host, SslMode},
    error::SqlState,
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, Trust};
use crate::{ArchiveError, InvalidStoreUrl, StoreUrl};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For a server that has gone silent. One that is only slow gives up first, by `statement_timeout`.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// After a failed attempt to connect, calls fail at once for this long.
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// Every statement here is one bounded walk of an index, whatever the statistics say.
const SESSION: &str = "SET statement_timeout = '15s'; SET idle_in_transaction_session_timeout = '15s';
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off";
/// The SQLSTATE classes that blame the data, so that trying again cannot help.
const BAD_DATA: [&str; 3] = ["22", "23", "54"];

pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) struct Connection {
    config: Config,
    tls: MakeRustlsConnect,
    client: Option<Client>,
    refused: Option<(Instant, String)>,
    runtime: Runtime,
}

impl Connection {
    /// Does not connect yet.
    pub(super) fn new(url: &StoreUrl) -> Result<Self, Box<dyn Error + Send + Sync>> {
        // The driver knows neither of libpq's options for checking certificates.
        let (base, options) = url.expose().split_once('?').unwrap_or((url.expose(), ""));
        let (mut trust, mut others) = (Trust::Anyone, Vec::new());
        for option in options.split_terminator('&') {
            match (option.split_once('='), &trust) {
                (Some(("sslrootcert", path)), _) if path != "system" => trust = Trust::File(path),
                (Some(("sslrootcert", _) | ("sslmode", "require" | "verify-ca" | "verify-full")), known) => {
                    trust = if matches!(known, Trust::Anyone) { Trust::System } else { trust };
                }
                _ => others.push(option),
            }
        }
        // The parser's own errors quote the URL.
        let mut config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|_| InvalidStoreUrl)?;
        if !matches!(trust, Trust::Anyone) {
            config.ssl_mode(SslMode::Require);
        }
        if let Some(password) = std::env::var("PGPASSWORD").ok().filter(|_| config.get_password().is_none()) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("hushcast");
        }
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { config, tls: tls::connector(&trust)?, client: None, refused: None, runtime })
    }

    /// The database, without the credentials.
    pub(super) fn name(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => host,
            _ => "",
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        format!("postgres://{host}:{port}/{}", self.config.get_dbname().unwrap_or_default())
    }

    /// Runs one statement, in one round trip.
    pub(super) fn rows(&mut self, statement: &str, parameters: &[Parameter]) -> Result<Vec<Row>, ArchiveError> {
        self.call(async |client| client.query_typed(statement, parameters).await)
    }

    /// `work` must be safe to repeat: a connection is only found dead by using it.
    pub(super) fn call<T>(
        &mut self,
        work: impl AsyncFn(&mut Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, ArchiveError> {
        loop {
            let is_fresh = self.client.is_none();
            let mut client = self.client.take().map_or_else(|| self.connect(), Ok)?;
            let error = match self.runtime.block_on(async { timeout(CALL_TIMEOUT, work(&mut client)).await }) {
                Ok(Ok(value)) => {
                    self.client = Some(client);
                    return Ok(value);
                }
                Ok(Err(error)) => error,
                Err(_) => return Err(ArchiveError::Unavailable("the database did not answer in time".to_owned())),
            };
            if error.code().is_some_and(|code| BAD_DATA.iter().any(|class| code.code().starts_with(class))) {
                return Err(ArchiveError::Database(describe(&error).into()));
            }
            // A statement that timed out would only hold up the archive for as long again.
            if is_fresh || error.code() == Some(&SqlState::QUERY_CANCELED) {
                return Err(ArchiveError::Unavailable(describe(&error)));
            }
        }
    }

    fn connect(&mut self) -> Result<Client, ArchiveError> {
        if let Some((_, cause)) = self.refused.as_ref().filter(|(when, _)| when.elapsed() < RECONNECT_PAUSE) {
            return Err(ArchiveError::Unavailable(cause.clone()));
        }
        let connect = async {
            let (client, connection) = self.config.connect(self.tls.clone()).await?;
            tokio::spawn(connection);
            client.batch_execute(SESSION).await.map(|()| client)
        };
        let cause = match self.runtime.block_on(async { timeout(CONNECT_TIMEOUT, connect).await }) {
            Ok(Ok(client)) => return Ok(client),
            Ok(Err(error)) => describe(&error),
            Err(_) => "the database did not accept a connection in time".to_owned(),
        };
        self.refused = Some((Instant::now(), cause.clone()));
        Err(ArchiveError::Unavailable(cause))
    }
}

/// The driver's errors give only their kind, and leave the cause to their sources.
fn describe(error: &tokio_postgres::Error) -> String {
    if let Some(refusal) = error.as_db_error() {
        return refusal.message().to_owned();
    }
    let causes = iter::successors(Some(error as &dyn Error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
