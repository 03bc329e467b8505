//! One shared connection to each server. It is closed when a call goes unanswered, since the server
//! may have vanished, and at the end of its lifetime, since the name may now lead to another server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, FromRedisValue, IntoConnectionInfo,
    Pipeline, RedisConnectionInfo, RedisResult, TlsCertificates, Value,
};
use tokio::sync::OnceCell;

use super::requirements::Requirements;
use super::url::{Address, Login};
use crate::store::StoreError;
use crate::store::location::read_password;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

struct SharedConnection {
    connection: OnceCell<MultiplexedConnection>,
    opened: Instant,
    last_checked: tokio::sync::Mutex<Option<Instant>>,
}

impl Default for SharedConnection {
    fn default() -> Self {
        Self { connection: OnceCell::new(), opened: Instant::now(), last_checked: None.into() }
    }
}

pub struct Connections {
    login: Login,
    tls: Option<TlsCertificates>,
    lifetime: Duration,
    requirements: Option<Requirements>,
    open: Mutex<HashMap<Address, Arc<SharedConnection>>>,
}

/// Dropping a call closes its connection, unless a primary has answered it.
struct Call<'a> {
    connections: &'a Connections,
    address: &'a Address,
    shared: Arc<SharedConnection>,
    keeps_connection: bool,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if !self.keeps_connection {
            self.connections
                .retain(|at, shared| at != self.address || !Arc::ptr_eq(shared, &self.shared));
        }
    }
}

impl Connections {
    pub fn new(
        login: Login,
        tls: Option<TlsCertificates>,
        lifetime: Duration,
        requirements: Option<Requirements>,
    ) -> Self {
        Self { login, tls, lifetime, requirements, open: Mutex::default() }
    }

    /// Returns an answer for each command, which may be an error. The commands must be safe to
    /// repeat: they are sent once more if a connection that was already open turns out to be dead.
    pub async fn send(&self, to: &Address, commands: &Pipeline) -> Result<Vec<Value>, StoreError> {
        let mut is_last_try = false;
        loop {
            let shared = {
                let mut open = self.lock();
                open.retain(|_, shared| shared.opened.elapsed() < self.lifetime);
                Arc::clone(open.entry(to.clone()).or_default())
            };
            // A failure on a new connection is final.
            if !shared.connection.initialized() {
                is_last_try = true;
            }
            let mut call = Call { connections: self, address: to, shared, keeps_connection: false };
            match self.exchange(&call.shared, to, commands).await {
                Ok(answers) => {
                    // A server that answers READONLY has become a replica, and its name may now lead to
                    // the new primary.
                    call.keeps_connection = !answers.iter().any(is_read_only);
                    return Ok(answers);
                }
                Err(error) if is_last_try => return Err(failed(to, error)),
                Err(_) => is_last_try = true,
            }
        }
    }

    async fn exchange(
        &self,
        shared: &SharedConnection,
        to: &Address,
        commands: &Pipeline,
    ) -> anyhow::Result<Vec<Value>> {
        let mut connection = shared.connection.get_or_try_init(|| self.connect(to)).await?.clone();
        if let Some(requirements) = &self.requirements {
            let mut last_checked = shared.last_checked.lock().await;
            if last_checked.is_none_or(|at| at.elapsed() >= requirements.interval) {
                let info = redis::cmd("INFO");
                requirements.check(
                    to,
                    within_connect_timeout(connection.send_packed_command(&info)).await?,
                )?;
                *last_checked = Some(Instant::now());
            }
        }
        Ok(connection.send_packed_commands(commands, 0, commands.len()).await?)
    }

    /// Gives up on a server that is silent for `timeout`.
    pub async fn send_within(
        &self,
        timeout: Duration,
        to: &Address,
        commands: &Pipeline,
    ) -> Result<Vec<Value>, StoreError> {
        let answers = tokio::time::timeout(timeout, self.send(to, commands)).await;
        answers.map_err(|_| failed(to, format!("no answer within {timeout:?}")))?
    }

    pub async fn ask<T: FromRedisValue>(
        &self,
        to: &Address,
        command: Cmd,
    ) -> Result<T, StoreError> {
        read(to, self.send(to, Pipeline::new().add_command(command)).await?.pop())
    }

    /// Closes the connection to each server that is not `wanted`.
    pub fn keep_only(&self, wanted: impl Fn(&Address) -> bool) {
        self.retain(|address, _| wanted(address));
    }

    fn retain(&self, keep: impl Fn(&Address, &Arc<SharedConnection>) -> bool) {
        self.lock().retain(|address, shared| keep(address, shared));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Address, Arc<SharedConnection>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn connect(&self, to: &Address) -> anyhow::Result<MultiplexedConnection> {
        // The ledger times each call itself; the driver's own limit would be 500 ms.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        within_connect_timeout(
            self.client(to)?.get_multiplexed_async_connection_with_config(&config),
        )
        .await
    }

    fn client(&self, to: &Address) -> anyhow::Result<Client> {
        let mut login = RedisConnectionInfo::default().set_db(self.login.database.into());
        if let Some(username) = &self.login.username {
            login = login.set_username(username);
        }
        let from_file = self.login.password_file.as_deref().map(read_password).transpose()?;
        if let Some(password) = from_file.as_ref().or(self.login.password.as_ref()) {
            login = login.set_password(password);
        }
        let (host, port) = (to.host.to_string(), to.port);
        let address = match self.tls {
            Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            None => ConnectionAddr::Tcp(host, port),
        };
        let target = address
            .into_connection_info()?
            .set_redis_settings(login.set_skip_set_lib_name())
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Ok(match &self.tls {
            Some(certificates) => Client::build_with_tls(target, certificates.clone()),
            None => Client::open(target),
        }?)
    }
}

async fn within_connect_timeout<T>(
    call: impl Future<Output = RedisResult<T>>,
) -> anyhow::Result<T> {
    let answer = tokio::time::timeout(CONNECT_TIMEOUT, call).await;
    Ok(answer.map_err(|_| anyhow::anyhow!("no answer within {CONNECT_TIMEOUT:?}"))??)
}

pub fn read<T: FromRedisValue>(from: &Address, answer: Option<Value>) -> Result<T, StoreError> {
    let answer = answer.unwrap_or(Value::Nil).extract_error().map_err(|it| failed(from, it))?;
    T::from_redis_value(answer).map_err(|error| failed(from, error))
}

fn is_read_only(answer: &Value) -> bool {
    matches!(answer, Value::ServerError(error) if error.code() == "READONLY")
}

pub fn failed(server: &Address, cause: impl std::fmt::Display) -> StoreError {
    StoreError::unavailable(format!("Redis at {server}: {cause}"))
}
